from dataclasses import dataclass
from typing import Literal, NamedTuple

import pytest

from tilewright.decoding import Count, check_version, decoded, from_fields, reading
from tilewright.errors import CallError, StorageError
from tilewright.ir import dtype as dt


class Pair(NamedTuple):
    name: str
    size: Count


@dataclass
class Box:
    pairs: tuple[Pair, ...]
    weight: float | None = None


def test_plain_data_takes_the_declared_types():
    box = decoded(Box, {"pairs": [["a", 0]], "weight": 2}, "box")
    assert box == Box((Pair("a", 0),), 2.0) and type(box.pairs[0]) is Pair and type(box.weight) is float
    assert decoded(Box, {"pairs": []}, "box") == Box(())
    assert decoded(dt.DType, "int8", "dtype") is dt.INT8


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *[(int, True), (int, 1.0), (bool, 1), (float, "1"), (str, None), (Count, -1), (Literal["a"], "b")],
        *[(tuple[str, ...], "ab"), (tuple[int, int], [1]), (frozenset[int], [1, "2"]), (dict[str, str], {"a": 1})],
        *[(Pair, ["a"]), (Pair, ["a", -1]), (Box, [[], None]), (Box, {"pairs": [], "colour": 1})],
    ],
)
def test_nothing_else_is_converted(kind, value):
    with pytest.raises(ValueError):
        decoded(kind, value, "value")


def test_fields_are_picked_from_other_facts_and_none_may_be_missing():
    assert from_fields(Box, {"weight": None, "colour": 1}, pairs=()) == Box(())
    with pytest.raises(StorageError, match=r"^no box: it is damaged \(it lacks 'weight'\)$"), reading("no box"):
        from_fields(Box, {"pairs": []})


@pytest.mark.parametrize(("version", "cause"), [(3, "newer Tilewright"), (0, "damaged"), ("1", "damaged")])
def test_unknown_versions_are_refused(version, cause):
    with pytest.raises(StorageError, match=cause), reading("no box"):
        check_version(version, 2)


def test_other_errors_pass_the_guard():
    with pytest.raises(CallError), reading("no box"):
        raise CallError("not about the data")
