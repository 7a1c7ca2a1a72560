"""The fixed list of what is compared."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from suite import convolutions, dialects, kernels, models, pipelines, products
from suite.case import Case

BUDGETS = {"operators": 15.0, "kernels": 15.0, "pipelines": 30.0, "models": 60.0}  # seconds of tuning for each row


@dataclass(frozen=True)
class Row:
    suite: str
    name: str
    make: Callable[[], Case]


def _rows(suite: str, make: Callable[..., Case], shapes: str, label: str = "") -> list[Row]:
    return [
        Row(suite, f"{label or make.__name__}:{shape}", partial(make, *map(int, shape.split(","))))
        for shape in shapes.split()
    ]


_operator, _kernel = partial(_rows, "operators"), partial(_rows, "kernels")

ROWS = [
    *_operator(products.matmul, "128,128,128 512,512,512 1024,1024,1024 257,509,1021 1,4096,1024"),
    *_operator(products.dense_gelu, "128,3072,768 16,768,3072"),
    *_operator(products.matmul, "12,128,128,64", "batch_matmul"),
    *_operator(convolutions.conv1d, "256,64,128,3,2,1 32,512,512,3,1,1"),
    *_operator(convolutions.conv2d, "224,3,64,7,2,3 56,64,64,1,1,0 56,64,64,3,1,1 14,256,256,3,1,1 7,512,512,3,1,1"),
    *_operator(convolutions.conv3d, "56,64,64,1,1,0 14,256,256,3,1,1"),
    *_operator(convolutions.dilated, "224,3,64,7,2,3 14,256,256,3,1,1"),
    *_operator(convolutions.grouped, "56,64,128,3,2,1 14,256,256,3,1,1"),
    *_operator(convolutions.transposed, "8,256,128,4,2,1 32,64,3,4,2,1"),
    *_operator(convolutions.capsule, "16,32,32,3,2,1 8,16,16,3,1,1"),
    *_operator(convolutions.depthwise, "112,32,3,1,1 14,512,3,2,1"),
    *_operator(products.norm, "512,512 4096,4096"),
    *_operator(products.softmax, "1536,128 512,768"),
    *_operator(products.layer_norm, "1536,128 512,768"),
    *_operator(products.attention, "128,12,64 512,12,64"),
    *_kernel(kernels.min_plus, "512"),
    *_kernel(kernels.erosion, "8,256,5"),
    *_kernel(kernels.stencil_chain, "2048,4"),
    *_kernel(kernels.conjugate_gradient, "80,8"),
    *(
        Row("pipelines", f"{each.__name__}:3000,4000", partial(dialects.pipeline, each, 3000, 4000))
        for each in pipelines.PIPELINES
    ),
    *(Row("models", name, partial(models.model, name)) for name in ("resnet18", "resnet50", "mobilenetv2", "minilm")),
]
