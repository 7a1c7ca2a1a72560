"""TVM's tests kept their reference data in pickles. Reading a pickle can run code, so here it is computed each time."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def memoize(key: str, save_at_exit: bool = False) -> Callable[[Function], Function]:
    return lambda function: function
