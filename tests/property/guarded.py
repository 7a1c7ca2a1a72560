"""Calls an artifact with every buffer against an unreadable page, and with canaries on its other side."""

import ctypes
import mmap
from functools import lru_cache

import numpy as np

from tilewright.devices.cpu.machine.llvm import load_object

CANARY, POISON = 0xA5, 0xFF  # Poison is NaN in every float type.
_PAGE = mmap.PAGESIZE
_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_ENTRY = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER)
_BODY = ctypes.CFUNCTYPE(None, _POINTER, _INTEGER, _INTEGER, _INTEGER)
_PARALLEL_FOR = ctypes.CFUNCTYPE(None, _POINTER, _BODY, _POINTER, _INTEGER, _INTEGER)
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (_POINTER, ctypes.c_size_t, ctypes.c_int)


class Guarded:
    def __init__(self, size, alignment, at_end):
        room = (size // _PAGE + 1) * _PAGE
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE), np.uint8)
        for guard in (0, _PAGE + room):
            assert _mprotect(pages.ctypes.data + guard, _PAGE, 0) == 0
        start = (room - size) // alignment * alignment if at_end else 0
        self._room = pages[_PAGE : _PAGE + room]
        self._room[:] = CANARY
        self._canaries = self._room[:start], self._room[start + size :]
        self.address = self._room.ctypes.data + start
        self.bytes = self._room[start : start + size]
        self.bytes[:] = POISON

    def check(self, name):
        assert all((side == CANARY).all() for side in self._canaries), f"the kernel wrote beside {name}"


@lru_cache(1)
def _loaded(code, entries, target):
    return load_object(code, entries, target)


def run_guarded(artifact, arrays, rng, sizes=()):
    """The outputs, given an array for each input and constant. Parallel loops run in pieces, in a random order.

    An artifact with open sizes must be `at` those `sizes`.
    """

    @_PARALLEL_FOR
    def parallel_for(pool, body, closure, count, threads):
        cuts = sorted([0, count, *(rng.randint(0, count) for _ in range(3))])
        for begin, end in rng.sample(list(zip(cuts, cuts[1:], strict=False)), 4):
            body(closure, begin, end, rng.randrange(threads))

    parameters, given = artifact.parameters, iter(arrays)
    buffers = [Guarded(p.nbytes, 64 if p.role == "prepared" else 1, rng.random() < 0.7) for p in parameters]
    sources = {n: next(given).tobytes() for n, p in enumerate(parameters) if p.role in ("input", "constant")}
    sources |= dict.fromkeys(artifact.positions("sizes"), np.array(sizes, np.int64).tobytes())
    for position, content in sources.items():
        buffers[position].bytes[:] = np.frombuffer(content, np.uint8)
    arguments, pool = (_POINTER * len(buffers))(*(b.address for b in buffers)), ctypes.pointer(parallel_for)
    entries = ("tw_setup", "tw_main") if artifact.has_setup else ("tw_main",)
    code = _loaded(artifact.code, entries, artifact.target)
    for entry in entries:
        for position, parameter in enumerate(parameters):
            if entry == "tw_main" and parameter.setup_only:
                arguments[position] = None
        workspace = Guarded(artifact.workspace_bytes, 64, rng.random() < 0.7)
        _ENTRY(code[entry])(arguments, workspace.address, pool)
        workspace.check("the workspace")
    outputs = []
    for position, (parameter, buffer) in enumerate(zip(parameters, buffers, strict=True)):
        buffer.check(parameter.name)
        if position in sources:
            assert buffer.bytes.tobytes() == sources[position], f"the kernel wrote to its input {parameter.name}"
        elif parameter.role == "output":
            assert parameter.dtype != "bool" or (buffer.bytes <= 1).all(), f"{parameter.name} holds invalid bools"
            outputs.append(buffer.bytes.copy().view(parameter.dtype.numpy).reshape(parameter.shape))
    return outputs
