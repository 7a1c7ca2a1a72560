"""`tw.jit`: a function of `te` tensors, called on arrays."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from tilewright.api.builder import Builder, Path, compiling
from tilewright.api.definition import Definition
from tilewright.api.specializing import KEPT_KERNELS
from tilewright.api.tracing import Description, TensorGiven, describe, name_of, objects_in, trace
from tilewright.api.values import is_same
from tilewright.api.watching import Watch
from tilewright.caching import Recent
from tilewright.errors import CallError, DefinitionError
from tilewright.ir import Dag, Tensor
from tilewright.machine import Target
from tilewright.runtime import Kernel

if TYPE_CHECKING:
    from tilewright.api.results import TuneResult

Function = Callable[..., Any]

KEPT_DEFINITIONS = 8  # For one set of shapes and options, so that a setting which goes back and forth compiles once.

# With any of these, tuning would store records that a call does not look for.
_NOT_FOR_TUNE = ("tensors", "inputs", "constants", "layouts", "db", "target", "threads")


@overload
def jit(
    function: Function, /, *, db: Path | None = None, target: str | Target | None = None, threads: int | None = None
) -> JitFunction: ...
@overload
def jit(
    *, db: Path | None = None, target: str | Target | None = None, threads: int | None = None
) -> Callable[[Function], JitFunction]: ...
def jit(
    function: Function | None = None,
    /,
    *,
    db: Path | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
) -> Any:
    """Make a function from `te` tensors to `te` tensors callable on arrays. ::

        @tw.jit  # or, with options: @tw.jit(threads=1)
        def scaled(x, factor=2):
            return te.compute(x.shape, lambda i: factor * x[i])

        y = scaled(np.ones(8, "float32"))

    Each array reaches the function as a placeholder of its shape and dtype, in lists and tuples too. Any other argument
    must be hashable, and is built into the code. Code is made at the first call with each set of shapes, dtypes and
    other arguments, and again if something else that the function reads, such as a global, has changed.

    :param function: It returns a tensor or a tuple of them, and has no parameter named `out`.
    :param db: The file of records that calls take their schedules from, and that `tune` writes to.
    :param target: What to compile for, as for `tw.build`.
    :param threads: How many threads the code uses on a CPU.
    :return: A `JitFunction`, or with no `function` a decorator that makes one.
    """
    decorate = functools.partial(JitFunction, db=db, target=target, threads=threads)
    return decorate if function is None else decorate(function)


class JitFunction:
    """What `tw.jit` makes. Called with arrays, it runs compiled code; with `te` tensors, it is the plain function."""

    def __init__(self, function: Function, db: Path | None, target: str | Target | None, threads: int | None) -> None:
        if not callable(function):
            raise CallError(f"tw.jit takes a function, not {function!r}; its options go by name, as in target='cuda'")
        functools.update_wrapper(self, function, updated=())
        self._function, self._db, self._target, self._threads = function, db, target, threads
        self._places = {name: place for place, name in enumerate(inspect.signature(function).parameters)}
        if "out" in self._places:
            raise DefinitionError(f"rename the parameter 'out' of {name_of(function)}: out= is where its results go")
        self.clear()

    def __call__(self, /, *arguments: Any, out: object = None, **named: Any) -> Any:
        """The output, or a tuple if there are several. They are written to `out` if it is given."""
        arrays: list[Any] = []
        try:
            description, keywords = self._described(arguments, named, arrays)
        except TensorGiven:
            if out is not None or any(isinstance(value, np.ndarray) for value in (*arguments, *named.values())):
                raise CallError(f"{name_of(self._function)} was given both arrays and te tensors") from None
        else:
            return self._kernel(description, keywords)(*arrays, out=out)
        return self._function(*arguments, **named)

    def specialize(self, /, *arguments: Any, **named: Any) -> Kernel:
        """The kernel that this call would run, to print, time or save. It takes the arrays alone."""
        return self._kernel(*self._described(arguments, named, []))

    def tensors(self, /, *arguments: Any, **named: Any) -> list[Tensor]:
        """The computation that this call stands for, as `tw.build`, `tw.lower` and `tw.reference` take it."""
        return trace(self._function, *self._described(arguments, named, []))

    def tune(self, /, *arguments: Any, **named: Any) -> TuneResult:
        """Tune for this call, with its arrays as the samples. Later calls run what was found.

        Options of `tw.tune`, such as `seconds=`, go to it, unless the function has a parameter of that name.
        """
        from tilewright.api.tuning import tune

        offered = inspect.signature(tune).parameters
        options = {name: named.pop(name) for name in list(named) if name in offered and name not in self._places}
        if refused := [name for name in options if name in _NOT_FOR_TUNE]:
            raise CallError(f"{refused[0]}= cannot be given here; db=, target= and threads= are options of tw.jit")
        arrays: list[Any] = []
        tensors = trace(self._function, *self._described(arguments, named, arrays))
        try:
            return tune(tensors, inputs=arrays, db=self._db, target=self._target, threads=self._threads, **options)
        finally:
            self.clear()

    def clear(self) -> None:
        """Forget the compiled code, so that the next calls read the records again."""
        self._variants = Recent[_Variants](KEPT_KERNELS)

    def __reduce__(self) -> str:
        """Copied and sent to other processes by name, as functions are."""
        return getattr(self._function, "__qualname__", name_of(self._function))

    def __repr__(self) -> str:
        return f"<tw.jit {name_of(self._function)}{inspect.signature(self._function)}>"

    def _described(
        self, arguments: Sequence[Any], named: Mapping[str, Any], arrays: list[Any]
    ) -> tuple[Description, tuple[str, ...]]:
        """Keywords go in the function's own order, so that how a call is spelt does not change its records."""
        if not named:
            return describe(arguments, arrays), ()
        keywords = tuple(sorted(named, key=lambda name: (self._places.get(name, len(self._places)), name)))
        return describe([*arguments, *map(named.get, keywords)], arrays), keywords

    def _kernel(self, description: Description, keywords: tuple[str, ...]) -> Kernel:
        variants = self._variants.get((description, keywords), _Variants)
        latest = variants.latest
        if latest is None or not latest.serves(description):
            latest = variants.latest = self._traced(description, keywords, variants)
        return latest.kernel

    def _traced(self, description: Description, keywords: tuple[str, ...], variants: _Variants) -> _Traced:
        """Run the function again. Code is made only if it now defines something else."""
        objects = objects_in(description)
        if variants.latest and not variants.latest.watch.is_complete:
            watch = variants.latest.watch  # Looking again would only slow each call.
        else:
            count = len(objects) - len(keywords)
            watch = Watch(self._function, objects[:count], dict(zip(keywords, objects[count:], strict=False)))
        dag = Dag(trace(self._function, description, keywords))
        if dag.sizes:
            raise DefinitionError(
                f"{name_of(self._function)} uses te.var {dag.sizes[0].name!r}; read sizes from .shape"
            )
        return _Traced(objects, watch, variants.kernels.get(dag.to_json(), lambda: self._build(dag)))

    @compiling()
    def _build(self, dag: Dag) -> Kernel:
        builder = Builder.checked(self._target, self._threads, self._db)
        return builder.kernel(Definition.of_dag(dag), from_nearest=True)


class _Traced(NamedTuple):
    """One run of the function: the objects that it was given, what else it could read, and the code for its result."""

    objects: tuple[Any, ...]
    watch: Watch
    kernel: Kernel

    def serves(self, description: Description) -> bool:
        has_same_objects = not self.objects or is_same(self.objects, objects_in(description))
        return has_same_objects and self.watch.is_unchanged()


class _Variants:
    """What the function has defined for calls of one description."""

    def __init__(self) -> None:
        self.latest: _Traced | None = None
        self.kernels = Recent[Kernel](KEPT_DEFINITIONS)
