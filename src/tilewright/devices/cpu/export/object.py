"""One object file with the kernel, its constants, the thread pool and the functions that C calls."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from tilewright.devices.cpu.code.arena import aligned
from tilewright.devices.cpu.export.sizes import shapes_source
from tilewright.devices.cpu.machine.llvm import PERMIT, emit, optimize, parsed_module
from tilewright.devices.cpu.runtime.native import frame_source, llvm_source, pool_source
from tilewright.errors import CallError, StorageError
from tilewright.runtime import Array, Kernel, frame
from tilewright.runtime.arithmetic import LIMIT
from tilewright.runtime.c_interface import NO_MEMORY, array_positions
from tilewright.runtime.extents import Extents

# Code reaches its data by 32-bit offsets.
MAX_CONSTANT_BYTES = 2_000_000_000
_SC_NPROCESSORS_ONLN = 58  # on macOS and FreeBSD
# Weights as IR text would take several times their size in memory. So LLVM emits a blank of the right size that
# starts with this mark, and the weights take its place as the file is written.
_MARK = hashlib.sha512(b"the constants of a Tilewright kernel").digest()
_FIND_WORKSPACE_BYTES = """
  %shapes = alloca i64, i64 {fields}
  %refusal = call i32 @{prefix}_shapes_at(ptr %p{sizes}, ptr %shapes) noinline
  %is.refused = icmp ne i32 %refusal, 0
  br i1 %is.refused, label %refuse, label %accept
refuse:
  ret i32 %refusal
accept:
  %workspace.bytes = load i64, ptr %shapes
"""


def object_pieces(kernel: Kernel, prefix: str) -> list[memoryview]:
    """The object file, in pieces that share the kernel's memory for the constants."""
    if found := [each.name for each in kernel.parameters if kernel.artifact.finds_shape_of(each)]:
        raise CallError(f"C passes its own arrays, and only a call can tell the shape of {found[0]!r}; use save")
    offsets, size = _lay_out(kernel, sorted(kernel.stored), start=len(_MARK))
    if size > MAX_CONSTANT_BYTES:
        raise StorageError(f"an object file holds up to {MAX_CONSTANT_BYTES} bytes of constants, not {size}; use save")
    public = {f"{prefix}_{verb}" for verb in ("create", "run", "bad_index", "destroy", "shapes_at")}
    pool = pool_source(kernel.target)
    if clashes := [name for name in sorted(public) if f"@{name}(" in pool]:
        raise CallError(f"the prefix {prefix!r} would redefine {clashes[0]}; choose another")
    runtime = pool + frame_source() + _interface(kernel, prefix, offsets, size)
    with parsed_module(runtime, kernel.target, linked_with=kernel.source("llvm")) as module:
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name not in public:
                symbol.linkage = "internal"
        optimize(module, kernel.target)
        code = emit(module, kernel.target)
    return _filled_in(code, {offsets[position]: array for position, array in sorted(kernel.stored.items())})


def _filled_in(code: bytes, arrays: Mapping[int, Array]) -> list[memoryview]:
    whole = memoryview(code)
    if not arrays:  # LLVM has dropped the unused blank
        return [whole]
    start = code.index(_MARK)
    pieces, done = [], 0
    for offset, array in arrays.items():
        pieces += [whole[done : start + offset], array.reshape(-1).view(np.uint8).data]
        done = start + offset + array.nbytes
    return [*pieces, whole[done:]]


def _lay_out(kernel: Kernel, positions: Sequence[int], start: int) -> tuple[dict[int, int], int]:
    """An aligned offset for each of these parameters, and the aligned end."""
    sizes = [aligned(kernel.parameters[position].nbytes) for position in positions]
    *offsets, end = accumulate(sizes, initial=aligned(start))
    return dict(zip(positions, offsets, strict=True)), end


