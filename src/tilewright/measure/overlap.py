"""Several slow iterators at once, so that hosts need not wait for each other or for the search."""

import threading
from collections.abc import Iterator
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")


def overlapped(streams: Iterator[Iterator[Item]], most: int) -> Iterator[Item]:
    """The streams' items as they come. Each runs in a thread, while the caller's thread makes the next stream."""
    arrived: SimpleQueue[Item | Exception | None] = SimpleQueue()  # a stream ends with its error, or with None
    abandoned = threading.Event()

    def drain(stream: Iterator[Item]) -> None:
        try:
            for item in stream:
                arrived.put(item)
                if abandoned.is_set():
                    break
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    running = 0
    try:
        while True:
            if running < most and arrived.empty() and (stream := next(streams, None)):
                threading.Thread(target=drain, args=(stream,), daemon=True).start()
                running += 1
            elif not running:
                return
            elif (item := arrived.get()) is None:
                running -= 1
            elif isinstance(item, Exception):
                raise item
            else:
                yield item
    finally:
        abandoned.set()
