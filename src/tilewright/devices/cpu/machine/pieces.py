"""A large module, compiled in pieces on all cores while the rest of it is still being written."""

import threading
from concurrent.futures import Future

from tilewright.caching import cached_property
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

    @cached_property
    def _cores(self) -> threading.Semaphore:
        """Counting them reads files, which a module of one piece is spared."""
        return threading.Semaphore(min(available_threads(), MOST_THREADS))

    def begin(self, text: str) -> None:
        """It waits for a free core, so an interrupted build leaves no queue behind."""
        self._cores.acquire()
        self._objects.append(Future())
        with unpinned():
            threading.Thread(target=self._compile, args=(text, self._objects[-1]), name="tilewright-llvm").start()

    def finish(self, last: str) -> bytes:
        """One object file, or an archive of several."""
        if not self._objects:
            return compile_module(last, self._target)
        with self._cores:
            own = compile_module(last, self._target)
        return archive_of([*(each.result() for each in self._objects), own])

    def _compile(self, text: str, result: Future[bytes]) -> None:
        try:
            result.set_result(compile_module(text, self._target))
        except BaseException as error:
            result.set_exception(error)
        finally:
            self._cores.release()
