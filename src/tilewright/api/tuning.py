"""`tw.tune`: its arguments, checked and turned into a run."""

import dataclasses
import numbers
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.api.builder import Builder, Path
from tilewright.api.building import Computation, define, kernel_of
from tilewright.api.compilation import carried_to
from tilewright.api.definition import Definition
from tilewright.api.results import TuneResult
from tilewright.api.rivals import Referee
from tilewright.api.run import Run
from tilewright.api.samples import sampled
from tilewright.api.status_line import StatusLine
from tilewright.api.typical_sizes import Listed
from tilewright.api.workload import Workload
from tilewright.cost.learned import LearnedRanker
from tilewright.cost.provenance import Provenance
from tilewright.devices import device_of
from tilewright.errors import CallError, needing_memory
from tilewright.graph.layout.stages import Wish, checked_wish
from tilewright.ir import Tensor
from tilewright.machine import Target
from tilewright.measure import Measurer
from tilewright.program import Part, Program
from tilewright.program.budget import Budget
from tilewright.program.choose import Chooser, no_preference
from tilewright.program.job import Search
from tilewright.program.recorded import best_records
from tilewright.records import Database
from tilewright.schedule import Schedule
from tilewright.search import Choices, CostModel, Rule, Space
from tilewright.target import resolve_target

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
    precision: str | None = None,
    constants: Mapping[Tensor, Any] | None = None,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    sizes: Listed | Sequence[Listed] | None = None,
    progress: bool | None = None,
    only: str | int | None = None,
    space: Space | Sequence[Space] | None = None,
    rules: Sequence[Rule] = (),
    cost_model: CostModel | Path | None = None,
    cluster: object = None,
    layouts: Wish = "auto",
) -> TuneResult:
    """Search for the fastest way to run a computation, by compiling, checking and timing many schedules.

    Every trial is stored as a record. `tw.build` then uses the winners, and a later run carries on from them.
    The run ends when its budget is spent or nothing is left to try. Ctrl-C ends it with the best so far. ::

        result = tw.tune([a, b, c], seconds=10)
        print(result.default, result.best)
        z = result.kernel(x, y)

    :param tensors: A list of tensors or a model, as for `tw.build`.
    :param seconds: How long the run may take, with its start and its final timings. With no `trials` either, it is 30.
    :param trials: How many schedules may be measured. 0 only times the default and the best record.
    :param db: The file of records. By default it is `$TILEWRIGHT_DB`, and else one in the user's data folder.
    :param seed: Seeds the search. Timings differ between runs, so its path can still differ.
    :param target: What to tune for, which must be able to run here or on `cluster`. By default it is the CPU.
    :param threads: How many threads the kernel uses on a CPU. Records are kept apart for each count.
    :param precision: As for `tw.build`. Records are kept apart for each, and the result has the `error` that it causes.
    :param constants: Arrays for the placeholders that never change, as for `tw.build`.
    :param inputs: Samples to time with, in order or by name. Those left out, or None, are random. Their shapes
        count as typical sizes.
    :param sizes: Typical values of the open sizes, by a dimension's name or a `te.var`, as in
        `{"batch": [1, 8], "length": [16, 128]}`. Their combinations are tuned for; a list of dicts gives just some.
        They are never limits. By default they are those of earlier runs, and else a guess.
    :param progress: Whether to show a line of progress on standard error. By default, in terminals and notebooks.
    :param only: One task to tune alone, by its name, the name of one of its nodes, or its number from 1.
        The result is then that task's, as a single kernel.
    :param space: A function `space(choices)` that returns a schedule, or a list of them, to search in place of the
        automatic space. The computation is then neither cut, unless `only` is given, nor laid out anew.
    :param rules: Functions `rule(schedule, stage, choices)`, tried on each stage before the built-in rules.
        A rule returns whether it has scheduled the stage.
    :param cost_model: What picks the candidates that are worth measuring, in place of the built-in model: the file
        that `tilewright dataset train` made, or an object with the methods `fit` and `predict`.
    :param cluster: A Dask scheduler's address, or a client. All timings are then taken on its workers, and the result
        is for their hardware.
    :param layouts: The order of the dimensions of the tensors between layers, as for `tw.build`.
    """
    budget = Budget(seconds, trials)
    search = _checked_search(seed, space, rules, cost_model)
    layouts = _checked_layouts(layouts, search)
    with Database(db) as records, Measurer.start(target, threads, cluster) as measurer:
        builder = Builder.checked(resolve_target(measurer.target, None, precision), None, db, layouts=layouts)
        _check_ranker(search, builder.target)
        defined = define(tensors, constants)
        given = sampled(defined, inputs, sizes, builder)
        task = given.definition.task(builder.target)
        search = dataclasses.replace(search, spaces=[_carried(each, given.definition) for each in search.spaces])

        chooser = Chooser(builder.target, records, builder.preference or no_preference)
        if search.spaces and only is None:
            program = Program(task.dag, task.constants, ())
        else:
            program = chooser.program(task.dag, task.constants, layouts)
        whole = Workload.of(given, program, builder.target, records)
        workload = whole if only is None else whole.only(_find_task(program, only))
        if search.spaces and program.cuts:
            _warn_if_laid_out(program, chooser)

        if trials == 0:  # It only times what is recorded.
            records.copy_if_read_only()
        records.create()
        if workload is whole and program.cuts and not program.dag.nesting:
            referee = Referee(chooser, whole.sizes, measurer.stopwatch, budget)
            if layouts == "auto" and referee.time_layouts(program):
                program = chooser.program(task.dag, task.constants, layouts)
            if referee.time_joins(program):
                program = chooser.program(task.dag, task.constants, layouts)
            workload = whole = dataclasses.replace(whole, program=program)
        with StatusLine(progress) as status:
            result = Run(workload, budget, measurer, status).tune(search, records)

    # The whole's kernel is to take whatever `tw.build`'s would.
    if workload is whole and given.is_one_case:
        return dataclasses.replace(result, kernel=kernel_of(defined, builder))
    if workload is whole:
        kernel_of(defined, builder, result.kernel)
    return result


