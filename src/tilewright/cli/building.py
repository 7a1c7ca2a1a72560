"""`tilewright show` and `tilewright export`. They use the records, and measure nothing."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from typer import Argument, Option

import tilewright as tw
from tilewright.api.builder import Wanted
from tilewright.cli.options import (
    Arguments,
    Db,
    LayoutNames,
    Precision,
    Shapes,
    State,
    TargetName,
    Threads,
    WorkloadName,
)
from tilewright.cli.workload import load_workload
from tilewright.display import printable
from tilewright.errors import CallError
from tilewright.files import Role, check_output, protect
from tilewright.report.names import other_nodes, shape_text
from tilewright.target import resolve_target

Listing = Literal["dag", "tasks", "schedule", "loops", "llvm", "asm", "cuda", "opencl"]
Which = Annotated[
    Literal["best", "default", "naive"],
    Option(help="best is the best record, or the default schedule where there is none."),
]
_SCHEDULES: dict[str, Wanted] = {"best": None, "default": "default", "naive": "naive"}  # As `tw.build` names them.


def show(
    workload: WorkloadName,
    what: Annotated[Listing, Argument(metavar="[WHAT]", help=f"One of {', '.join(get_args(Listing))}.")] = "schedule",
    args: Arguments = "",
    shape: Shapes = None,
    schedule: Which = "best",
    db: Db = None,
    target: TargetName = None,
    threads: Threads = None,
    precision: Precision = "float32",
    layouts: LayoutNames = "auto",
) -> None:
    """Print a definition, its tasks, its schedule, its loops or its code."""
    _, definition = load_workload(workload, args, shape)
    options: dict[str, Any] = {
        "db": db,
        "target": target,
        "threads": threads,
        "precision": precision,
        "layouts": layouts,
    }
    if what == "dag":
        print(tw.Dag(definition.tensors if isinstance(definition, tw.Model) else definition))
    elif what == "tasks":
        _print_tasks(tw.partition(definition, layouts=layouts, target=resolve_target(target, threads, precision)))
    elif what == "loops":
        print(tw.lower(definition, _SCHEDULES[schedule], **options))
    else:
        print(_kernel(definition, schedule, **options).source(what))


def _print_tasks(plan: tw.ProgramSchedule) -> None:
    """Those that run at each call, under the numbers that --task takes."""
    for number, part in enumerate(plan.program.tunable, 1):
        inputs, outputs = (", ".join(map(shape_text, tensors)) for tensors in (part.dag.inputs, part.dag.outputs))
        print(f"task {number} {part.name!r}, {part.count}x: {inputs} -> {outputs}")
        if others := other_nodes(part.name, part.nodes):
            print(f"  with {printable(others)}")


def export(
    workload: Annotated[str, Argument(metavar="WORKLOAD", help="model.onnx, file.py:function or a saved kernel.twk.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="NAME.twk for tw.load; or NAME.h, NAME.o or NAME.so for C.")
    ],
    args: Arguments = "",
    shape: Shapes = None,
    state: State = None,
    schedule: Which = "best",
    db: Db = None,
    target: TargetName = None,
    threads: Threads = None,
    precision: Precision = "float32",
    layouts: LayoutNames = "auto",
) -> None:
    """Write the kernel as a .twk file, or as a C header with an object file and a shared library."""
    if output.suffix not in (".twk", ".h", ".o", ".so"):
        raise CallError(f"cannot tell what to export as {output}: its name must end in .twk, .h, .o or .so")
    if db:
        protect(db.expanduser(), Role.DATABASE)
    if workload.endswith(".twk"):
        kernel = tw.load(workload)
    else:
        _, definition = load_workload(workload, args, shape, state)
        kernel = _kernel(
            definition, schedule, db=db, target=target, threads=threads, precision=precision, layouts=layouts
        )
    if output.suffix == ".twk":
        check_output(output)
        kernel.save(output)
        print(f"Wrote {output}")
        return
    prefix = output.stem.removeprefix("lib") if output.suffix == ".so" else output.stem
    files = tw.export_c(kernel, output.parent, prefix)
    print("Wrote", ", ".join(str(file) for file in (files.header, files.object, files.library) if file))
    if output.suffix == ".so" and not files.library:
        raise tw.TargetError("a shared library needs `cc` on PATH, and a target of this machine's architecture")


def _kernel(definition: Any, schedule: str, **options: Any) -> tw.Kernel:
    kernel = tw.build(definition, _SCHEDULES[schedule], **options)
    if not isinstance(kernel, tw.Kernel):
        if isinstance(definition, tw.Model):
            definition.specialize()  # names the shapes or the values that it needs
        raise CallError("this code needs fixed sizes, and the tensors have open ones; pass numbers with --args")
    return kernel
