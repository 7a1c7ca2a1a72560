"""From the result of a tuning run to its report."""

import math
from dataclasses import replace

from tilewright.api.results import SizeResult, TaskResult, TuneResult
from tilewright.ir.sizes import values_at
from tilewright.measure.ceilings import arithmetic_of
from tilewright.program.probes import presumed_values
from tilewright.records import versions
from tilewright.report.data import Report, SizeRow, TaskRow, Times
from tilewright.report.names import shape_text


def make_report(result: TuneResult, name: str, naive: bool = True) -> Report:
    """Gather the figures of what `tw.tune` returned, under the title `name`, for `print_report` or `write_report`.

    This takes time: it measures the naive code, unless `naive` is false, and a CPU's ceilings for the roofline.
    """
    ceilings, used = result.ceilings, {arithmetic_of(task.schedule.steps) for task in result.tasks}
    return Report(
        name=name,
        target=str(result.target),
        versions=dict(zip(("Tilewright", "LLVM"), versions(), strict=True)),
        trials=result.trials,
        seconds=result.seconds,
        times=_times(result, naive),
        tasks=tuple(_row(task, naive) for task in result.tasks),
        history=tuple((when, time) for when, time in result.history),
        ceilings=ceilings and replace(ceilings, narrow={x: n for x, n in ceilings.narrow.items() if x in used}),
        rejected=result.rejected,
        error=result.error,
        sizes=tuple(SizeRow(dict(each.sizes), _times(each, naive)) for each in result.sizes),
    )


def _times(result: TuneResult | SizeResult | TaskResult, naive: bool) -> Times:
    return Times(result.naive if naive else None, result.default, result.best)


def _row(result: TaskResult, naive: bool) -> TaskRow:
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
    )
