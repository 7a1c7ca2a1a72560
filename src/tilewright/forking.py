"""Forks wait for other threads' compiles.

A child has only the thread that forked. Any lock that another held, inside LLVM, SQLite or an import, would stay locked
there for good.
"""

# These take locks of their own before a fork. Hooks run newest first, so loading them now puts our wait before that.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

_changed = threading.Condition()
_busy_threads: list[int] = []  # with an entry for each section that a thread is in
_forking_threads: set[int] = set()
_held = ExitStack()

#: Other libraries' locks, which a fork takes once the compiles are over.
locks_to_hold: list[AbstractContextManager[object]] = []


@contextmanager
def delaying_forks(gives_way: bool = True) -> Iterator[None]:
    """No other thread forks meanwhile.

    A fork that is already waiting goes first, so that busy threads cannot put it off for ever. A section that another
    thread's section may be waiting for must not give way.
    """
    thread = threading.get_ident()
    with _changed:
        if gives_way and thread not in _busy_threads:
            _changed.wait_for(lambda: not _forking_threads)
        _busy_threads.append(thread)
    try:
        yield
    finally:
        with _changed:
            _busy_threads.remove(thread)
            _changed.notify_all()


def _before_fork() -> None:
    thread = threading.get_ident()
    _changed.acquire()
    _forking_threads.add(thread)
    _changed.wait_for(lambda: set(_busy_threads) <= {thread})
    for lock in locks_to_hold:
        _held.enter_context(lock)


def _after_fork() -> None:
    _held.close()
    _forking_threads.discard(threading.get_ident())
    _changed.notify_all()
    _changed.release()


def _in_child() -> None:
    _forking_threads.clear()
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
