"""The two private functions of TVM's that its tutorial on custom rules calls."""

from typing import Any

from tilewright.legacy.auto_scheduler.loop_state import StateObject
from tilewright.legacy.containers import box
from tilewright.te import ComputeOp


class _Map(dict[Any, Any]):
    def items(self) -> Any:
        return list(super().items())


def readers_of(state: StateObject, number: int) -> list[int]:
    """The stages that read one, seen through those that are inlined."""
    assert state.dag
    stages = state.dag.replay(state).stages
    sources, readers = {stages[number].origin_op}, []
    for position, stage in enumerate(stages):
        if any(tensor.op in sources for tensor in stage.inputs):
            if stage.inlined:
                sources.add(stage.origin_op)
            else:
                readers.append(position)
    return readers


def SearchPolicyUtilsGetConsumers(task: Any, state: StateObject, stage_id: int) -> _Map:
    readers = readers_of(StateObject(state.transform_steps, task.compute_dag), int(stage_id))
    return _Map((box(reader), box(reader)) for reader in readers)


def SearchPolicyUtilsIsElementwiseMatch(task: Any, state: StateObject, stage_id: int, target_stage_id: int) -> bool:
    """Whether a chain of sole readers, each reading the element at its own index, leads from one stage to the other."""
    stages = task.compute_dag.replay(state).stages
    stage, goal = stages[int(stage_id)], stages[int(target_stage_id)]
    while stage is not goal:
        readers = [other for other in stages if stage.tensor in other.inputs]
        op = readers[0].op if len(readers) == 1 else None
        if not isinstance(op, ComputeOp) or op.output().shape != stage.tensor.shape:
            return False
        reads = [load for load in op.loads if readers[0].redirects.get(load.value, load.value) is stage.tensor]
        if not all(at is axis.var for load in reads for at, axis in zip(load.args, op.axis, strict=True)):
            return False
        stage = readers[0]
    return True
