"""Finds points worth measuring: evolution on a cost model, from the fastest points measured."""

import time
from collections.abc import Container, Iterable, Iterator, Sequence
from random import Random

from tilewright.cost.correction import CorrectedRanker
from tilewright.cost.ranker import CostModel
from tilewright.search.points import Explorer, Point

_PARENTS = 8
_GENERATIONS = 3
_OFFSPRING = 3  # In each generation, for each trial wanted.
_CLIMBS = 12  # Generations, where the model is trusted to lead the way.
_CLIMBERS = 6
_CROSSOVER = 0.15
_POOL = 256  # Unmeasured points kept between rounds.
_EXPLORATION = 0.15  # The share of trials not chosen by the model.


class Breeder:
    """Its methods take the measured points, fastest first, and think until about `until`, by `time.monotonic`."""

    def __init__(self, explorer: Explorer, model: CostModel, tried: Container[bytes], random: Random) -> None:
        self._explorer, self._model, self._tried, self._random = explorer, model, tried, random
        self._pool: list[Point] = []  # In the model's order.
        self._leader: Point | None = None

    def climb(self, model: CorrectedRanker, fastest: Sequence[Point], count: int, until: float) -> list[Point]:
        """Follow a trained model uphill from several unlike points, and return what it most wants measured."""
        if fastest[0] is not self._leader:
            self._leader = fastest[0]
            halfway = (time.monotonic() + until) / 2
            self._pool += before(halfway, self._explorer.neighbours(fastest[0]), 16 * count)
        self._add([])
        for _ in range(_CLIMBS):
            stock = [fastest[0], *model.choose(self._pool, _CLIMBERS), *fastest[1:3]]
            self._add(before(until, self._offspring(stock), _OFFSPRING * max(count, 4)))
            if time.monotonic() >= until:
                break
        return model.choose(self._pool, count)

    def neighbours(self, leader: Point, count: int, until: float, descending: bool) -> list[Point]:
        """A new leader's surroundings are worth half a round at any time. In the descent, nothing else is."""
        if leader is self._leader and not descending:
            return []
        self._leader = leader
        near = self._rank(before(until, self._explorer.neighbours(leader), 8 * count))
        self._pool += near
        return near[: count if descending else count // 2]

    def evolve(self, fastest: Sequence[Point], count: int, until: float, taken: Sequence[Point]) -> Iterator[Point]:
        """To fill a round up after the points `taken`: the model's favourites, then others from its better half."""
        parents = fastest[:_PARENTS]
        for _ in range(_GENERATIONS):
            self._add(before(until, self._offspring([*parents, *self._pool[: len(parents)]]), _OFFSPRING * count))
        favourites = sum(self._random.random() >= _EXPLORATION for _ in range(count))
        # A round of points that the formula cannot tell apart teaches little.
        seen = {point.estimate.features for point in taken}
        for point in self._pool:
            if len(seen) < favourites and point.estimate.features not in seen:
                seen.add(point.estimate.features)
                yield point
        promising = self._pool[: max(len(self._pool) // 2, count)]
        yield from self._random.sample(promising, len(promising))

    def _offspring(self, stock: Sequence[Point]) -> Iterator[Point | None]:
        random = self._random
        while True:
            first = stock[int(len(stock) * random.random() ** 1.5)]
            if len(stock) > 1 and random.random() < _CROSSOVER:
                yield self._explorer.cross(first, random.choice(stock))
            else:
                yield self._explorer.mutate(first, random.choice((1, 1, 2, 2, 3)))

    def _add(self, points: Iterable[Point]) -> None:
        self._pool = self._rank([*self._pool, *points])[:_POOL]

    def _rank(self, points: Iterable[Point]) -> list[Point]:
        distinct = {point.candidate.digest: point for point in points}
        new = [point for digest, point in distinct.items() if digest not in self._tried]
        scores = self._model.predict(new) if new else []
        return [new[position] for position in sorted(range(len(new)), key=scores.__getitem__)]


def before(deadline: float, points: Iterator[Point | None], attempts: int) -> Iterator[Point]:
    """The legal ones among so many attempts, of which there is always one."""
    for _, point in zip(range(attempts), points, strict=False):
        if point:
            yield point
        if time.monotonic() >= deadline:
            return
