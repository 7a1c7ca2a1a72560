"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

WorkloadName = Annotated[
    str, Argument(metavar="WORKLOAD", help="model.onnx, or file.py:function, which returns a list of tensors.")
]
Arguments = Annotated[str, Option("--args", metavar="A,B,...", help="The function's arguments, such as 512,384,256.")]
Shapes = Annotated[
    list[str] | None, Option("--shape", metavar="NAME=1x128", help="The shape of a model's input. May be repeated.")
]
Sizes = Annotated[
    list[str] | None,
    Option("--size", metavar="NAME=16,128", help="Typical values of an open size, never limits. May be repeated."),
]
State = Annotated[
    list[str] | None,
    Option(
        "--state",
        metavar="OUTPUT=INPUT",
        help="An output that is the next call's input, or \"auto\" for a decoder's cache. May be repeated.",
    ),
]
Db = Annotated[
    Path | None,
    Option("--db", metavar="FILE", help="The records. By default $TILEWRIGHT_DB, else a file in your data folder."),
]
TargetName = Annotated[
    str | None, Option("--target", metavar="T", help='Such as "llvm -mcpu=znver3" or "cuda". By default this CPU.')
]
Cluster = Annotated[
    str | None,
    Option("--cluster", metavar="ADDRESS", help="Measure on the workers of a Dask scheduler, such as tls://head:8786."),
]
Threads = Annotated[int | None, Option("--threads", min=1, metavar="N", help="By default every core available.")]
Precision = Annotated[
    Literal["float32", "bfloat16", "tf32"],
    Option("--precision", help="The last two let products round their operands."),
]
LayoutNames = Annotated[
    Literal["auto", "defined", "channels_first", "channels_last"],
    Option("--layouts", help="How tensors between layers are stored. auto goes by the estimated time."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output, and nothing else.")]
