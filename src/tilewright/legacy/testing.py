"""`tvm.testing`. The marks need pytest, which is loaded only when one is used."""

import inspect
import sys
from typing import Any

import numpy as np

from tilewright.legacy.runtime.ndarray import Device, cuda, device

_TARGETS = ("llvm", "cuda", "opencl")


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    actual, desired = np.asanyarray(actual), np.asanyarray(desired)
    if actual.shape != desired.shape:
        raise AssertionError(f"the shapes differ: {actual.shape} and {desired.shape}")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol)


def install_request_hook(depth: int) -> None:
    """Nothing to do: it redirected the downloads of TVM's tutorials while their pages were built."""


def memoize(key: str, save_at_exit: bool = False) -> Any:
    """TVM's tests kept their reference data in pickles. Reading one can run code, so here it is computed each time."""
    return lambda function: function


def device_enabled(target: Any) -> bool:
    return str(target).partition(" ")[0] in (*_TARGETS, "c") and device(str(target)).exist


def enabled_targets() -> list[tuple[str, Device]]:
    return [(target, device(target)) for target in _TARGETS if device_enabled(target)]


def requires_llvm(function: Any) -> Any:
    return function


uses_gpu = requires_llvm


def requires_cuda(function: Any) -> Any:
    import pytest

    return pytest.mark.skipif(not cuda().exist, reason="there is no CUDA device")(function)


def requires_gpu(function: Any) -> Any:
    import pytest

    return pytest.mark.skipif(len(enabled_targets()) < 2, reason="there is no GPU")(function)


def parametrize_targets(*targets: Any) -> Any:
    """Gives a test's `target`, and its `dev` if it has one. It decorates bare, or with the targets to try."""
    import pytest

    if len(targets) == 1 and callable(targets[0]):
        return parametrize_targets(*_TARGETS)(targets[0])
    usable = [target for target in targets if device_enabled(target)]

    def decorate(test: Any) -> Any:
        if "dev" in inspect.signature(test).parameters:
            return pytest.mark.parametrize("target,dev", [(target, device(target)) for target in usable])(test)
        return pytest.mark.parametrize("target", usable)(test)

    return decorate


def parameter(*values: Any, ids: Any = None) -> Any:
    import pytest

    return pytest.fixture(params=values, ids=ids)(lambda request: request.param)


def main() -> None:
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))
