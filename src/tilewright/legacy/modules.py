"""Where the contents of TVM's modules are in this package, for those that have no module of the same name."""

#: Each is one of ours under another name.
_MOVED = {
    "nd": "runtime.ndarray",
    "driver.build_module": "driver",
    "testing.utils": "testing",
    "te.tensor": "te.operation",
    "tir.expr": "tir",
    "tir.op": "tir",
    "topi.util": "topi.utils",
    "topi.nn.util": "topi.windows",
    "topi.nn.utils": "topi.windows",
    "topi.sparse": "topi.testing",
    "topi.sparse.utils": "topi.testing",
    "topi.tag": "topi.utils",
    "topi.utils.tag": "topi.utils",
    "contrib.cc": "runtime.module",
    "contrib.pickle_memoize": "testing",
    "contrib.util": "contrib.utils",
    "auto_scheduler._ffi_api": "auto_scheduler.custom_rules",
    "autotvm.task.dispatcher": "autotvm.task",
    "autotvm.task.space": "autotvm.space",
    "autotvm.task.task": "autotvm.templates",
    "autotvm.tuner.callback": "autotvm.callback",
    # Before TVM 0.7.
    "ndarray": "runtime.ndarray",
    "module": "runtime.module",
    "expr": "tir",
    "schedule": "te.schedule",
    "tensor": "te.operation",
}

_SCHEDULES = "batch_matmul conv2d dense depthwise_conv2d injective nn pooling reduction softmax"

#: Modules of ours that gather several of TVM's, with the names that those had inside it.
_GATHERED = {
    "auto_scheduler.cost_model": "cost_model xgb_model",
    "autotvm.measure": "measure measure_methods",
    "autotvm.tuner": "droplet_tuner ga_tuner gridsearch_tuner index_based_tuner tuner xgboost_tuner",
    "topi": "broadcast math tensor",
    "topi.cuda": f"{_SCHEDULES} conv2d_hwcn",
    "topi.generic": _SCHEDULES,
    "topi.x86": _SCHEDULES,
    "topi.image": "dilation2d grid_sample resize",
    "topi.nn": (
        "batch_matmul batch_norm conv1d conv2d conv2d_transpose conv3d dense depthwise_conv2d dilate elemwise flatten "
        "layer_norm mapping pad softmax sparse upsampling"
    ),
    "topi.testing": (
        "adaptive_pool_python batch_matmul common conv2d_hwcn_python conv2d_nchw_python conv2d_nhwc_python dense "
        "depthwise_conv2d_python dilate_python poolnd_python resize_python softmax_python"
    ),
}

ELSEWHERE = _MOVED | {f"{ours}.{name}": ours for ours, names in _GATHERED.items() for name in names.split()}
