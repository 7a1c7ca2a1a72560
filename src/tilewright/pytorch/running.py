"""A region's kernel, made at its first call, and its calls on PyTorch's tensors."""

import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.fx import GraphModule

from tilewright.api.builder import Builder
from tilewright.api.building import kernel_of
from tilewright.api.definition import Definition
from tilewright.api.tuning import tune
from tilewright.aten.models import RegionModel, stored_order, stored_shape
from tilewright.aten.regions import Region
from tilewright.aten.tensors import HOST, Form, TensorCall, as_array, is_plain, strides_in
from tilewright.errors import CallError
from tilewright.frontend import Model
from tilewright.pytorch.options import Options

Tensors = Sequence[torch.Tensor]

_KEPT_SIZES = 256
_CHANGES_BORNE = 2  # A frozen tensor that changes more often than this is an ordinary input from then on.
_LEAST_SECONDS = 1  # Less would all go on the tuner's start.


class CompiledRegion(torch.nn.Module):
    """One graph serves every module of the same structure, so each set of frozen tensors has a kernel of its own."""

    def __init__(self, region: Region, owner: GraphModule, frozen: Sequence[int], options: Options) -> None:
        super().__init__()
        self._model, self._frozen, self._options = RegionModel(region, owner), list(frozen), options
        self._kernels: dict[Hashable, _Loaded] = {}  # By the identities of the frozen tensors.
        self._changes = Counter[int]()
        self._is_tuned = False

    def __call__(self, sizes: Sequence[int], tensors: Tensors) -> list[torch.Tensor]:
        weights = [tensors[position] for position in self._frozen]
        loaded = self._kernels.get(tuple(map(id, weights)))
        if loaded is None or loaded.stamps != list(map(_stamp, weights)):
            loaded = self._load(sizes, tensors, loaded)
        return loaded.call(sizes, tensors)

    def _load(self, sizes: Sequence[int], tensors: Tensors, stale: "_Loaded | None") -> "_Loaded":
        if stale:
            self._changes.update(
                n for n, old in zip(self._frozen, stale.stamps, strict=True) if old != _stamp(tensors[n])
            )
            self._frozen = [position for position in self._frozen if self._changes[position] <= _CHANGES_BORNE]
            stale.forget()
        frozen = {position: tensors[position] for position in self._frozen}
        model, options = self._model.model(frozen), self._options
        builder = Builder.checked(options.resolved_target(), None, options.db)
        given = {position: tensor for position, tensor in enumerate(tensors) if position not in frozen}
        if (options.seconds or 0) >= _LEAST_SECONDS and not self._is_tuned:
            self._tune(model, builder, sizes, given)
        key, kernels = tuple(map(id, frozen.values())), self._kernels
        loaded = kernels[key] = _Loaded(
            self._model, kernel_of(model, builder), frozen, lambda *_: kernels.pop(key, None)
        )
        return loaded

    def _tune(self, model: Model, builder: Builder, sizes: Sequence[int], given: Mapping[int, torch.Tensor]) -> None:
        options, self._is_tuned = self._options, True
        task = Definition.of_formulas(model.formulas()).task(builder.target)
        if options.retune or not builder.was_searched(task.dag, task.constants):
            arrays = [_as_stored(tensor, self._model.inputs[position]) for position, tensor in given.items()]
            samples = [*self._model.stand_ins(sizes, {}), *arrays]
            tune(
                model, options.seconds, db=builder.db, target=builder.target, inputs=samples, progress=options.progress
            )


def _stamp(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version


def _strides(form: Form, shape: Sequence[int]) -> tuple[int, ...]:
    """PyTorch's own where they are known, as even those of dimensions with one element tell it a memory format."""
    return form.strides if form.is_fixed else strides_in(stored_order(form), shape)


def _laid_out(tensor: torch.Tensor, form: Form, strides: tuple[int, ...]) -> torch.Tensor:
    """The tensor, or a copy if its memory is not as the kernel expects."""
    pairs = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if all(size == 1 or own == wanted for size, own, wanted in pairs) and is_plain(tensor):
        return tensor
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    copy[once] = tensor.detach()[once]
    return copy


def _as_stored(tensor: torch.Tensor, form: Form) -> Any:
    shape, placed = stored_shape(form, tensor.shape), _laid_out(tensor, form, _strides(form, tensor.shape))
    return as_array(placed.as_strided(shape, strides_in(range(len(shape)), shape)))


class _Loaded:
    def __init__(self, model: RegionModel, kernel: Any, frozen: Mapping[int, torch.Tensor], forget: Callable[..., Any]):
        self._model, self._kernel, self.forget = model, kernel, forget
        self._passed = [position for position in range(len(model.inputs)) if position not in frozen]
        self.stamps = list(map(_stamp, frozen.values()))
        self._watched = [weakref.ref(tensor, forget) for tensor in frozen.values()]  # An identity can be used again.
        self._calls: Callable[..., list[_Sized]] = lru_cache(_KEPT_SIZES)(lambda *_: [])

    def call(self, sizes: Sequence[int], tensors: Tensors) -> list[torch.Tensor]:
        if not (known := self._calls(*sizes)):
            known.append(_Sized(self._model, self._kernel, sizes, {n: tensors[n] for n in self._passed}))
        return known[0].call([tensors[position] for position in self._passed])


class _Sized:
    """PyTorch's guards see to it that the same sizes come with the same shapes and types."""

    def __init__(
        self, model: RegionModel, kernel: Any, sizes: Sequence[int], given: Mapping[int, torch.Tensor]
    ) -> None:
        self._call, self._device = TensorCall(kernel, model.stand_ins(sizes, given), model.device), model.device
        self._sizes = [torch.empty(0, device="cpu")] * len(sizes)
        self._forms = [model.inputs[position] for position in given]
        self._strides = [_strides(model.inputs[position], tensor.shape) for position, tensor in given.items()]
        self._unguarded = {
            number: (getattr(torch, form.dtype), *(form.shape if form.is_fixed else given[position].shape))
            for number, (position, form) in enumerate(zip(given, self._forms, strict=True))
            if position in model.unguarded
        }
        self._results = []
        for form, stored, dtype in zip(model.outputs, self._call.output_shapes, self._call.output_types, strict=True):
            shape = [stored[stored_order(form).index(axis)] for axis in range(len(stored))]
            self._results.append((shape, _strides(form, shape), dtype))

    def call(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        for position, expected in self._unguarded.items():
            if (found := (inputs[position].dtype, *inputs[position].shape)) != expected:
                raise CallError(f"an operator gave a tensor of {found}, but its fake implementation says {expected}")
        is_lazy = any(map(torch.Tensor.is_neg, inputs)) or any(map(torch.Tensor._is_zerotensor, inputs))
        is_askew = self._device != HOST and not all(map(is_plain, inputs))
        if is_lazy or is_askew or [tensor.stride() for tensor in inputs] != self._strides:
            inputs = list(map(_laid_out, inputs, self._forms, self._strides))
        outputs = [
            torch.empty_strided(shape, strides, dtype=dtype, device=self._device)
            for shape, strides, dtype in self._results
        ]
        self._call([*self._sizes, *inputs], outputs)
        return outputs