def _checked_search(seed: Any, space: Any, rules: Any, model: Any) -> Search:
    spaces = () if space is None else space
    spaces = tuple(spaces) if isinstance(spaces, list | tuple) else (space,)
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


def _carried(space: Space, definition: Definition) -> Space:
    """A space is written for the user's own tensors, of which a definition with open sizes has copies."""

    def on_copies(choices: Choices) -> Schedule:
        schedule = space(choices)
        is_plain = isinstance(schedule, Schedule) and schedule.arguments is None
        return carried_to(definition, schedule) if is_plain else schedule

    return on_copies if definition.copies else space


def _checked_layouts(layouts: Wish, search: Search) -> Wish:
    if checked_wish(layouts) not in ("auto", "defined") and search.spaces:
        raise CallError("a space is written for the stages as they are defined, so it cannot go with layouts=")
    return "defined" if search.spaces else layouts


def _check_ranker(search: Search, target: Target) -> None:
    if isinstance(search.model, LearnedRanker):
        if not device_of(target).describes_nests:
            raise CallError(f"a trained ranker orders schedules for CPUs, and the target is {target}")
        search.model.provenance.warn(Provenance.here(target), "the cost model")


def _warn_if_laid_out(as_defined: Program, chooser: Chooser) -> None:
    built = chooser.program(as_defined.source, as_defined.constants)
    if built.layouts and best_records(built, chooser.target, chooser.db):
        warnings.warn(
            "this program was tuned under other layouts, and a space is for the stages as they are defined; "
            "build it with layouts='defined' to use what the space finds",
            stacklevel=4,
        )


def _find_task(program: Program, wanted: object) -> Part:
    numbered = list(enumerate(program.tunable, 1))
    found = [part for _, part in numbered if part.name == wanted]
    found += [part for _, part in numbered if wanted in list(part.nodes)]
    found += [part for number, part in numbered if str(number) == str(wanted)]
    if not found:
        listed = ", ".join(f"{number} {part.name!r}" for number, part in numbered[:TASKS_LISTED])
        more = f" and {len(numbered) - TASKS_LISTED} more" if len(numbered) > TASKS_LISTED else ""
        raise CallError(f"there is no task {wanted!r}; the tasks are {listed}{more}")
    return found[0]
