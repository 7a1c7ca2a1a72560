"""A graph network: GraphSAGE layers over nodes that each see their part of the configuration."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.dataset.learn.graphs import OPCODES, ConfigurableGraph, Sample, Structure
from tilewright.extras import importing

with importing("torch", "a network"):
    import torch
    from torch import Tensor, nn

STEPS, STEPS_FOR_A_GRAPH = 2000, 8  # Whichever gives more.
HIDDEN, LAYERS = 48, 2
MAX_VALUES = 1 << 30  # Of configurations held for training, a byte each for layouts. The graphs share them equally.
_MAX_ROWS = 200_000
_BATCH = 64
_STATES = 1 << 17  # Nodes times configurations in one pass.
_LEARNING_RATE = 4e-3
_FORMULA_WEIGHT = 4.0
_AXES = 7  # What an entry of a layout can be: -1 to 5.
_CLIP = 6.0  # Standard deviations. A column that hardly varied in training must not decide alone.


def train_network(samples: Sequence[Sample], seed: int, steps: int | None) -> Network:
    steps = steps or max(STEPS, STEPS_FOR_A_GRAPH * len(samples))
    graphs = [_TrainingGraph.of(sample, len(samples), seed) for sample in samples]
    first, random = samples[0].graph, np.random.default_rng(seed)
    network = _fresh(first.collection, first.widths, HIDDEN, LAYERS, seed)
    network.nodes.fit([each.nodes.features for each in graphs])
    if first.collection == "tile":
        network.tiles.fit([each.configurations for each in graphs])
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=0.05, fused=True)
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(20 * (step + 1), steps - step) / steps)
    for _ in range(steps):
        each = graphs[random.integers(len(graphs))]
        size = min(len(each.times), _BATCH, max(each.nodes.batch, 8))
        batch = torch.from_numpy(random.choice(len(each.times), size, replace=False))
        scores = network(each.nodes, each.configurations[batch].float(), each.formula[batch])
        optimizer.zero_grad()
        torch.autograd.backward(_pair_loss(scores, each.times[batch]))
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        rates.step()
    return network


def network_from_json(data: Any, collection: str, widths: tuple[int, int]) -> Network:
    hidden, layers = data["hidden"], data["layers"]
    arrays = {name: np.frombuffer(base64.b64decode(text), "<f4") for name, text in data["weights"].items()}
    held = sum(array.size for array in arrays.values())
    if not (hidden > 0 and 0 < layers < len(arrays) and hidden * (hidden * layers + sum(widths)) < held):
        raise ValueError("it has fewer weights than its sizes need")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("a weight is not finite")
    network = _fresh(collection, widths, hidden, layers, 0)
    for name, weights in network.state_dict().items():
        weights.copy_(torch.tensor(arrays[name].reshape(weights.shape)))
    return network


def _pair_loss(scores: Tensor, times: Tensor) -> Tensor:
    """RankNet's loss, over every pair whose times differ."""
    slower = times[:, None] > times[None]
    return (nn.functional.softplus(scores[None] - scores[:, None]) * slower).sum() / slower.sum().clamp(min=1)


