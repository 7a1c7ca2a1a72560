"""Flattens a graph and a configuration into one row of numbers, for trees.

Some columns hold at any width of features. Others need to know what the features mean, and so TpuGraphs' widths.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tilewright.dataset.learn.graphs import Structure

_RANK = 6
_NODE_WIDTH, _TILE_WIDTH, _LAYOUT_WIDTH = 140, 24, 18
_SHAPE, _OWN_ORDER, _OUTPUT_TILE = slice(21, 27), slice(134, 140), slice(8, 14)
_CONVOLUTION, _DOT = 26, 34
_LANES = (8, 16, 128)  # Of CPUs' vectors, and the two sides of a TPU's register.


class TileTable:
    def __init__(self, structure: Structure) -> None:
        features, opcodes = structure.features, structure.opcodes
        self._output = features[-1]
        counts = [len(opcodes), *(np.sum(opcodes == opcode) for opcode in (_CONVOLUTION, _DOT))]
        self._graph = np.concatenate([counts, self._output, features.max(axis=0)])

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        columns = [tiles, *(_filled(tiles, lanes) for lanes in _LANES), np.tile(self._graph, (len(tiles), 1))]
        if (len(self._output), tiles.shape[1]) == (_NODE_WIDTH, _TILE_WIDTH):
            shape, tile = np.maximum(self._output[_SHAPE], 1), np.maximum(tiles[:, _OUTPUT_TILE], 1)
            counts, filled = np.ceil(shape / tile), _filled(shape, tile)
            columns += [counts, filled, np.log(counts).sum(axis=1), filled.prod(axis=1)]
        return np.column_stack(columns).astype(np.float32)


def node_names(structure: Structure) -> list[str]:
    """For each configurable node, a name that the same operation on the same shape has in any graph."""
    seen: Counter[str] = Counter()
    names = []
    for node in structure.configurable:
        description = structure.features[node].astype("<f4").tobytes() + bytes([structure.opcodes[node]])
        seen[kind := hashlib.sha256(description).hexdigest()[:12]] += 1
        names.append(f"{kind}.{seen[kind]}")
    return names


class LayoutTable:
    """The orders of the `named` nodes as they are, and means over all nodes of how their orders suit their shapes."""

    def __init__(self, structure: Structure, named: Sequence[str]) -> None:
        features, nodes = structure.features, structure.configurable
        places = {name: place for place, name in enumerate(node_names(structure))}
        self._named = np.array([places.get(name, -1) for name in named], dtype=np.int64)
        sizes = np.maximum(features.max(axis=1), 1).astype(np.float64)  # The largest feature counts the elements.
        tensors = np.column_stack([nodes, _operands(structure)[nodes]])  # Output, input and kernel.
        work = np.sqrt(sizes[tensors].prod(axis=1))  # Exact for a matrix product.
        work, opcodes = work / work.sum(), structure.opcodes[nodes]
        self._sizes = sizes[nodes] / sizes[nodes].sum()
        self._weights = np.column_stack(
            [self._sizes, work, *(work * (opcodes == opcode) for opcode in (_CONVOLUTION, _DOT))]
        )
        self._tensors = features[tensors] if features.shape[1] == _NODE_WIDTH else None
        self._before, self._after, crossing = _meetings(structure).T
        self._crossing = np.column_stack([sizes[crossing] / sizes[nodes].sum(), np.ones(len(crossing)) / len(nodes)])

    def __call__(self, orders: np.ndarray) -> np.ndarray:
        named = np.where(self._named[:, None] < 0, np.nan, orders[:, self._named])
        columns = [named.reshape(len(orders), -1), *(self._sizes @ (orders == axis) for axis in range(-1, _RANK))]
        if self._tensors is not None and orders.shape[2] == _LAYOUT_WIDTH:
            slots = np.clip(orders, -1, _RANK - 1).astype(np.int64).reshape(*orders.shape[:2], 3, _RANK)
            columns += [each @ self._weights for each in _suitability(slots, self._tensors)]
            produced = slots[:, self._before, 0]
            for wanted in slots[:, self._after, 0], slots[:, self._after, 1]:
                columns += [each @ self._crossing for each in _disagreement(produced, wanted)]
        return np.column_stack(columns).astype(np.float32)


def _suitability(slots: np.ndarray, tensors: np.ndarray) -> list[np.ndarray]:
    """Figures for each configuration and node, from its three orders and the features of the tensors they order."""
    figures = _disagreement(slots[:, :, 0], slots[:, :, 1])
    for slot in range(3):
        chosen, shape, own = slots[:, :, slot], tensors[:, slot, _SHAPE], tensors[:, slot, _OWN_ORDER]
        own = np.where(shape > 0, np.clip(own, 0, _RANK - 1), -1).astype(np.int64)
        order = np.where(chosen[..., :1] < 0, own, chosen)
        extents = np.where(order < 0, 1, np.take_along_axis(np.maximum(shape, 1)[None], order, axis=2))
        # Dimensions of size one do not count as the fastest.
        inner = np.take_along_axis(extents, np.argmax(extents > 1, axis=2)[..., None], axis=2)[..., 0]
        figures += [*_disagreement(order, own), np.log2(inner), *(_filled(inner, lanes) for lanes in _LANES)]
        figures += [_filled(extents[..., 1], _LANES[0]), inner >= shape.max(axis=1)]
    return figures


def _disagreement(ours: np.ndarray, theirs: np.ndarray) -> list[np.ndarray]:
    """Whether two orders, both given, differ at all; and whether in the fastest dimension, which costs the most."""
    given = (ours[..., 0] >= 0) & (theirs[..., 0] >= 0)
    return [given & (ours != theirs).any(axis=-1), given & (ours[..., 0] != theirs[..., 0])]


def _filled(extents: np.ndarray, lanes: np.ndarray | int) -> np.ndarray:
    """The share of the lanes that do useful work."""
    extents = np.maximum(extents, 1)
    share: np.ndarray = extents / (np.ceil(extents / lanes) * lanes)
    return share


def _operands(structure: Structure) -> np.ndarray:
    """Each node's first two producers, with the node itself in place of those that it lacks."""
    operands = np.repeat(np.arange(len(structure.opcodes))[:, None], 2, axis=1)
    seen: Counter[int] = Counter()
    for consumer, producer in structure.edges.tolist():
        if seen[consumer] < 2:
            operands[consumer, seen[consumer]] = producer
        seen[consumer] += 1
    return operands


def _meetings(structure: Structure) -> np.ndarray:
    """Rows of two places among the configurable nodes whose orders meet, and the node whose tensor crosses there.

    Any other node is taken to keep the order of its latest configurable ancestor.
    """
    places = {node: place for place, node in enumerate(structure.configurable.tolist())}
    leaders, edges = dict(places), sorted(structure.edges.tolist())
    for consumer, producer in edges:
        if consumer not in places and producer in leaders:
            leaders[consumer] = max(leaders[producer], leaders.get(consumer, 0))
    meetings = [
        (leaders[producer], leaders[consumer], producer)
        for consumer, producer in edges
        if producer in leaders and consumer in leaders and leaders[producer] != leaders[consumer]
    ]
    return np.array(meetings, dtype=np.int64).reshape(-1, 3)
