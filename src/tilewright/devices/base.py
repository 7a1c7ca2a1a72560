"""What a device supplies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tilewright.errors import TargetError
from tilewright.machine import Target

if TYPE_CHECKING:  # Loading a saved kernel needs a device, and none of the compiler.
    from tilewright.ir import Expr
    from tilewright.lower import Function, Lowering
    from tilewright.lower.loops import Routine
    from tilewright.runtime import Artifact, Kernel
    from tilewright.runtime.arrays import Array
    from tilewright.runtime.frame import FrameFunctions
    from tilewright.schedule import Schedule
    from tilewright.space.choices import Rule, Space
    from tilewright.space.estimate import Estimate
    from tilewright.task import Task


class Device(ABC):
    """A kind of machine. It holds no state: the facts of one machine are in a `Target`.

    A method imports what it needs when it is called, so that nobody pays for a part that they do not use.
    """

    #: The first word of its target strings, and the `kind` of its targets.
    kind: str
    #: The options that its target strings take, besides those that every device has.
    options: Mapping[str, Option] = {}
    #: The class of what `describe` returns.
    target_type: type[Target] = Target
    #: Whether its estimates have the table of loop nests that a trained ranker reads.
    describes_nests = False

    # The machine

    @abstractmethod
    def describe(self, options: Mapping[str, str]) -> Target:
        """The target for these values of its `options`. With none, that is this machine's own, if it has one."""

    def why_not_runnable(self, target: Target) -> str | None:
        """Why this machine cannot run the target's code, as far as that is known before a call."""
        return None

    def takes_open_sizes(self, target: Target) -> bool:
        """Whether one function can serve every size, and have control flow. Otherwise each set is built apart."""
        return False

    def addressable(self, target: Target) -> Collection[str]:
        """Where the arguments of `Kernel.addressed` may lie, by PyTorch's names for devices."""
        return ()

    # The search

    @abstractmethod
    def space(self, task: Task, rules: Sequence[Rule] = ()) -> Space:
        """The automatic search space. A user's `rules` come before the device's own."""

    @abstractmethod
    def estimate(self, task: Task, schedule: Schedule) -> Estimate:
        """A schedule's time by the cost formula."""

    def full_row_bytes(self, target: Target) -> int:
        """The length of a tensor's last axis below which another order of its axes may be faster."""
        return 0

    # The compiler

    @abstractmethod
    def lowering(self, target: Target) -> Lowering:
        """How a schedule becomes loops, and the passes that then run on them."""

    @abstractmethod
    def emit(self, function: Function, target: Target) -> Code:
        """Write the loops in the device's own language."""

    def emitter(self, target: Target) -> Emitter:
        """For one function, whose routines come first. A device may compile each while the next is lowered."""
        return Emitter(lambda routine: None, lambda function: self.emit(function, target))

    def compile_source(self, source: str, options: Mapping[str, str], assembly: bool = False) -> bytes:
        """Machine code, or its assembly, for text in that language and these values of its `options`."""
        raise TargetError(f"only its driver compiles code for {self.kind}")

    def assembly(self, source: str, target: Target) -> str:
        """The instructions that text in that language becomes."""
        raise TargetError(f"only its driver compiles code for {self.kind}")

    def toolchain(self, target: Target) -> object:
        """Plain data that changes if anything outside this package does that would change the target's code."""
        return None

    # The loader

    @abstractmethod
    def load(self, artifact: Artifact, stored: Mapping[int, Array]) -> Kernel:
        """A kernel that owns the `stored` buffers, which are given by their positions among its parameters."""

    def frame_functions(self) -> FrameFunctions:
        """What code with control flow calls. Only a device that `takes_open_sizes` is given such code."""
        raise TargetError(f"{self.kind} cannot run loops, sorts, random numbers or sizes from data")

    def sets_up_at_load(self, target: Target) -> bool:
        """Whether a kernel's setup is over when `load` returns, so that what only the setup reads needs no copy."""
        return False

    def c_object(self, kernel: Kernel, prefix: str) -> Sequence[memoryview]:
        """The pieces of an object file that defines what the header of a C export declares."""
        raise TargetError(f"C export is for CPU kernels on POSIX systems, not for {kernel.target}; use save")

    # The clock. A loaded kernel times its own calls.

    def check_measurable(self, target: Target) -> None:
        """Raise a `TargetError` unless timings on this machine would hold for the target."""
        if reason := self.why_not_runnable(target):
            raise TargetError(f"tuning runs the code, and this machine cannot: {reason}")

    def warm_cache_bytes(self, target: Target) -> int:
        """The size of the cache in which a timed call finds what the one before left. 0 if the clock empties it."""
        return 0

    def ceiling_probes(self, target: Target) -> Sequence[Probe]:
        """None, or three loops that reach its peaks: of float32 operations, and of bytes from cache and memory.

        One for each narrower arithmetic may follow.
        """
        return ()


class Option(NamedTuple):
    """What may follow the `=` of an option in a target string."""

    pattern: str
    example: str


class Code(NamedTuple):
    """A function in a device's own language."""

    #: Gives what `Device.load` finds as the artifact's `code`. It makes no expressions, so any thread may call it.
    compile: Callable[[], bytes]
    #: Its readable forms, by the names that `Kernel.source` takes.
    listings: Mapping[str, Callable[[], str]]
    workspace_bytes: int | Expr
    has_setup: bool


class Emitter(NamedTuple):
    """`Device.emit` in steps."""

    #: Is told of a routine that the function will call.
    expect: Callable[[Routine], object]
    emit: Callable[[Function], Code]


class Probe(NamedTuple):
    """A loop that does a known amount of work as fast as a device can."""

    #: The operations or bytes of one call.
    work: float
    #: Compiles it, and gives a function that makes so many calls and returns the seconds for each.
    load: Callable[[], Callable[[int], float]]
    #: The type that it multiplies, if that is narrower than float32.
    arithmetic: str = ""
    #: "L3" if it reads from a cache that the cores share.
    level: str = ""


class DeviceFault(TargetError):
    """A kernel broke the device's context. Only a new process can use the device again."""
