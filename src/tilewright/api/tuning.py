"""`tw.tune`: its arguments, checked and turned into a run."""

import dataclasses
import numbers
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.api.building import Builder, Computation, Path, build, refuse_constants
from tilewright.api.definition import Definition, checked_constants
from tilewright.api.preference import current_preference
from tilewright.api.progress import Progress
from tilewright.api.results import TuneResult
from tilewright.api.run import Run
from tilewright.api.specializing import Symbolic
from tilewright.cost.learned import LearnedRanker
from tilewright.cost.provenance import Provenance
from tilewright.devices import device_of
from tilewright.errors import CallError, needing_memory
from tilewright.frontend import Model
from tilewright.graph.layout.stages import Wish, checked_wish
from tilewright.ir import Tensor
from tilewright.ir.symbolic import Signature
from tilewright.machine import Target
from tilewright.measure import Measurer
from tilewright.measure.inputs import Samples, given_arrays
from tilewright.program import Part, Program
from tilewright.program.budget import Budget
from tilewright.program.choose import Chooser
from tilewright.program.job import Search
from tilewright.program.recorded import best_record
from tilewright.records import Database
from tilewright.search import CostModel, Rule, Space
from tilewright.task import Task

TASKS_LISTED = 12


@needing_memory("to tune")
def tune(
    tensors: Computation,
    seconds: float | None = None,
    *,
    trials: int | None = None,
    db: Path | None = None,
    seed: int = 0,
    target: str | Target | None = None,
    threads: int | None = None,
    constants: Mapping[Tensor, Any] | None = None,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    progress: bool | None = None,
    only: str | int | None = None,
    space: Space | Sequence[Space] | None = None,
    rules: Sequence[Rule] = (),
    cost_model: CostModel | Path | None = None,
    cluster: object = None,
    layouts: Wish = "auto",
) -> TuneResult:
    """Search for the fastest way to run a list of tensors or a model, and store what is found in `db`.

    The run ends when `seconds` or `trials` are spent (30 seconds if neither is given), when nothing is left to try,
    or at Ctrl-C. A later run carries on from the records. `inputs` are samples to time with in place of random
    ones, in order or by name; they also fix symbolic sizes. `only` tunes one task alone, given its name, a node's
    name, or its number from 1. `space` replaces the automatic search space, and `rules` add to it.
    `cost_model` orders the candidates: an object, or the file of a ranker that `tilewright dataset train` made.
    With `cluster`, a Dask scheduler's address or a client, all timings are taken on its workers, for their hardware.
    `layouts` means what it does to `build`.
    """
    budget = Budget(seconds, trials)
    search = _search(seed, space, rules, cost_model)
    if checked_wish(layouts) not in ("auto", "defined") and search.spaces:
        raise CallError("a space is written for the stages as they are defined, so it cannot go with layouts=")
    layouts = "defined" if search.spaces else layouts
    with Database(db) as records, Measurer.start(target, threads, cluster) as measurer:
        machine = measurer.target
        if isinstance(search.model, LearnedRanker):
            if not device_of(machine).describes_nests:
                raise CallError(f"a trained ranker orders schedules for CPUs, and the target is {machine}")
            search.model.provenance.warn(Provenance.here(machine), "the cost model")
        definition, samples, is_loose = _define(tensors, constants, inputs)
        given_arrays(Task(definition.dag, machine, frozenset(definition.constants)), samples, None)
        if search.spaces and only is None:
            program = Program(definition.dag, definition.constants, ())
        else:
            program = Chooser(machine, records, current_preference()).program(
                definition.dag, definition.constants, layouts
            )
        search = dataclasses.replace(search, cold=_runs_cold(definition, program, machine))
        was_cut = bool(program.cuts)
        if only is not None:
            part = _find(program, only)
            if search.spaces and program.cuts:
                _warn_if_laid_out(definition, machine, records)
            if program.cuts:
                definition, program, samples, is_loose = *_alone(definition, program, part), None, False
        if trials == 0:  # It only times what is recorded.
            records.copy_if_read_only()
        records.create()
        with Progress(progress, budget) as display:
            result = Run(definition, program, samples, measurer, budget, search).tune(records, display)
    if is_loose:  # The kernel is to take what the definition does, at any sizes.
        kernel = build(tensors, db=db, target=machine, constants=constants, layouts=layouts)
        result = dataclasses.replace(result, kernel=kernel)
    elif isinstance(tensors, Model) and (only is None or not was_cut):
        Builder(None, Database(db).path, machine, layouts).taking_optional_inputs(result.kernel, tensors)
    return result


