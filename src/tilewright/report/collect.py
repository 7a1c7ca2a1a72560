"""From the result of a tuning run to its report."""

from tilewright.api.results import TaskResult, TuneResult
from tilewright.ir import Tensor
from tilewright.ir import dtype as dt
from tilewright.records import versions
from tilewright.report.data import Report, Row, Times


def make_report(result: TuneResult, name: str, naive: bool = True) -> Report:
    """This times the naive code, unless told not to, and a CPU's ceilings for the roofline."""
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
    )


def _times(result: TuneResult | TaskResult, naive: bool) -> Times:
    return Times(result.naive if naive else None, result.default, result.best)


def _row(result: TaskResult, naive: bool) -> Row:
    dag = result.task.dag
    return Row(
        name=result.name,
        nodes=tuple(result.nodes),
        count=result.count,
        inputs=tuple(map(_shape, dag.inputs)),
        outputs=tuple(map(_shape, dag.outputs)),
        flops=dag.flops,
        bytes=sum(tensor.size * dt.size(tensor.dtype) for tensor in dag.arguments),
        trials=result.trials,
        times=_times(result, naive),
        schedule=result.schedule.to_python(),
    )


def _shape(tensor: Tensor) -> str:
    sizes = "x".join(map(str, tensor.shape)) or "scalar"
    return sizes if tensor.dtype == "float32" else f"{sizes} {tensor.dtype}"
