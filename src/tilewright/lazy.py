"""Packages whose names are imported at their first use, so that a script pays only for what it calls."""

import importlib
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tilewright.forking import delaying_forks

#: Our modules are read at any time from this one on.
FIRST_IMPORT_NS = time.time_ns()


def lazy_names(package: str, homes: Mapping[str, Iterable[str]]) -> Callable[[str], Any]:
    """The `__getattr__` of a package. `homes` gives the names that each of its modules supplies."""
    home_of = {name: f"{package}.{home}" for home, names in homes.items() for name in names}

    @delaying_forks(gives_way=False)  # A module that is half imported would stay so in the child.
    def find(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = vars(sys.modules[package])[name] = getattr(importlib.import_module(home_of[name]), name)
        return value

    return find
