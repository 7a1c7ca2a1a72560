"""From the result of a tuning run to its report."""

from tilewright.api.results import TaskResult, TuneResult
from tilewright.records import versions
from tilewright.report.data import Report, TaskRow, Times
from tilewright.report.names import shape_text


def make_report(result: TuneResult, name: str, naive: bool = True) -> Report:
    """Gather the figures of what `tw.tune` returned, under the title `name`, for `print_report` or `write_report`.

    This takes time: it measures the naive code, unless `naive` is false, and a CPU's ceilings for the roofline.
    """
    return Report(
        name=name,
        target=str(result.target),
        versions=dict(zip(("Tilewright", "LLVM"), versions(), strict=True)),
        trials=result.trials,
        seconds=result.seconds,
        times=_times(result, naive),
        tasks=tuple(_row(task, naive) for task in result.tasks),
        history=tuple((when, time) for when, time in result.history),
        ceilings=result.ceilings,
        rejected=result.rejected,
    )


def _times(result: TuneResult | TaskResult, naive: bool) -> Times:
    return Times(result.naive if naive else None, result.default, result.best)


def _row(result: TaskResult, naive: bool) -> TaskRow:
    dag = result.task.dag
    return TaskRow(
        name=result.name,
        nodes=tuple(result.nodes),
        count=result.count,
        inputs=tuple(map(shape_text, dag.inputs)),
        outputs=tuple(map(shape_text, dag.outputs)),
        flops=dag.flops,
        bytes=sum(tensor.size * tensor.dtype.bytes for tensor in dag.arguments),
        trials=result.trials,
        times=_times(result, naive),
        schedule=result.schedule.to_python(),
    )