@dataclass(frozen=True)
class _Nodes:
    """A graph as tensors. A layout graph is cut down to its configurable nodes and their neighbours."""

    features: Tensor
    opcodes: Tensor
    consumers: Tensor
    producers: Tensor
    configurable: Tensor

    @staticmethod
    def of(structure: Structure) -> _Nodes:
        features, opcodes, edges, configurable = structure
        kept = np.arange(len(opcodes))
        if len(configurable):
            kept = np.union1d(configurable, edges[np.isin(edges, configurable).any(axis=1)])
        edges = np.searchsorted(kept, edges[np.isin(edges, kept).all(axis=1)])
        arrays = features[kept], opcodes[kept], edges[:, 0], edges[:, 1], np.searchsorted(kept, configurable)
        return _Nodes(*map(torch.tensor, arrays))

    @property
    def batch(self) -> int:
        return max(_STATES // len(self.opcodes), 1)


@dataclass(frozen=True)
class _TrainingGraph:
    """One graph's configurations, held for training."""

    nodes: _Nodes
    configurations: Tensor
    formula: Tensor
    times: Tensor

    @staticmethod
    def of(sample: Sample, graphs: int, seed: int) -> _TrainingGraph:
        graph, nodes = sample.graph, _Nodes.of(sample.graph.structure())
        values = max(len(nodes.configurable), 1) * graph.widths[1]
        sample = sample.at_most(max(min(MAX_VALUES // values, _MAX_ROWS) // graphs, _BATCH), seed)
        chunks = map(torch.from_numpy, graph.configurations(sample.rows))
        held = torch.cat([chunk if graph.collection == "tile" else _axes(chunk).to(torch.int8) for chunk in chunks])
        formula = torch.from_numpy(graph.log_formula(sample.rows)).float()
        return _TrainingGraph(nodes, held, formula, torch.from_numpy(sample.times))


def _axes(orders: Tensor) -> Tensor:
    return orders.clamp(-1, _AXES - 2)


def _fresh(collection: str, widths: tuple[int, int], hidden: int, layers: int, seed: int) -> Network:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Network(collection, *widths, hidden, layers)


class _Magnitudes(nn.Module):
    """Reads columns that span many orders of magnitude, through their standardised logarithms."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, hidden)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, tables: list[Tensor]) -> None:
        deviation, self.mean = torch.std_mean(torch.cat(tables).asinh(), dim=0, correction=0)
        self.scale = torch.where(deviation > 1e-4, 1 / deviation.clamp(min=0.25), 0)

    def forward(self, table: Tensor) -> Tensor:
        states: Tensor = self.linear(((table.asinh() - self.mean) * self.scale).clamp(-_CLIP, _CLIP))
        return states


class _Layer(nn.Module):
    """Joins each node's state with the means of its producers' and of its consumers'."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(hidden)
        self.mix = nn.Sequential(nn.Linear(3 * hidden, hidden), nn.SiLU(), nn.Linear(hidden, hidden))

    def forward(self, states: Tensor, nodes: _Nodes) -> Tensor:
        own = self.norm(states)
        parts = [own]
        for to, source in (nodes.consumers, nodes.producers), (nodes.producers, nodes.consumers):
            degrees = torch.bincount(to, minlength=len(own)).clamp(min=1)
            parts.append(torch.zeros_like(own).index_add(0, to, own.index_select(0, source)) / degrees[:, None, None])
        mixed: Tensor = self.mix(torch.cat(parts, dim=-1))
        return states + mixed


class Network(nn.Module):
    def __init__(self, collection: str, node_width: int, configuration_width: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.nodes, self.opcodes = _Magnitudes(node_width, hidden), nn.Embedding(OPCODES, hidden)
        nn.init.zeros_(self.opcodes.weight)  # An operation that training never saw then adds nothing.
        if collection == "tile":
            self.tiles = _Magnitudes(configuration_width, hidden)
        else:
            self.orders = nn.Linear(configuration_width * _AXES, hidden)
        self.gate = nn.Linear(hidden, hidden)
        self.layers = nn.ModuleList(_Layer(hidden) for _ in range(layers))
        self.head = nn.Sequential(nn.Linear(2 * hidden, hidden), nn.SiLU(), nn.Linear(hidden, 1))
        self.formula_weight = nn.Parameter(torch.tensor(_FORMULA_WEIGHT))

    def forward(self, nodes: _Nodes, configurations: Tensor, formula: Tensor) -> Tensor:
        """A score for each configuration. States have the shape (nodes, configurations, hidden)."""
        own = (self.nodes(nodes.features) + self.opcodes(nodes.opcodes))[:, None]
        if configurations.ndim == 2:
            chosen = self.tiles(configurations)
        else:
            categories = _axes(configurations).transpose(0, 1)[..., None] == torch.arange(-1, _AXES - 1)
            orders = self.orders(categories.flatten(2).float())
            chosen = orders.new_zeros(len(own), *orders.shape[1:]).index_add(0, nodes.configurable, orders)
        states = own + chosen * (1 + self.gate(own))  # What a choice means depends on the node.
        for layer in self.layers:
            states = layer(states, nodes)
        correction: Tensor = self.head(torch.cat([states.mean(dim=0), states.amax(dim=0)], dim=-1))[:, 0]
        return correction + self.formula_weight * formula

    def scores(self, graph: ConfigurableGraph, rows: np.ndarray) -> np.ndarray:
        nodes, formula = _Nodes.of(graph.structure()), torch.from_numpy(graph.log_formula(rows)).float()
        scores, done = [], 0
        with torch.inference_mode():
            for chunk in graph.configurations(rows):
                for batch in torch.split(torch.from_numpy(chunk), nodes.batch):
                    scores.append(self(nodes, batch, formula[done : done + len(batch)]))
                    done += len(batch)
        return torch.cat(scores).double().numpy()

    def to_json(self) -> dict[str, Any]:
        """Each array is little-endian float32 in base 64. Its shape follows from the sizes."""
        arrays = {name: array.numpy().astype("<f4") for name, array in self.state_dict().items()}
        weights = {name: base64.b64encode(array.tobytes()).decode() for name, array in arrays.items()}
        return {"hidden": self.opcodes.embedding_dim, "layers": len(self.layers), "weights": weights}
