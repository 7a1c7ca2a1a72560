"""Ways to hold data out of training. No duplicate of what is held out stays behind."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.dataset.learn.graphs import Sample
from tilewright.errors import CallError


class Split(NamedTuple):
    """The samples to train on, and those that are held out to score on."""

    train: list[Sample]
    test: list[Sample]


def split_graphs(samples: Sequence[Sample], share: float = 0.2, seed: int = 0) -> Split:
    """Hold out a share of the distinct graphs. Gives a pair: the samples to train on, and those to test on."""
    keys = _shuffled((sample.graph.key for sample in samples), seed)
    if len(keys) < 2:
        raise CallError("there is only one distinct graph; hold out configurations, as in --configurations 0.2")
    held = set(keys[: _portion(share, len(keys))])
    return _apart(samples, [sample for sample in samples if sample.graph.key in held])


def split_families(samples: Sequence[Sample], families: Collection[str]) -> Split:
    """Hold out the named operator families, or models. Gives a pair, as `split_graphs` does."""
    known = sorted({sample.graph.family for sample in samples})
    if unknown := sorted(set(families) - set(known)):
        raise CallError(f"the data has no family {unknown[0]!r}; it has {', '.join(known)}")
    return _apart(samples, [sample for sample in samples if sample.graph.family in families])


def family_folds(samples: Sequence[Sample], folds: int, seed: int = 0) -> list[Split]:
    """As many splits as `folds`, which between them hold out each family once, and about equally many graphs each."""
    sizes = Counter(sample.graph.family for sample in samples)
    if not 2 <= folds <= len(sizes):
        raise CallError(f"cannot make {folds} folds: it takes at least 2, and a family for each, of {len(sizes)} here")
    members: list[list[str]] = [[] for _ in range(folds)]
    for family in sorted(_shuffled(sizes, seed), key=lambda family: -sizes[family]):
        min(members, key=lambda fold: sum(sizes[member] for member in fold)).append(family)
    return [split_families(samples, fold) for fold in members]


def split_configurations(samples: Sequence[Sample], share: float = 0.2, seed: int = 0) -> Split:
    """Hold out a share of each graph's configurations. A score on those says nothing about other graphs."""
    split, by_key = Split([], []), defaultdict(list)
    for sample in samples:
        by_key[sample.graph.key].append(sample)
    for twins in by_key.values():
        distinct = np.unique(np.concatenate([sample.digests for sample in twins]))
        digests = np.random.default_rng(seed % 2**64).permutation(distinct)
        for sample in twins:
            held = np.isin(sample.digests, digests[: _portion(share, len(digests))])
            for side, part in (split.train, sample.where(~held)), (split.test, sample.where(held)):
                if part.has_order:
                    side.append(part)
    return _checked(split)


def _apart(samples: Sequence[Sample], test: list[Sample]) -> Split:
    held = {sample.graph.key for sample in test}
    return _checked(Split([sample for sample in samples if sample.graph.key not in held], test))


def _checked(split: Split) -> Split:
    if not (split.train and split.test):
        raise CallError(f"this split leaves nothing to {'test' if split.train else 'train'} on")
    return split


def _portion(share: float, count: int) -> int:
    if not 0 < share < 1:
        raise CallError(f"the share to hold out must lie between 0 and 1, and is {share}")
    return min(max(round(share * count), 1), count - 1)


def _shuffled(names: Iterable[str], seed: int) -> list[str]:
    """In an order that depends on neither the order of the files nor the other names."""
    return sorted(set(names), key=lambda name: hashlib.sha256(ascii((seed, name)).encode()).digest())
