"""A large module, compiled in pieces on all cores while the rest of it is still being written."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future

from tilewright.devices.cpu.machine.archives import archive_of
from tilewright.devices.cpu.machine.llvm import compile_module
from tilewright.machine import Target
from tilewright.machine.affinity import unpinned
from tilewright.machine.host import available_threads

MOST_THREADS = 4  # These keep up with the one that writes the text.


class Pieces:
    """The threads are plain ones, because an executor refuses work once the main thread has ended."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._objects: list[Future[bytes]] = []
        self._cores = threading.Semaphore(min(available_threads(), MOST_THREADS))

    def begin(self, text: str) -> None:
        """It waits for a free core, so an interrupted build leaves no queue behind."""
        self._cores.acquire()
        self._objects.append(Future())
        with unpinned():
            threading.Thread(target=self._compile, args=(text, self._objects[-1]), name="tilewright-llvm").start()

    def finish(self, last: str) -> bytes:
        """One object file, or an archive of several."""
        with self._cores:
            own = compile_module(last, self._target)
        objects: Sequence[bytes] = [each.result() for each in self._objects]
        return archive_of([*objects, own]) if objects else own

    def _compile(self, text: str, result: Future[bytes]) -> None:
        try:
            result.set_result(compile_module(text, self._target))
        except BaseException as error:
            result.set_exception(error)
        finally:
            self._cores.release()