def _interface(kernel: Kernel, prefix: str, constant_offsets: Mapping[int, int], constant_bytes: int) -> str:
    """interface.ll, filled in. A context is its head, its status, and the buffers still to prepare."""
    artifact = kernel.artifact
    unprepared = [position for position in artifact.positions("prepared") if position not in kernel.stored]
    status_offset = aligned(8 * (4 + len(kernel.parameters)))  # It stays zero in a kernel that checks nothing.
    status_bytes = max([16, *(kernel.parameters[position].nbytes for position in artifact.positions("status"))])
    prepared_offsets, context_bytes = _lay_out(kernel, unprepared, start=status_offset + status_bytes)
    own = {position: f"ptr @tw_constants, i64 {offset}" for position, offset in constant_offsets.items()}
    own |= {position: f"ptr %context, i64 {offset}" for position, offset in prepared_offsets.items()}
    own |= dict.fromkeys(artifact.positions("status"), f"ptr %context, i64 {status_offset}")
    creation = [f"%p{position} = getelementptr i8, {place}\n{_store(position)}" for position, place in own.items()]
    first_block = frame.frame_length(len(artifact.sizes) + len(artifact.findings.sizes), 0) if artifact.findings else 2
    creation += _frame_filling(status_offset) if artifact.findings else []
    first = Extents(artifact.sizes, (), (), artifact.workspace_bytes).for_setup()
    if artifact.needs_setup(kernel.stored):
        for position in artifact.positions("sizes"):
            values = ", ".join(f"i64 {size}" for size in first.sizes)
            creation.append(f"%p{position} = alloca i64, i64 {len(first.sizes)}")
            creation.append(f"store [{len(first.sizes)} x i64] [{values}], ptr %p{position}\n{_store(position)}")
        creation.append("call void @tw_setup(ptr %arguments, ptr %workspace, ptr %pool)")
    passed = artifact.positions("sizes") + array_positions(artifact)
    shapes, find_workspace_bytes = "", f"%workspace.bytes = add i64 {first.workspace_bytes}, 0"
    if artifact.sizes:
        shapes, fields = shapes_source(artifact, prefix)
        find_workspace_bytes = _FIND_WORKSPACE_BYTES.format(prefix=prefix, fields=fields, sizes=passed[0])
    is_linux = "linux" in kernel.target.triple
    return shapes + llvm_source(
        __package__,
        ["interface.ll", "linux_cpus.ll"] if is_linux else ["interface.ll"],
        prefix=prefix,
        mark="\\" + _MARK.hex("\\"),
        blank_bytes=constant_bytes - len(_MARK),
        context_bytes=context_bytes,
        first_workspace_bytes=first.workspace_bytes,
        find_workspace_bytes=find_workspace_bytes,
        no_memory=NO_MEMORY,
        ask_permission=f"call i64 @{PERMIT}()" if PERMIT.encode() in artifact.code else "add i64 0, 0",
        threads=kernel.target.threads,
        count_cpus="call i64 @tw_linux_cpus()" if is_linux else f"call i64 @sysconf(i32 {_SC_NPROCESSORS_ONLN})",
        unpin_workers="call void @tw_unpin_workers(ptr %pool)" if is_linux else "",
        store_own_buffers_and_set_up="\n".join(creation),
        array_parameters="".join(f", ptr %p{position}" for position in passed),
        status_offset=status_offset,
        blocks_offset=status_offset + 8 * first_block,
        block_count=(status_bytes // 8 - first_block) // 2,
        store_arrays="\n".join(map(_store, passed)),
    )


def _frame_filling(offset: int) -> list[str]:
    words = {frame.RESERVE: "ptr @tw_frame_reserve", frame.POLL: "ptr @tw_go_on"}
    words |= {frame.ROOM: f"i64 {LIMIT}", frame.ENTROPY: "i64 %entropy"}
    return ["%entropy = call i64 @tw_nanoseconds()"] + [
        f"%word{n} = getelementptr i8, ptr %context, i64 {offset + 8 * n}\nstore {value}, ptr %word{n}"
        for n, value in words.items()
    ]


def _store(position: int) -> str:
    slot = f"%at{position}"
    return f"{slot} = getelementptr ptr, ptr %arguments, i64 {position}\nstore ptr %p{position}, ptr {slot}"
