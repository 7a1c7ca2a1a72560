"""`tw.jit`: a function of `te` tensors, called on arrays."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from tilewright.api.builder import Builder, Path
from tilewright.api.sharing import Code, SharedCode
from tilewright.api.tracing import (
    MAX_NESTING,
    Description,
    TensorGiven,
    describe,
    family_of,
    name_of,
    objects_in,
    trace,
)
from tilewright.api.values import is_same
from tilewright.api.watching import Watch
from tilewright.aten.recognizing import device_of_tensors
from tilewright.devices import device_of
from tilewright.errors import CallError, DefinitionError
from tilewright.ir import Dag, Tensor
from tilewright.machine import Target
from tilewright.runtime import Kernel
from tilewright.target import resolve_target

if TYPE_CHECKING:
    from tilewright.api.results import TuneResult
    from tilewright.api.torch_operator import Call

Function = Callable[..., Any]

KEPT_CALLS = 4096  # Sets of shapes and options for which the function need not run again.

# With any of these, tuning would store records that a call does not look for.
_NOT_FOR_TUNE = ("tensors", "inputs", "constants", "layouts", "db", "target", "threads", "precision")


@overload
def jit(
    function: Function,
    /,
    *,
    db: Path | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
    precision: str | None = None,
) -> JitFunction: ...
@overload
def jit(
    *,
    db: Path | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
    precision: str | None = None,
) -> Callable[[Function], JitFunction]: ...
def jit(
    function: Function | None = None,
    /,
    *,
    db: Path | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
    precision: str | None = None,
) -> Any:
    """Make a function from `te` tensors to `te` tensors callable on arrays. ::

        @tw.jit  # or, with options: @tw.jit(threads=1)
        def scaled(x, factor=2):
            return te.compute(x.shape, lambda i: factor * x[i])

        y = scaled(np.ones(8, "float32"))

    Each array reaches the function as a placeholder of its shape and dtype, in lists and tuples too. Any other argument
    must be hashable. The function runs at the first call with each set of shapes, dtypes and other arguments, and again
    if something else that it reads, such as a global, has changed. The first shape is compiled as it is. Once a size
    or a float argument has changed, code is made that serves all its values.

    On PyTorch's tensors it is a PyTorch operator: it returns tensors, has gradients, and works in `torch.compile`.

    :param function: It returns a tensor or a tuple of them, and has no parameter named `out`.
    :param db: The file of records that calls take their schedules from, and that `tune` writes to.
    :param target: What to compile for, as for `tw.build`.
    :param threads: How many threads the code uses on a CPU.
    :param precision: As for `tw.build`.
    :return: A `JitFunction`, or with no `function` a decorator that makes one.
    """
    decorate = functools.partial(JitFunction, db=db, target=target, threads=threads, precision=precision)
    return decorate if function is None else decorate(function)


def _settled_when_traced(method: Callable[..., Any]) -> Callable[..., Any]:
    """As `torch.compiler.assume_constant_result`, without importing PyTorch."""
    vars(method)["_dynamo_marked_constant"] = True
    return method


class JitFunction:
    """What `tw.jit` makes. Called with arrays, it runs compiled code; with `te` tensors, it is the plain function."""

    __wrapped__: Function

    def __init__(
        self,
        function: Function,
        db: Path | None,
        target: str | Target | None,
        threads: int | None,
        precision: str | None = None,
    ) -> None:
        if not callable(function):
            raise CallError(f"tw.jit takes a function, not {function!r}; its options go by name, as in target='cuda'")
        functools.update_wrapper(self, function, updated=())
        self._function, self._db = function, db
        self._target = functools.partial(resolve_target, target, threads, precision)  # A GPU is opened when it is used.
        self._places = {name: place for place, name in enumerate(inspect.signature(function).parameters)}
        if "out" in self._places:
            raise DefinitionError(f"rename the parameter 'out' of {name_of(function)}: out= is where its results go")
        self._addressable = functools.cache(lambda: device_of(self._target()).addressable(self._target()))
        self._derived: dict[object, JitFunction] = {}
        self._operator_calls = functools.lru_cache(KEPT_CALLS)(self._operator_call)
        self.clear()

    def __call__(self, /, *arguments: Any, out: object = None, **named: Any) -> Any:
        """The output, or a tuple if there are several. They are written to `out` if it is given."""
        device = device_of_tensors((*arguments, *named.values()), MAX_NESTING) if out is None else ""
        if device and self._can_address(device):
            operator, operands = self.operator(*arguments, **named)
            results = operator(*operands)
            return results[0] if len(results) == 1 else tuple(results)
        arrays: list[Any] = []
        try:
            description, keywords = self._described(arguments, named, arrays)
        except TensorGiven:
            if out is not None or any(isinstance(value, np.ndarray) for value in (*arguments, *named.values())):
                raise CallError(f"{name_of(self._function)} was given both arrays and te tensors") from None
        else:
            kernel, numbers = self.code_for(description, keywords)
            return kernel(*arrays, *numbers, out=out)
        return self._function(*arguments, **named)

    def operator(self, /, *arguments: Any, **named: Any) -> tuple[Any, tuple[Any, ...]]:
        """The PyTorch operator that this call is, and its operands, as `torch.library.opcheck` takes them."""
        from tilewright.api import torch_operator

        tensors: list[Any] = []
        keywords = self._in_order(named)
        values = torch_operator.blanked([*arguments, *[named[name] for name in keywords]], tensors)
        return torch_operator.CALL, (tensors, self._key(keywords, *values))

    @_settled_when_traced
    def _key(self, keywords: tuple[str, ...], *values: Any) -> str:
        key: str = self._operator_calls(describe(values, []), keywords).key
        return key

    @_settled_when_traced
    def _can_address(self, device: str) -> bool:
        return device in self._addressable()

    def derived(self, transform: Callable[[Function], Function]) -> JitFunction:
        """`transform(function)`, with the same options. It is made once."""
        if transform not in self._derived:
            self._derived[transform] = JitFunction(transform(self._function), self._db, *self._target.args)
        return self._derived[transform]

    def code_for(self, description: Description, keywords: tuple[str, ...]) -> tuple[Kernel, tuple[object, ...]]:
        """The kernel for a call, and the numbers that it takes after the arrays."""
        slot = self._slots(description, keywords)
        if (known := slot.known) and (kernel := known.kernel()) and known.run.serves(description):
            return kernel, known.numbers
        return self._code(description, keywords, slot)

    def specialize(self, /, *arguments: Any, **named: Any) -> Kernel:
        """A kernel for just this call's shapes, which such calls run from now on. It takes the arrays alone."""
        description, keywords = self._described(arguments, named, [])
        self._slots(description, keywords).known = None
        return self._shared.fixed(self._definition(description, keywords))

    def tensors(self, /, *arguments: Any, **named: Any) -> list[Tensor]:
        """The computation that this call stands for, as `tw.build`, `tw.lower` and `tw.reference` take it."""
        return trace(self._function, *self._described(arguments, named, []))

    def tune(self, /, *arguments: Any, **named: Any) -> TuneResult:
        """Tune for this call, with its arrays as the samples. Later calls with these shapes run what was found.

        Options of `tw.tune`, such as `seconds=`, go to it, unless the function has a parameter of that name.
        """
        from tilewright.api.tuning import tune

        offered = inspect.signature(tune).parameters
        options = {name: named.pop(name) for name in list(named) if name in offered and name not in self._places}
        if refused := [name for name in options if name in _NOT_FOR_TUNE]:
            raise CallError(
                f"{refused[0]}= cannot be given here; db=, target=, threads= and precision= are options of tw.jit"
            )
        if "sizes" in options:
            raise CallError("sizes= names te.var sizes; call the function on such tensors, and give those to tw.tune")
        arrays: list[Any] = []
        tensors = trace(self._function, *self._described(arguments, named, arrays))
        try:
            return tune(tensors, inputs=arrays, db=self._db, target=self._target(), **options)
        finally:
            self.clear()

    def clear(self) -> None:
        """Forget the compiled code, so that the next calls read the records again."""
        self._shared = SharedCode(lambda: Builder.checked(self._target(), None, self._db))
        self._slots: Callable[..., _Slot] = functools.lru_cache(KEPT_CALLS)(lambda *_: _Slot())
        self._latest_run: _Run | None = None
        for each in self._derived.values():
            each.clear()

    def __reduce__(self) -> str:
        """Copied and sent to other processes by name, as functions are."""
        return getattr(self._function, "__qualname__", name_of(self._function))

    def __repr__(self) -> str:
        return f"<tw.jit {name_of(self._function)}{inspect.signature(self._function)}>"

    def _described(
        self, arguments: Sequence[Any], named: Mapping[str, Any], arrays: list[Any]
    ) -> tuple[Description, tuple[str, ...]]:
        if not named:
            return describe(arguments, arrays), ()
        keywords = self._in_order(named)
        return describe([*arguments, *map(named.get, keywords)], arrays), keywords

    def _in_order(self, named: Mapping[str, Any]) -> tuple[str, ...]:
        """The function's own, so that how a call is spelt does not change its records."""
        return tuple(sorted(named, key=lambda name: (self._places.get(name, len(self._places)), name)))

    def _operator_call(self, blanks: Description, keywords: tuple[str, ...]) -> Call:
        from tilewright.api.torch_operator import Call

        return Call(self, blanks, keywords)

    def _code(self, description: Description, keywords: tuple[str, ...], slot: _Slot) -> Code:
        """Run the function again. Code is made only if none computes what it now defines."""
        run = self._latest_run = self._run_for(description, keywords)
        code = self._shared.any(self._definition(description, keywords), (family_of(description), keywords))
        slot.known = _Known(run, weakref.ref(code.kernel), code.numbers)
        return code

    def _run_for(self, description: Description, keywords: tuple[str, ...]) -> _Run:
        """Other shapes change nothing that is watched. And to look again at what cannot be only slows each call."""
        objects, latest = objects_in(description), self._latest_run
        is_like_latest = latest and latest.keywords == keywords and is_same(latest.objects, objects)
        if latest and is_like_latest and (not latest.watch.is_complete or latest.watch.is_unchanged()):
            return latest
        count = len(objects) - len(keywords)
        named = dict(zip(keywords, objects[count:], strict=False))
        return _Run(objects, keywords, Watch(self._function, objects[:count], named))

    def _definition(self, description: Description, keywords: tuple[str, ...]) -> Dag:
        dag = Dag(trace(self._function, description, keywords))
        if dag.sizes:
            raise DefinitionError(
                f"{name_of(self._function)} uses te.var {dag.sizes[0].name!r}; read sizes from .shape"
            )
        return dag


class _Run(NamedTuple):
    """What a run of the function depends on besides its description: the objects given, and what else it can read."""

    objects: tuple[Any, ...]
    keywords: tuple[str, ...]
    watch: Watch

    def serves(self, description: Description) -> bool:
        has_same_objects = not self.objects or is_same(self.objects, objects_in(description))
        return has_same_objects and self.watch.is_unchanged()


class _Known(NamedTuple):
    run: _Run
    kernel: weakref.ref[Kernel]  # Far more calls are remembered than kernels are kept.
    numbers: tuple[object, ...]


class _Slot:
    """What the function last defined for calls of one description."""

    known: _Known | None = None
