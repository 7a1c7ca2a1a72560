"""Three views of a schedule, as Graphviz text."""

from collections.abc import Callable, Iterator

from tilewright.adapter import FuseRelation, format_op, write_file
from tilewright.errors import StorageError
from tilewright.te import ComputeOp, Schedule

_LONGEST_FORMULA = 200


def _node(name: str, *lines: str, shape: str = "box") -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ") for line in lines)
    label = "\\n".join(escaped)
    return f'{name} [shape={shape}, label="{label}"]'


def _dataflow(schedule: Schedule) -> Iterator[str]:
    for stage in schedule.stages:
        lines = [stage.name, f"{stage.tensor.dtype}{list(stage.tensor.shape)} in {stage.scope}"]
        if isinstance(stage.op, ComputeOp):
            lines.append(format_op(stage.op, lambda tensor: schedule[tensor].name)[:_LONGEST_FORMULA])
        yield _node(f"stage_{stage.number}", *lines)
        yield from (f"stage_{schedule[tensor].number} -> stage_{stage.number}" for tensor in stage.inputs)


def _tree(schedule: Schedule) -> Iterator[str]:
    yield _node("root", "ROOT", shape="oval")
    for stage in schedule.stages:
        loops = [f"{stage.marks.get(x, 'for')} {x.name} < {x.extent}" for x in stage.leaf_iter_vars]
        yield _node(f"stage_{stage.number}", stage.name, *(["inlined"] if stage.inlined else loops))
        if stage.attachment:
            host, loop = stage.attachment
            yield _node(f"at_{stage.number}", loop.name, shape="oval")
            yield f"stage_{host.number} -> at_{stage.number} -> stage_{stage.number}"
        else:
            yield f"root -> stage_{stage.number}"


def _relations(schedule: Schedule) -> Iterator[str]:
    for stage in schedule.stages:
        names = {loop: f"loop_{stage.number}_{n}" for n, loop in enumerate(stage.all_iter_vars)}
        yield from (_node(name, stage.name, f"{loop.name} < {loop.extent}") for loop, name in names.items())
        for n, relation in enumerate(stage.relations):
            if isinstance(relation, FuseRelation):
                verb, before, after = "fuse", relation.parts, [relation.fused]
            else:
                verb, before, after = "split", (relation.parent,), [relation.outer, relation.inner]
            yield _node(step := f"{verb}_{stage.number}_{n}", verb, shape="oval")
            yield from (f"{names[loop]} -> {step}" for loop in before)
            yield from (f"{step} -> {names[loop]}" for loop in after)


def _view(title: str, statements: Callable[[Schedule], Iterator[str]]) -> Callable[..., str | None]:
    def view(
        sch: Schedule, show_svg: bool = False, dot_file_path: str = "", output_dot_string: bool = False
    ) -> str | None:
        text = f'digraph "{title}" {{\n' + "".join(f"  {line}\n" for line in statements(sch)) + "}\n"
        if dot_file_path:
            try:
                write_file(dot_file_path, text)
            except StorageError as error:  # TVM prints this too, and goes on.
                print(f"Cannot open file: {error}")
        if show_svg:
            print("show_svg draws nothing; render the text with `dot -Tsvg` or graphviz.Source")
        return text if output_dot_string else None

    return view


viz_dataflow_graph = _view("Dataflow Graph", _dataflow)
viz_schedule_tree = _view("Schedule Tree", _tree)
viz_itervar_relationship_graph = _view("IterVar Relationship Graph", _relations)
