"""AutoTVM's config spaces. Logs hold an index, so each knob lists its values in TVM's order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from tilewright.adapter import Axis
from tilewright.errors import ScheduleError
from tilewright.legacy.error import ArgumentError
from tilewright.te import Schedule


class InstantiationError(ScheduleError, ValueError):
    """A template refuses a config."""


class _Entity:
    """A value of a knob, in the one field that each kind has."""

    def __repr__(self) -> str:
        return str(*vars(self).values())


def _loop_at(loops: Sequence[Axis], position: object) -> Axis:
    if not isinstance(position, Integral) or not 0 <= int(position) < len(loops):
        raise ArgumentError(f"the configuration names loop {position!r}, but the template has {len(loops)} there")
    return loops[int(position)]


@dataclass(repr=False)
class SplitEntity(_Entity):
    size: list[int]

    def apply(self, sch: Schedule, op: Any, axis: Axis) -> list[Axis]:
        loops = []
        for level in range(1, len(self.size)):
            outer, axis = sch[op].split(axis, math.prod(self.size[level:]))
            loops.append(outer)
        return [*loops, axis]


@dataclass(repr=False)
class ReorderEntity(_Entity):
    perm: list[int]

    def apply(self, sch: Schedule, op: Any, axes: Sequence[Axis]) -> list[Axis]:
        order = [_loop_at(axes, position) for position in self.perm if position < len(axes)]
        sch[op].reorder(*order)
        return order


@dataclass(repr=False)
class AnnotateEntity(_Entity):
    anns: list[Any]

    def apply(
        self,
        sch: Schedule,
        op: Any,
        axes: Sequence[Axis],
        axis_lens: Sequence[int] | None = None,
        max_unroll: int | None = None,
        vec_size: Sequence[int] | None = None,
        cfg: Any = None,
        source: Sequence[Sequence[Any]] | None = None,
    ) -> list[Axis]:
        loops, stage = list(axes), sch[op]
        if source is not None:  # locate_cache: the marks are positions.
            for tensors, position in zip(source, self.anns, strict=False):
                for tensor in tensors:
                    sch[tensor].compute_at(stage, _loop_at(loops, position))
            return loops
        for n, mark in enumerate(self.anns):
            if mark == "none":
                continue
            loop = _loop_at(loops, n)
            if mark == "unroll":
                if max_unroll and axis_lens and axis_lens[n] > max_unroll:
                    cfg.raise_error("Too large factor for unrolling")
                stage.unroll(loop)
            elif mark == "vec":
                if vec_size and axis_lens and axis_lens[n] not in vec_size:
                    cfg.raise_error("Wrong size of lanes in vectorization")
                stage.vectorize(loop)
            elif mark == "fuse" and n + 1 < len(loops):
                loops[n + 1] = stage.fuse(loop, loops[n + 1])
            else:
                stage.bind(loop, mark)
        return loops


@dataclass(repr=False)
class OtherOptionEntity(_Entity):
    val: Any


_KINDS = {"sp": SplitEntity, "re": ReorderEntity, "an": AnnotateEntity, "ot": OtherOptionEntity}


def _encode_entity(entity: Any) -> tuple[str, Any]:
    (value,) = vars(entity).values()
    return next(code for code, kind in _KINDS.items() if isinstance(entity, kind)), value


def _decode_entity(code: str, value: Any) -> Any:
    entries = {"sp": Integral, "re": Integral, "an": str | Integral}.get(code)
    if code not in _KINDS or (entries and not (isinstance(value, list) and all(isinstance(x, entries) for x in value))):
        raise ArgumentError(f"{value!r} is not a knob of kind {code!r}; the kinds are {', '.join(_KINDS)}")
    return _KINDS[code](value)


@dataclass(eq=False)
class VirtualAxis:
    """Stands for a loop in later knobs. The length is -1 where it is not known."""

    length: int = -1


@dataclass
class Knob:
    description: str
    entities: list[Any]
    product: int = -1  # A split's extent.

    def __len__(self) -> int:
        return len(self.entities)

    def __getitem__(self, position: int) -> Any:
        return self.entities[position]

    def __repr__(self) -> str:
        return f"{self.description} len={len(self)}"


def get_factors(n: int) -> list[int]:
    small = [factor for factor in range(1, math.isqrt(n) + 1) if n % factor == 0]
    return sorted({*small, *(n // factor for factor in small)})


def _splits(extent: int, policy: str, options: Mapping[str, Any]) -> Iterator[list[int]]:
    max_factor, no_tail = options.get("max_factor", math.inf), options.get("no_tail", policy == "factors")
    if extent < 1:
        raise ArgumentError("define_split needs an axis of constant extent, or a number")
    divisors, powers = get_factors(extent), [1 << shift for shift in range(extent.bit_length())]
    pools = {"factors": divisors, "power2": powers, "verbose": list(set(divisors) | set(powers))}
    if policy not in pools:
        raise ArgumentError(f"the split policies are candidate, {', '.join(pools)}; not {policy!r}")
    sizes: list[list[int]] = [[]]
    for _ in range(options["num_outputs"] - 1):
        grown = ([n, *inner] for inner in sizes for n in pools[policy] if n <= max_factor)
        sizes = [x for x in grown if math.prod(x) <= extent and not (no_tail and extent % math.prod(x))]
    yield from ([-1, *inner] for inner in sizes)


def _orders(axes: Sequence[Any], policy: str, options: Mapping[str, Any]) -> Iterator[Sequence[int]]:
    positions = range(len(axes))
    if policy == "identity":
        yield positions
    elif policy in ("all", "interval_all"):
        begin, end = options["interval"] if policy == "interval_all" else (0, len(axes))
        for middle in itertools.permutations(positions[begin:end]):
            yield [*positions[:begin], *middle, *positions[end:]]
    elif policy == "candidate":
        identities = list(map(id, axes))
        yield from ([identities.index(id(axis)) for axis in order] for order in options["candidate"])
    else:
        raise ArgumentError(f"the reorder policies are identity, all, interval_all and candidate; not {policy!r}")


def _marks(count: int, policy: str, options: Mapping[str, Any]) -> Iterator[Sequence[Any]]:
    words = ["none" if word == "try" else word for word in policy.split("_")]
    if policy == "locate_cache":
        yield from itertools.combinations(range(count), options["num_anchor"])
    elif set(words) <= {"none", "unroll", "vec"}:
        yield from (marks for marks in itertools.product(words, repeat=count) if marks.count("vec") <= 1)
    else:
        raise ArgumentError(f"an annotate policy is locate_cache, or joins try, unroll and vec with _; not {policy!r}")


class ConfigSpace:
    """Collects the knobs as a template defines them, and answers with the first value of each."""

    is_fallback = False

    def __init__(self) -> None:
        self.space_map: dict[str, Knob] = {}
        self._entity_map: dict[str, Any] = {}
        self._filter: Callable[[ConfigSpace], bool] | None = None
        self.errors: list[str] = []
        self.flop: float = 0
        self.cost: float | None = None

    @staticmethod
    def axis(var: Any) -> VirtualAxis:
        if isinstance(var, Axis):
            return VirtualAxis(var.extent.value if var.extent.is_const else -1)
        return VirtualAxis(var.length if isinstance(var, VirtualAxis) else int(var))

    reduce_axis = axis

    def _define(
        self, name: str, kind: type, title: str, values: Iterable[Any], keep: Any = None, extent: int = -1
    ) -> None:
        """`values` come from a generator, so that a config, which is made for every trial, need not list them."""
        self.space_map[name] = knob = Knob(title, list(filter(keep, map(kind, values))), extent)
        if not knob.entities:
            raise ArgumentError(f"the knob {name!r} has no values")
        self._entity_map.setdefault(name, _copied(knob[0]))

    def define_knob(self, name: str, candidate: Iterable[Any]) -> None:
        values = list(candidate)
        self._define(name, OtherOptionEntity, f"OtherOption({values})", values)

    def define_split(self, name: str, axis: Any, policy: str = "factors", **kwargs: Any) -> list[VirtualAxis]:
        if "num_outputs" not in kwargs:
            raise ArgumentError(f"the split {name!r} needs num_outputs")
        extent, count = self.axis(axis).length, kwargs["num_outputs"]
        title = f"Split(policy={policy}, product={extent}, num_outputs={count})"
        sizes = map(list, kwargs["candidate"]) if policy == "candidate" else _splits(extent, policy, kwargs)
        self._define(name, SplitEntity, title, sizes, kwargs.get("filter"), extent)
        return [VirtualAxis() for _ in range(count)]

    def define_reorder(self, name: str, axes: Sequence[Any], policy: str, **kwargs: Any) -> list[VirtualAxis]:
        self._define(name, ReorderEntity, f"Reorder(policy={policy})", map(list, _orders(axes, policy, kwargs)))
        return [VirtualAxis() for _ in axes]

    def define_annotate(self, name: str, axes: Sequence[Any], policy: str, **kwargs: Any) -> list[VirtualAxis]:
        self._define(name, AnnotateEntity, f"Annotate(policy={policy})", map(list, _marks(len(axes), policy, kwargs)))
        return [VirtualAxis() for _ in axes]

    def multi_filter(self, filter: Callable[[ConfigSpace], bool]) -> None:
        self._filter = filter

    def add_flop(self, flop: float) -> None:
        self.flop += float(flop)

    def raise_error(self, msg: str) -> None:
        self.errors.append(msg)

    def valid(self) -> bool:
        return not self.errors

    @property
    def range_length(self) -> int:
        return math.prod(map(len, self.space_map.values()))

    def is_index_valid(self, index: int) -> bool:
        return self._filter is None or bool(self._filter(self.get(index)))

    def __len__(self) -> int:
        return sum(map(self.is_index_valid, range(self.range_length))) if self._filter else self.range_length

    def __bool__(self) -> bool:
        return True

    def get(self, index: int) -> ConfigEntity:
        if not 0 <= index < self.range_length:
            raise ArgumentError(f"the space has the indices 0 to {self.range_length - 1}, not {index}")
        entities, rest = {}, index
        for name, knob in self.space_map.items():
            rest, position = divmod(rest, len(knob))
            entities[name] = knob[position]
        return ConfigEntity(index, None, entities)

    def index_at(self, positions: Mapping[str, int]) -> int:
        index = 0
        for name, knob in reversed(self.space_map.items()):
            index = index * len(knob) + positions[name]
        return index

    def __getitem__(self, name: str) -> Any:
        if name not in self._entity_map:
            known = ", ".join(map(str, self._entity_map)) or "none"
            raise _UnknownKnob(f"the config has no knob {name!r}; it has {known}")
        return self._entity_map[name]

    def __contains__(self, name: str) -> bool:
        return name in self._entity_map

    def __repr__(self) -> str:
        knobs = "".join(f"  {n:2} {name}: {knob}\n" for n, (name, knob) in enumerate(self.space_map.items()))
        return f"ConfigSpace (len={len(self)}, range_length={self.range_length}, space_map=\n{knobs})"


class _UnknownKnob(ScheduleError, KeyError):
    __str__ = ScheduleError.__str__


def _copied(entity: Any) -> Any:
    code, value = _encode_entity(entity)
    return _decode_entity(code, value if code == "ot" else list(value))


class ConfigEntity(ConfigSpace):
    """One point of a space."""

    def __init__(self, index: int, code_hash: str | None, entity_map: Mapping[str, Any], constraints: Any = ()) -> None:
        super().__init__()
        self.index, self.code_hash, self._entity_map = index, code_hash, dict(entity_map)

    def _define(self, name: str, kind: type, *_: Any, **__: Any) -> None:
        """The values are settled. Those from a log may be for another version of the template."""
        if name in self and not isinstance(self[name], kind):
            raise ScheduleError(f"the template's knob {name!r} is a {kind.__name__}, but the config has {self[name]}")

    def to_json_dict(self) -> dict[str, Any]:
        entities = [(name, *_encode_entity(entity)) for name, entity in self._entity_map.items()]
        return {"index": self.index, "code_hash": self.code_hash, "entity": entities}

    @staticmethod
    def from_json_dict(json_dict: Mapping[str, Any]) -> ConfigEntity:
        entities = {name: _decode_entity(code, value) for name, code, value in json_dict["entity"]}
        return ConfigEntity(json_dict["index"], json_dict["code_hash"], entities)

    def __repr__(self) -> str:
        return f"{list(self._entity_map.items())},{self.code_hash},{self.index}"


class FallbackConfigEntity(ConfigSpace):
    """What a template gets when there is no record. It may set the knobs itself."""

    is_fallback = True

    def __setitem__(self, name: str, entity: Any) -> None:
        self._entity_map[name] = entity

    def fallback_split(self, name: str, constraints: Sequence[int]) -> None:
        rest = self.space_map[name].product
        sizes: list[int] = []
        for limit in reversed(constraints):
            sizes.insert(0, max(factor for factor in get_factors(rest) if limit == -1 or factor <= max(limit, 1)))
            rest //= sizes[0]
        self[name] = SplitEntity(sizes)

    def __repr__(self) -> str:
        return f"{list(self._entity_map.items())},None"
