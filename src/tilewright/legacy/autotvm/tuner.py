"""AutoTVM's tuners. Grid and random search only list indices; the guided ones are the native search."""

import logging
import math
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tilewright.adapter import Choices, Outcome, Trials
from tilewright.legacy.autotvm import callback
from tilewright.legacy.autotvm.measure import MeasureInput, MeasureResult, Record, scheduled
from tilewright.legacy.autotvm.space import ConfigEntity, InstantiationError
from tilewright.legacy.autotvm.templates import Task
from tilewright.legacy.logs import LapTimer, MeasureErrorNo, error_number, mean_cost
from tilewright.te import Schedule

BATCH = 8
_HISTORY = 4  # The best earlier configs, which a guided search tries first.
_TRIAL_LINE = "No: %d\t%sFLOPS: %.2f/%.2f\tresult: %s\t%s"

logger = logging.getLogger("autotvm")


class Tuner:
    """A tuner of the user's own defines `has_next`, `next_batch` and `update`."""

    def __init__(self, task: Task, **kwargs: Any) -> None:
        self.task, self.space = task, task.config_space
        self.reset()

    def reset(self) -> None:
        self.best_config: ConfigEntity | None = None
        self.best_measure_pair: Record | None = None
        self.best_flops, self.best_iter, self._best_cost = 0.0, 0, math.inf

    def has_next(self) -> bool:
        raise NotImplementedError

    def next_batch(self, batch_size: int) -> Sequence[ConfigEntity]:
        raise NotImplementedError

    def update(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        """Hears of each batch."""

    def load_history(self, data_set: Iterable[Record], min_seed_records: int = 500) -> None:
        """Only the guided tuners use earlier records."""

    def _trials(self) -> Trials:
        return Trials(self.task.target.to_native())

    def _round(self, trials: Trials, count: int, progress: float) -> list[Record]:
        refused, accepted, schedules = [], [], []
        for config in self.next_batch(count):
            try:
                schedules.append(scheduled(self.task, config))
                accepted.append(config)
            except Exception as error:  # Templates turn configs down with assertions too.
                refused.append(self._record(config, error, MeasureErrorNo.INSTANTIATION_ERROR))
        return [*refused, *map(self._record_of, accepted, trials.measure(schedules))]

    def _record_of(self, config: ConfigEntity, outcome: Outcome) -> Record:
        return self._record(config, outcome.seconds if outcome.status == "ok" else outcome.error, error_number(outcome))

    def _record(self, config: ConfigEntity, cost: object, error_no: int) -> Record:
        result = MeasureResult((cost,), error_no, self._timer.lap(), time.time())
        return MeasureInput(self.task.target, self.task, config), result

    def tune(
        self,
        n_trial: int,
        measure_option: Any,
        early_stopping: int | None = None,
        callbacks: Iterable[callback.Callback] = (),
        si_prefix: str = "G",
    ) -> None:
        done = improved_at = 0
        patience = early_stopping if early_stopping and early_stopping > 0 else math.inf
        with self._trials() as trials:
            self._timer = LapTimer()
            while done < n_trial and done - improved_at < patience and self.has_next():
                if not (records := self._round(trials, min(BATCH, n_trial - done), done / n_trial)):
                    break
                for inp, result in records:
                    done += 1
                    flops = callback.flops_of(inp, result)
                    if (cost := mean_cost(result)) < self._best_cost:
                        self.best_config, self.best_measure_pair, self._best_cost = inp.config, (inp, result), cost
                        self.best_flops, self.best_iter, improved_at = flops, done - 1, done
                    speeds = (callback.scaled(each, si_prefix) for each in (flops, self.best_flops))
                    logger.debug(_TRIAL_LINE, done, si_prefix, *speeds, result, inp.config)
                inputs, results = map(list, zip(*records, strict=True))
                self.update(inputs, results)
                for each in callbacks:
                    each(self, inputs, results)


class GridSearchTuner(Tuner):
    def __init__(self, task: Task, range_idx: Sequence[int] | None = None) -> None:
        super().__init__(task)
        first, last = range_idx or (0, self.space.range_length - 1)
        self._range = range(max(first, 0), min(last + 1, self.space.range_length))
        self._visited: set[int] = set()
        self._waiting: int | None = None
        self._order = filter(self.space.is_index_valid, self._indices())

    def _indices(self) -> Iterator[int]:
        return iter(self._range)

    def has_next(self) -> bool:
        if self._waiting is None or self._waiting in self._visited:
            self._waiting = next((index for index in self._order if index not in self._visited), None)
        return self._waiting is not None

    def next_batch(self, batch_size: int) -> list[ConfigEntity]:
        batch: list[ConfigEntity] = []
        while len(batch) < batch_size and self.has_next() and self._waiting is not None:
            self._visited.add(self._waiting)
            batch.append(self.space.get(self._waiting))
        return batch


class RandomTuner(GridSearchTuner):
    def _indices(self) -> Iterator[int]:
        """A shuffle that stores only what it has moved, since a space may have billions of points."""
        moved: dict[int, int] = {}
        for end in range(self._range.stop - 1, self._range.start - 1, -1):
            position = random.randint(self._range.start, end)
            yield moved.get(position, position)
            moved[position] = moved.pop(end, end)


class XGBTuner(RandomTuner):
    """The native search over the template's knobs. The arguments that set up TVM's own models are ignored."""

    def __init__(self, task: Task, *_: Any, **__: Any) -> None:
        super().__init__(task)
        self._history: list[dict[str, int]] = []

    def load_history(self, data_set: Iterable[Record], min_seed_records: int = 500) -> None:
        own = [(inp, result) for inp, result in data_set if inp.task.name == self.task.name and not result.error_no]
        own.sort(key=lambda record: (record[0].task.args != self.task.args, mean_cost(record[1])))
        self._history = [self._positions(inp.config) for inp, _ in own[:_HISTORY]]

    def _positions(self, config: ConfigEntity) -> dict[str, int]:
        knobs = [(name, knob.entities) for name, knob in self.space.space_map.items() if name in config]
        return {name: entities.index(config[name]) for name, entities in knobs if config[name] in entities}

    def _space(self, choices: Choices) -> Schedule:
        knobs = self.space.space_map.items()
        index = self.space.index_at({name: choices.pick(name, range(len(knob))) for name, knob in knobs})
        if not self.space.is_index_valid(index):
            raise InstantiationError("multi_filter refuses this config")
        try:
            return scheduled(self.task, self.space.get(index))
        except Exception as error:  # Templates turn configs down with assertions too.
            raise InstantiationError(str(error)) from error

    def _trials(self) -> Trials:
        return Trials(self.task.target.to_native(), self._space, random.getrandbits(31), self._history)

    def _round(self, trials: Trials, count: int, progress: float) -> list[Record]:
        if not trials.has_baseline:
            return super()._round(trials, 1, progress)
        records: list[Record] = []
        while not records and not trials.is_exhausted:
            for outcome in trials.search(count, progress):
                if (index := self.space.index_at(outcome.candidates[0].choices)) not in self._visited:
                    self._visited.add(index)
                    records.append(self._record_of(self.space.get(index), outcome))
        # What the search leaves out is illegal or repeats a schedule, but TVM's tuners stop only at the space's end.
        return records or super()._round(trials, count, progress)


GATuner = DropletTuner = XGBTuner
