"""From the result of a tuning run to its report."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace

from tilewright.api.results import SizeResult, TaskResult, TuneResult
from tilewright.ir.sizes import values_at
from tilewright.measure.ceilings import arithmetic_of
from tilewright.program.probes import presumed_values
from tilewright.records import versions
from tilewright.report.data import Report, SizeRow, TaskRow, Times
from tilewright.report.modules import computation_of, modules_in, task_module
from tilewright.report.names import shape_text
from tilewright.report.peer import measure_peer


def make_report(
    result: TuneResult, name: str, naive: bool = True, onnx: str | os.PathLike[str] | None = None, peer: bool = True
) -> Report:
    """Gather the figures of what `tw.tune` returned, under the title `name`, for `print_report` or `write_report`.

    This takes time: it measures the naive code, unless `naive` is false, and a CPU's ceilings for the roofline.
    Given the model's `onnx` file, it names tasks by the modules there. If ONNX Runtime is installed, it also times that
    on the file and compares the outputs, unless `peer` is false.
    """
    modules = modules_in(onnx) if onnx else {}
    ceilings, used = result.ceilings, {arithmetic_of(task.schedule.steps) for task in result.tasks}
    return Report(
        name=name,
        target=str(result.target),
        versions=dict(zip(("Tilewright", "LLVM"), versions(), strict=True)),
        trials=result.trials,
        seconds=result.seconds,
        times=_times(result, naive),
        tasks=tuple(_row(task, naive, modules) for task in result.tasks),
        history=tuple((when, time) for when, time in result.history),
        ceilings=ceilings and replace(ceilings, narrow={x: n for x, n in ceilings.narrow.items() if x in used}),
        rejected=result.rejected,
        error=result.error,
        peer=measure_peer(result, onnx) if onnx and peer and ceilings else None,
        sizes=tuple(SizeRow(dict(each.sizes), _times(each, naive)) for each in result.sizes),
    )


def _times(result: TuneResult | SizeResult | TaskResult, naive: bool) -> Times:
    return Times(result.naive if naive else None, result.default, result.best)


def _row(result: TaskResult, naive: bool, modules: Mapping[str, str]) -> TaskRow:
    dag = result.task.dag
    shapes = {tensor: values_at(tensor.shape, presumed_values(dag.sizes)) for tensor in dag.arguments}
    return TaskRow(
        name=result.name,
        nodes=tuple(result.nodes),
        count=result.count,
        inputs=tuple(shape_text(tensor, shapes[tensor]) for tensor in dag.inputs),
        outputs=tuple(shape_text(tensor, shapes[tensor]) for tensor in dag.outputs),
        flops=dag.flops,
        bytes=sum(math.prod(shape) * tensor.dtype.bytes for tensor, shape in shapes.items()),
        trials=result.trials,
        times=_times(result, naive),
        schedule=result.schedule.to_python(),
        sizes=tuple(map(dict, result.sizes)),
        arithmetic=arithmetic_of(result.schedule.steps),
        module=task_module(result.name, result.nodes, modules),
        computes=computation_of(dag),
        cold_bytes=result._cold_bytes,
        earlier_trials=result._earlier_trials,
    )
