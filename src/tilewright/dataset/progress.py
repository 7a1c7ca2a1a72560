"""The progress of a collection."""

import time

from tilewright.api.status_line import StatusLine


class Progress(StatusLine):
    def __init__(self, wanted: bool | None) -> None:
        super().__init__(wanted)
        self._start = time.monotonic()

    def show(self, done: float, graph: str, rows: int, failed: int, noisy: int) -> None:
        seconds = time.monotonic() - self._start
        self.draw(done, f"{done:.0%}, {rows} rows ({failed} failed, {noisy} noisy) in {seconds:.0f} s", graph)
