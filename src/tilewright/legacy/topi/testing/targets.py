"""Choosing one of topi's schedules by the target."""

from collections.abc import Mapping
from typing import Any

from tilewright.legacy.error import ArgumentError
from tilewright.legacy.target import Target
from tilewright.legacy.topi import cuda, generic, x86


def dispatch(target: Any, dispatch_map: Mapping[str, Any]) -> Any:
    """The entry for the first of the target's keys that has one, else that for "generic"."""
    for key in (*Target(target).keys, "generic"):
        if key in dispatch_map:
            return dispatch_map[key]
    raise ArgumentError(f'there is no entry for the target {target}, and none for "generic"')


def _schedules_for(target: Any) -> Any:
    return dispatch(target, {"cpu": x86, "gpu": cuda, "generic": generic})


def get_injective_schedule(target: Any) -> Any:
    return _schedules_for(target).schedule_injective


get_broadcast_schedule = get_elemwise_schedule = get_injective_schedule


def get_reduce_schedule(target: Any) -> Any:
    return _schedules_for(target).schedule_reduce


def get_conv2d_nchw_implement(target: Any) -> tuple[Any, Any]:
    return dispatch(target, {"gpu": cuda, "generic": x86}).conv2d_nchw, _schedules_for(target).schedule_conv2d_nchw
