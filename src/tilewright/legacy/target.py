"""`tvm.target`: TVM's target strings, and the native targets that they stand for."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import tilewright as tw
from tilewright.errors import TargetError
from tilewright.target import resolve_target

_CPU_KINDS = ("llvm", "c", "stackvm")
_KINDS = (*_CPU_KINDS, "cuda", "opencl", "rocm", "metal", "vulkan", "nvptx")
_LISTS = ("keys", "libs", "mattr")
_CUDA_DEFAULTS = {"max_num_threads": 1024, "thread_warp_size": 32}
_OPTIONS = (
    *(*_LISTS, *_CUDA_DEFAULTS, "device", "model", "tag", "mcpu", "mtriple", "num-cores", "mfloat-abi", "mabi"),
    *("opt-level", "fast-math", "link-params", "system-lib", "runtime", "unpacked-api", "march", "arch"),
    *("max_threads_per_block", "max_shared_memory_per_block", "registers_per_block", "l2_cache_size_bytes"),
)
_TAGGED_ARCHES = {"t4": "sm_75", "a100": "sm_80", "a10": "sm_86", "rtx-30": "sm_86", "rtx-40": "sm_89", "h100": "sm_90"}


class TargetKind(NamedTuple):
    name: str


def _fields(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        return dict(json.loads(text))
    if text.startswith("nvidia/"):
        arches = [arch for card, arch in _TAGGED_ARCHES.items() if f"-{card}" in text]
        return {"kind": "cuda", "tag": text} | ({"arch": arches[0]} if arches else {})
    kind, *words = shlex.split(text) or [""]
    fields: dict[str, Any] = {"kind": kind}
    while words:
        key, equals, value = words.pop(0).lstrip("-").partition("=")
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("-") else "1"
        number = int(value) if value.removeprefix("-").isdecimal() and key not in ("model", "device") else value
        fields["mtriple" if key == "target" else key] = value.split(",") if key in _LISTS else number
    return fields


def _check_types(fields: Mapping[str, Any]) -> None:
    for key, value in fields.items():
        if key in _LISTS and not (isinstance(value, list | tuple) and all(isinstance(x, str) for x in value)):
            raise ValueError(f"{key} must be a list of strings")
        if key in ("kind", "mtriple", "device") and not isinstance(value, str):
            raise ValueError(f"{key} must be a string")
        if key == "model" and not isinstance(value, str | int):
            raise ValueError(f"{key} must be a name")
        if key == "num-cores" and not isinstance(value, int):
            raise ValueError(f"{key} must be a whole number")


class Target:
    _stack: ClassVar[list[Target]] = []

    def __init__(self, target: Any, host: Any = None, *, from_log: bool = False) -> None:
        """Logs name machines of all kinds, so what comes `from_log` is not checked."""
        if isinstance(target, Target):
            target = {"kind": target.kind.name, "keys": target.keys, "host": target.host, **target.attrs}
        elif not isinstance(target, str | Mapping):
            raise TargetError(f"a target is a string, a dict or a Target, not {type(target).__name__}")
        try:
            fields = _fields(target) if isinstance(target, str) else dict(target)
            _check_types(fields)
        except (ValueError, RecursionError) as error:
            raise TargetError(f"cannot read the target {target!r}: {error}") from error
        self.kind: TargetKind = TargetKind(fields.pop("kind", ""))
        own_host, listed = fields.pop("host", None), fields.pop("keys", ())
        host = own_host if host is None else host
        self.host: Target | None = Target(host) if host else None
        if not from_log and self.kind.name not in _KINDS:
            raise TargetError(f"unknown target {target!r}; the kinds are llvm, c, cuda and opencl")
        if not from_log and (unknown := [key for key in fields if key not in _OPTIONS]):
            raise TargetError(f"unknown target option -{unknown[0]}; the options are {', '.join(_OPTIONS)}")
        usual = ["cpu"] if self.kind.name in _CPU_KINDS else [self.kind.name, "gpu"]
        device = [fields["device"]] if "device" in fields else []
        self.keys: list[str] = list(dict.fromkeys([*listed, *device, *([] if listed else usual)]))
        self.attrs: dict[str, Any] = (_CUDA_DEFAULTS if self.kind.name == "cuda" else {}) | fields

    @classmethod
    def current(cls, allow_none: bool = True) -> Target | None:
        if not cls._stack and not allow_none:
            raise TargetError('this needs a current target; call it inside `with tvm.target.Target("llvm"):`')
        return cls._stack[-1] if cls._stack else None

    def __enter__(self) -> Self:
        self._stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.pop()

    def __getattr__(self, name: str) -> Any:
        defaults = {"mcpu": "", "mattr": [], "model": "unknown", "device": "", "libs": [], "arch": "", **_CUDA_DEFAULTS}
        if (key := "device" if name == "device_name" else name) not in defaults:
            raise AttributeError(f"a Target has no attribute {name!r}")
        return self.attrs.get(key, defaults[key])

    def __str__(self) -> str:
        options = dict(self.attrs)
        if self.kind.name == "llvm" and "mcpu" not in options:
            options.setdefault("mtriple", resolve_target().triple)
        pairs = [("keys", self.keys), *sorted(options.items())]
        words = [f"-{key}={','.join(value) if key in _LISTS else shlex.quote(str(value))}" for key, value in pairs]
        return " ".join([self.kind.name, *words])

    __repr__ = __str__

    def to_native(self) -> tw.Target:
        """An llvm or c target that names no CPU and no other architecture is this machine."""
        if self.kind.name in ("cuda", "opencl"):
            return resolve_target(f"{self.kind.name} -arch={self.arch}" if self.arch else self.kind.name)
        if self.kind.name not in _CPU_KINDS:
            raise TargetError(f"Tilewright has no {self.kind.name} back end; it has llvm, cuda and opencl")
        here = resolve_target()
        triple = self.attrs.get("mtriple", here.triple)
        is_foreign = triple.partition("-")[0] != here.triple.partition("-")[0]
        options = {"mtriple": triple if is_foreign else "", "mcpu": self.mcpu, "mattr": ",".join(self.mattr)}
        words = [f"-{key}={value}" for key, value in options.items() if value]
        cores = self.attrs.get("num-cores", 0)
        threads = min(cores, here.threads) if cores > 0 else here.threads
        if (asked := os.environ.get("TVM_NUM_THREADS", "")).isdecimal():
            threads = int(asked) or threads
        return resolve_target(" ".join(["llvm", *words]), threads)


create, current_target = Target, Target.current


def chosen_target(target: Any) -> Target:
    """The one given, else the current one, else llvm."""
    return Target(target or Target.current() or "llvm")


def _ready_made(start: str, model: str, options: str | list[str] | None) -> Target:
    return Target(" ".join([start, f"-model={model}", *([options] if isinstance(options, str) else options or [])]))


def cuda(model: str = "unknown", arch: str | None = None, options: str | list[str] | None = None) -> Target:
    return _ready_made(f"cuda -arch={arch}" if arch else "cuda", model, options)


def arm_cpu(model: str = "unknown", options: str | list[str] | None = None) -> Target:
    return _ready_made("llvm -device=arm_cpu", model, options)