def _search(seed: Any, space: Any, rules: Any, model: Any) -> Search:
    spaces = [] if space is None else list(space) if isinstance(space, list | tuple) else [space]
    if not isinstance(seed, numbers.Integral):
        raise CallError(f"the seed must be a whole number, not {seed!r}")
    if not all(map(callable, spaces)):
        raise CallError(f"a space is a function from choices to a schedule, not {space!r}")
    if not isinstance(rules, list | tuple) or not all(map(callable, rules)):
        raise CallError(f"rules must be a list of functions of a schedule, a stage and choices, not {rules!r}")
    if spaces and rules:
        raise CallError("rules add to the automatic space, which space= replaces; give one or the other")
    if isinstance(model, str | os.PathLike):
        model = LearnedRanker.load(model)
    if not isinstance(model, LearnedRanker | None) and not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise CallError(f"a cost model needs the methods fit and predict, and {model!r} lacks them")
    return Search(int(seed) % 2**31, spaces, rules, model)


def _define(tensors: Computation, constants: Any, inputs: Any) -> tuple[Definition, Samples, bool]:
    """The computation at fixed sizes, the samples of its inputs, and whether the samples fixed those sizes."""
    if isinstance(tensors, Model):
        refuse_constants(constants)
        if isinstance(inputs, Mapping) and (given := tensors.overridden(inputs)):
            return *_define(tensors.with_inputs(*(entry.name for entry in given)), None, inputs)[:2], True
        if inputs is None or tensors.is_concrete:
            definition = Definition.of_graph(tensors.specialize())
            return definition, _in_order(inputs, definition.input_names), False
        feeds = dict(zip(tensors.input_names, _complete(inputs, tensors.input_names), strict=True))
        graph = tensors.bind(feeds)
        return Definition.of_graph(graph), [feeds[name] for name in graph.inputs], True
    signature = Signature(tensors)
    fixed = checked_constants(constants, signature.dag)
    if not signature.is_symbolic:
        definition = Definition.of_dag(signature.dag, fixed)
        return definition, _in_order(inputs, definition.input_names), False
    symbolic = Symbolic(signature, fixed)
    samples = _complete(inputs, symbolic.input_names)
    return symbolic.at(symbolic.sizes(samples))[0], symbolic.arrays(samples), True


def _in_order(inputs: Any, names: Sequence[str]) -> list[Any] | None:
    """One entry for each input, which is None where a random array is to be made."""
    if isinstance(inputs, Mapping):
        if unknown := [name for name in inputs if name not in names]:
            raise CallError(f"inputs= names {unknown[0]!r}, but the inputs are {list(names)}")
        return [inputs.get(name) for name in names]
    if inputs is not None and not (isinstance(inputs, list | tuple) and len(inputs) == len(names)):
        raise CallError(f"inputs= takes a dict, or a list with an entry for each of {list(names)}")
    return None if inputs is None else list(inputs)


def _complete(inputs: Any, names: Sequence[str]) -> list[Any]:
    samples = _in_order(inputs, names)
    if samples is None or any(sample is None for sample in samples):
        raise CallError(f"tuning needs fixed sizes; pass inputs= with a sample for each of {list(names)}")
    return samples


def _runs_cold(definition: Definition, program: Program, target: Target) -> bool:
    """Whether the other tasks' weights push a task's own out of the caches. The last level is shared with others."""
    return bool(program.cuts) and sum(array.nbytes for array in definition.constants.values()) > target.l3_bytes // 4


def _warn_if_laid_out(definition: Definition, target: Target, records: Database) -> None:
    program = Chooser(target, records, current_preference()).program(definition.dag, definition.constants)
    if program.layouts and any(best_record(part.task(target), records) for part in program.tunable):
        warnings.warn(
            "this program was tuned under other layouts, and a space is for the stages as they are defined; "
            "build it with layouts='defined' to use what the space finds",
            stacklevel=4,
        )


def _find(program: Program, wanted: object) -> Part:
    parts = program.tunable
    named = [part for part in parts if part.name == wanted] or [part for part in parts if wanted in list(part.nodes)]
    numbered = [part for number, part in enumerate(parts, 1) if str(number) == str(wanted)]
    if not (found := named or numbered):
        listed = ", ".join(f"{number} {part.name!r}" for number, part in enumerate(parts[:TASKS_LISTED], 1))
        more = f" and {len(parts) - TASKS_LISTED} more" if len(parts) > TASKS_LISTED else ""
        raise CallError(f"there is no task {wanted!r}; the tasks are {listed}{more}")
    return found[0]


def _alone(definition: Definition, program: Program, part: Part) -> tuple[Definition, Program]:
    """A task as a computation of its own, with the constants of its first call."""
    tensors = program.arguments_of(part)
    values = {part.dag.arguments[position]: definition.value_of(tensors[position]) for position in part.constants}
    alone = Program(part.dag, part.constants, ())
    [whole] = alone.parts
    whole.name, whole.nodes = part.name, part.nodes
    return Definition.of_dag(part.dag, values), alone
