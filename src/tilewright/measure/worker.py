"""A worker process: `python -m tilewright.measure.worker DESCRIPTOR PARENT` answers requests until the line closes."""

import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from tilewright.measure.limits import watch
from tilewright.measure.service import handle
from tilewright.measure.wire import receive, send, success


def main(descriptor: int, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    threading.Thread(target=watch, args=(parent,), daemon=True).start()
    connection = Connection(descriptor)
    with suppress(EOFError, OSError):
        send(connection, success())
        while True:
            send(connection, handle(receive(connection)))
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
