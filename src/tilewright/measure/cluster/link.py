"""The connection to a Dask scheduler, through which functions are called on chosen workers.

Calls bypass Dask's task scheduling, which would move a lost worker's task to any other, on any kind of machine.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

from tilewright.errors import CallError, TuningError
from tilewright.extras import importing

CONNECT_SECONDS = 5.0
GREETING_SECONDS = 30.0  # Dask's greeting imports libraries to learn their versions, which can be slow
_THIS_MACHINE = ("localhost", "127.0.0.1", "[::1]")


class Link:
    """Its methods return at once, and any thread may use them. A client that the caller gave is left open."""

    def __init__(self, cluster: Any) -> None:
        with importing("distributed", "measuring on a cluster", TuningError):
            from distributed import Client
            from distributed.deploy.cluster import Cluster
        self._is_ours = not isinstance(cluster, Client)
        is_address = isinstance(cluster, str) and cluster.strip()
        if self._is_ours and not is_address and not isinstance(cluster, Cluster):
            raise CallError(f"cluster= takes a scheduler's address, or a Dask client or cluster, not {cluster!r}")
        if not is_address and cluster.asynchronous:
            raise CallError("cluster= cannot use an asynchronous Dask client or cluster; pass its scheduler's address")
        cluster = with_protocol(cluster) if is_address else cluster
        self._client: Any = _connect(cluster) if self._is_ours else cluster
        if self.is_closed:
            raise TuningError("the cluster cannot be reached: its Dask client is closed")
        self.address: str = self._client.scheduler.address
        self._loop = self._client.loop.asyncio_loop

    @property
    def is_closed(self) -> bool:
        """Dask closes a client that has lost its scheduler and failed to reconnect."""
        return self._client.status in ("closing", "closed")

    def heartbeats(self) -> Future[dict[str, float]]:
        """When the scheduler last heard from each worker, by its own clock."""

        async def ask() -> dict[str, float]:
            workers = (await self._client.scheduler.identity())["workers"]
            return {address: facts["last_seen"] for address, facts in workers.items()}

        return self._start(ask)

    def call(self, worker: str, function: Callable[..., Awaitable[Any]], *arguments: object) -> Future[Any]:
        async def ask() -> Any:
            return (await self._client.run(function, *arguments, workers=[worker]))[worker]

        return self._start(ask)

    def close(self) -> None:
        if self._is_ours:
            self._client.close()

    def _start(self, ask: Callable[[], Any]) -> Future[Any]:
        if not self.is_closed:
            return asyncio.run_coroutine_threadsafe(ask(), self._loop)
        failed: Future[Any] = Future()
        failed.set_exception(ConnectionError("the connection to the scheduler is closed"))
        return failed


def with_protocol(address: str) -> str:
    """Dask would take plain TCP, over which whoever answers can run code here. Off this machine, that is asked for."""
    if "://" in address or address.rpartition(":")[0] in _THIS_MACHINE:
        return address
    return f"tls://{address}"


def _connect(cluster: Any) -> Any:
    from distributed import Client

    class TidyClient(Client):
        """Dask's own waits for ever for a peer that says nothing, and stays open after failing to start."""

        def start(self, **options: Any) -> None:
            with ExitStack() as on_failure:
                on_failure.callback(self.close)
                super().start(callback_timeout=GREETING_SECONDS, **options)  # type: ignore[no-untyped-call]
                on_failure.pop_all()

    try:
        return TidyClient(cluster, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except Exception as error:  # Dask raises OSError, ValueError, TypeError or RuntimeError, by what is wrong
        cause = f"{error} ({error.__cause__})" if str(error.__cause__ or "") else error
        if "ssl_context" in str(error):
            cause = (
                "TLS needs a certificate in Dask's configuration, and there is none; docs/how-to/cluster.md makes one"
            )
        raise TuningError(f"cannot reach a Dask scheduler at {cluster!r}: {cause}") from error
