"""A task's arrays inside a worker, on which its kernels are run, checked and timed."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.display import assignments
from tilewright.ir import Dag
from tilewright.ir import dtype as dt
from tilewright.ir.sizes import with_sizes
from tilewright.loading import load_artifact
from tilewright.machine.description import EXACT
from tilewright.measure.buffers import GuardedOutput, is_float, is_quantised
from tilewright.measure.check import (
    REFERENCE_SLACK,
    Probe,
    drift_probe,
    grids_of,
    make_probe,
    reference_mismatch,
    whole_numbers,
)
from tilewright.measure.cold import can_run_cold, cold_timer
from tilewright.measure.exactness import Known, analyse
from tilewright.measure.inputs import Conditions, split_constants
from tilewright.measure.timing import LONG_SECONDS, Sampler
from tilewright.runtime import Array, Artifact, Bound, aligned_copy

VARIANT_SLACK = 32.0  # for a definition that rounds where the task's does not, such as Winograd's
_SMALLER_SCALES = (2.0**-5, 2.0**-10, 2.0**-15)


class WrongOutputError(Exception):
    """A kernel computed something else than its definition says."""


class Form(NamedTuple):
    """How a kernel's arithmetic departs from the task's, beyond the order of its sums."""

    variant: Dag | None = None
    winograd: bool = False
    rounds: bool = False  # The operands of its products, to no fewer bits than bfloat16 has.


class Rig:
    """Kernels are timed on the `realistic` probe, and held to two sharper ones where the task has them.

    The `whole` one misses no term of a sum, and the `drifting` one shows a long sum that is not folded in blocks.
    Code for open sizes also faces a rig for each of the awkward ones.
    """

    def __init__(self, conditions: Conditions, baseline: Artifact, form: Form) -> None:
        self._conditions = conditions
        dag = self._fixed(conditions.task.dag)
        self.task = replace(conditions.task, dag=dag)
        self._outputs = [GuardedOutput(tensor.shape, tensor.dtype.numpy) for tensor in dag.outputs]
        self._baseline = baseline
        self.baseline_seconds = 0.0  # of a first run, with its page faults and any copying to a device

        self.realistic = self._probe(conditions.arrays())
        if _undefined(self.realistic) and len(conditions.given) < len(dag.inputs):
            self.realistic = min(self.realistic, self._probe(conditions.arrays(positive=True)), key=_undefined)
        for factor in _SMALLER_SCALES:
            if _saturated(self.realistic) > 1 / 2:
                self.realistic = min(self.realistic, self._probe(conditions.arrays(scale=factor)), key=_saturated)
        self._rounded = None
        if conditions.task.target.precision != EXACT or any(x.dtype.is_narrow_float for x in dag.inputs):
            arrays = self.realistic.arrays
            self._rounded = make_probe(dag, arrays, grids_of(arrays), self._run_baseline, dt.BFLOAT16.epsilon)
        whole = whole_numbers(dag, self.realistic.arrays)
        self._sharpest = whole[1] if whole else grids_of(self.realistic.arrays)
        self._baseline_slack = 1.0 if self._is_faithful(form) else VARIANT_SLACK
        self.whole = self._probe(*whole) if whole and self._baseline_slack == 1 else None
        self.drifting = None if form.winograd else drift_probe(dag, self.realistic.arrays, self._run_baseline)
        self._awkward = [Rig(Conditions(conditions.task, {}, sizes=at), baseline, form) for at in conditions.awkward]

    @property
    def nbytes(self) -> int:
        own = sum(probe.nbytes for probe in self._probes) + sum(each.array.nbytes for each in self._outputs)
        return own + sum(rig.nbytes for rig in self._awkward)

    @property
    def _probes(self) -> list[Probe]:
        return [probe for probe in (self.realistic, self.whole, self.drifting) if probe]

    def verify_baseline(self) -> None:
        for probe in self._probes:
            slack = 1.0 if probe is self.drifting else max(self._baseline_slack, REFERENCE_SLACK)
            if problem := reference_mismatch(self.task.dag, probe, slack):
                raise WrongOutputError(f"it disagrees with tw.reference: {problem}")
        for rig in self._awkward:
            with rig._naming_sizes():
                rig.verify_baseline()

    def load(self, artifact: Artifact, arrays: Sequence[Array] | None = None) -> Bound:
        """Bound to poisoned outputs, and by default to the realistic inputs."""
        inputs, constants = split_constants(self.task, self.realistic.arrays if arrays is None else arrays)
        for output in self._outputs:
            output.poison()
        return self._conditions.bound(load_artifact(artifact, constants), inputs, [x.array for x in self._outputs])

    def run(self, loaded: Bound) -> float:
        """The first run after `load`; returns its seconds."""
        start = time.perf_counter()
        loaded.run()
        seconds = time.perf_counter() - start
        for tensor, output in zip(self.task.dag.outputs, self._outputs, strict=True):
            if fault := output.fault():
                raise WrongOutputError(f"in {self.task.dag.name_of(tensor)!r}, {fault}")
        return seconds

    def check(self, probe: Probe, slack: float = 1.0) -> None:
        for tensor, output, expected in zip(self.task.dag.outputs, self._outputs, probe.expected, strict=True):
            if problem := expected.mismatch(output.array, slack):
                raise WrongOutputError(f"in {self.task.dag.name_of(tensor)!r}, {problem}")

    def usual_probe(self, form: Form) -> Probe:
        """The realistic one, with room for what the kernel rounds."""
        return self._rounded if form.rounds and self._rounded else self.realistic

    def has_more_checks(self, form: Form) -> bool:
        """Whether `verify` asks more than the realistic probe does."""
        return bool(self._awkward or self._sharp_probes(form))

    def verify(self, artifact: Artifact, form: Form) -> None:
        """What a kernel must also pass before it can be the best."""
        for probe in self._sharp_probes(form):
            self.run(self.load(artifact, probe.arrays))
            self.check(probe)
        for rig in self._awkward:
            with rig._naming_sizes():
                rig.run(rig.load(artifact))
                rig.check(rig.usual_probe(form), rig.slack(form))
                rig.verify(artifact, form)

    def slack(self, form: Form) -> float:
        """How much to widen the tolerance. Only a kernel that needs no widening is held to whole numbers."""
        return self._baseline_slack if self._is_faithful(form) else VARIANT_SLACK

    def sampler(self, artifact: Artifact, loaded: Bound, first_run: float) -> Sampler:
        estimate = first_run if first_run >= LONG_SECONDS else None
        if self._conditions.cold and can_run_cold(artifact):
            inputs, _ = split_constants(self.task, self.realistic.arrays)
            outputs = [each.array for each in self._outputs]
            return Sampler(cold_timer(artifact, inputs, outputs, self._conditions.values.values()), estimate)
        return Sampler(loaded.time_again, estimate)

    def _sharp_probes(self, form: Form) -> list[Probe]:
        is_exact = not form.rounds or analyse(self.task.dag, self._sharpest).largest_factor <= 2**dt.BFLOAT16.precision
        drifts = form.winograd or form.rounds
        probes = [self.whole if self.slack(form) == 1 and is_exact else None, None if drifts else self.drifting]
        return [probe for probe in probes if probe]

    def _fixed(self, dag: Dag) -> Dag:
        """The task's definition, or a variant of it, with numbers for its sizes."""
        return (
            with_sizes(dag, dict(zip(dag.sizes, self._conditions.values.values(), strict=True))) if dag.sizes else dag
        )

    @contextmanager
    def _naming_sizes(self) -> Iterator[None]:
        try:
            yield
        except WrongOutputError as error:
            at = assignments({size.name: value for size, value in self._conditions.values.items()})
            raise WrongOutputError(f"at {at}, {error}") from None

    def _is_faithful(self, form: Form) -> bool:
        if form.winograd or form.variant is None:
            return not form.winograd
        ours, theirs = analyse(self.task.dag, self._sharpest), analyse(self._fixed(form.variant), self._sharpest)
        return theirs.outputs == ours.outputs and theirs.rounded_terms <= ours.rounded_terms

    def _probe(self, arrays: Sequence[Array], grids: Sequence[Known] = ()) -> Probe:
        aligned = [aligned_copy(array) for array in arrays]
        return make_probe(self.task.dag, aligned, grids or grids_of(arrays), self._run_baseline)

    def _run_baseline(self, arrays: Sequence[Array]) -> list[Array]:
        self.baseline_seconds = self.run(self.load(self._baseline, arrays))
        return [output.array.copy() for output in self._outputs]


def _saturated(probe: Probe) -> float:
    """The part of the quantised outputs that lie at an end of their range, where any sum would put them."""
    codes = [each.values for each in probe.expected if is_quantised(each.values.dtype) and each.values.size]
    shares = (np.isin(values.astype(np.int32), dt.parse(values.dtype).limits).mean() for values in codes)
    return float(max(shares, default=0))


def _undefined(probe: Probe) -> int:
    """How many outputs are NaN or infinite, and so say little about a kernel."""
    floats = [each.values for each in probe.expected if is_float(each.values.dtype)]
    return sum(values.size - int(np.count_nonzero(np.isfinite(values))) for values in floats)
