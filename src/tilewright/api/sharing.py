"""The code for the definitions that a `tw.jit` function gives. Those that differ only in numbers share a kernel."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from operator import is_not
from typing import NamedTuple

import numpy as np

from tilewright.api.builder import Builder, compiling
from tilewright.api.definition import Definition
from tilewright.api.specializing import KEPT_KERNELS
from tilewright.caching import Recent, cached_property
from tilewright.errors import CallError, DefinitionError, ScheduleError
from tilewright.ir import Dag, Expr
from tilewright.ir import dtype as dt
from tilewright.ir.generalizing import Generalized, Numbers
from tilewright.ir.sizes import unmet
from tilewright.ir.skeleton import Skeleton
from tilewright.ir.structure import template_of
from tilewright.ir.symbolic import Signature
from tilewright.runtime import Kernel

_OTHER_FORMS_TRIED = 4


class Code(NamedTuple):
    kernel: Kernel
    numbers: tuple[object, ...] = ()  # What a call passes after its arrays.


class SharedCode:
    """The first definition of each form is built for its own sizes, and the next with what has changed left open."""

    def __init__(self, builder: Callable[[], Builder]) -> None:
        self._builder = builder
        self._fixed, self._forms = Recent[Kernel](KEPT_KERNELS), Recent["_Form"](KEPT_KERNELS)

    @compiling()
    def fixed(self, dag: Dag) -> Kernel:
        return self._fixed_kernel(Skeleton(dag))

    @compiling()
    def any(self, dag: Dag, family: Hashable) -> Code:
        """Only the definitions of one `family` share code."""
        skeleton = Skeleton(dag)
        if any(map(template_of, dag.ops)) or _identity(skeleton) in self._fixed:
            return Code(self._fixed_kernel(skeleton))
        form = self._forms.get((family, skeleton.text), lambda: _Form(family, skeleton, self._builder()))
        code = self._existing(form, skeleton)
        can_share = (code or form.can_widen(skeleton)) and not form.is_tuned(dag)
        return (can_share and (code or form.widened(skeleton))) or Code(self._fixed_kernel(skeleton))

    def _existing(self, form: "_Form", skeleton: Skeleton) -> Code | None:
        """A form that has open code of its own is better served by widening that."""
        related = [form] if form.open else [other for other in self._forms.latest() if other.family == form.family]
        candidates = [other.open for other in related if other.open][:_OTHER_FORMS_TRIED]
        for candidate in candidates:
            if (numbers := candidate.numbers_for(skeleton)) is not None:
                return Code(candidate.kernel, numbers)
        return None

    def _fixed_kernel(self, skeleton: Skeleton) -> Kernel:
        return self._fixed.get(
            _identity(skeleton), lambda: self._builder().kernel(Definition.of_dag(skeleton.dag), True)
        )


def _identity(skeleton: Skeleton) -> Hashable:
    return skeleton.text, skeleton.numbers, tuple(op.name for op in skeleton.dag.ops)


class _Form:
    """The definitions that have one skeleton."""

    def __init__(self, family: Hashable, first: Skeleton, builder: Builder) -> None:
        self.family, self._builder, self._first = family, builder, first.dag
        self.open: _Open | None = None
        self._samples: list[Numbers] = [first.numbers]
        self._can_open = builder.takes_open_sizes

    def is_tuned(self, dag: Dag) -> bool:
        """Whether these very sizes have records, so that code of their own is faster."""
        return self._may_be_tuned and self._builder.is_tuned(dag)

    @cached_property
    def _may_be_tuned(self) -> bool:
        return self._builder.is_tuned(self._first, at_any_sizes=True)

    def can_widen(self, skeleton: Skeleton) -> bool:
        return self._can_open and any(map(is_not, skeleton.numbers, self._samples[0]))

    def widened(self, skeleton: Skeleton) -> Code | None:
        """New code that serves this definition and the earlier ones, if there can be such."""
        try:
            wider = _Open(Generalized(skeleton, self._samples), self._builder)
            if (numbers := wider.numbers_for(skeleton)) is None:
                return None
            code = Code(wider.kernel, numbers)
        except (DefinitionError, ScheduleError):
            self._can_open = False
            return None
        self.open, self._samples = wider, [*self._samples, skeleton.numbers]
        return code


class _Open:
    def __init__(self, general: Generalized, builder: Builder) -> None:
        self._general, self._builder = general, builder
        self._definition = Definition.of_signature(Signature([*general.dag.arguments, *general.parameters]))

    @cached_property
    def kernel(self) -> Kernel:
        return self._builder.kernel(self._definition)

    def numbers_for(self, skeleton: Skeleton) -> tuple[object, ...] | None:
        """None unless it computes just what that definition does, and would take the call."""
        if (values := self._general.parameters_for(skeleton)) is not None:
            numbers = tuple(map(_argument, values))
            with suppress(CallError):
                sizes = self._definition.sizes_for([*skeleton.dag.inputs, *numbers])
                return None if unmet(self._definition.limits, sizes) else numbers
        return None


def _argument(number: Expr) -> object:
    return number.value if number.dtype == dt.INDEX else np.array(number.value, number.dtype.numpy)
