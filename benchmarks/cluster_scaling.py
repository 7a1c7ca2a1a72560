"""Whether the search keeps many hosts busy. The hosts are SIMULATED: they sleep in place of compiling and timing.

All else is real: the search, the cost model, the database, a Dask scheduler, and Dask workers over TCP on 127.0.0.1.
"""

import argparse
import asyncio
import hashlib
import logging
import multiprocessing
import tempfile
from pathlib import Path

import distributed

import tilewright as tw
from tilewright import ops, te
from tilewright.measure.cluster import agent
from tilewright.measure.cluster.machines import Host
from tilewright.measure.wire import success
from tilewright.target import resolve_target

COMPILE_SECONDS = 0.1  # for up to WIDTH candidates on one host, which times nothing meanwhile
WIDTH = 4
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}


def simulate_hosts(delay: float) -> None:
    """Make every Dask worker in this process answer as a host of its own."""

    async def describe(wanted, threads, dask_worker):
        return Host(dask_worker.address, WIDTH, resolve_target(), resolve_target(wanted, threads))

    async def compile_all(key, seconds, requests):
        await asyncio.sleep(COMPILE_SECONDS)
        binaries = [hashlib.shake_128(request["steps"].encode()).digest(8192) for request in requests]
        return {n: success(binary, seconds=COMPILE_SECONDS, scratch=0) for n, binary in enumerate(binaries)}

    async def time_one(key, seconds, request, context):
        await asyncio.sleep(min(delay, seconds))
        if delay > seconds:
            return {}
        samples = [[1e-3 * (1 + int.from_bytes(binary[:2]) / 2**16)] * 3 for binary in request.blobs]
        if request["do"] != "trial":
            return {0: success(samples=samples)}
        return {0: success(samples=samples[0], incumbent_samples=samples[1], verified=True, anchor=None)}

    agent.describe, agent.compile_all, agent.time_one = describe, compile_all, time_one


def run_cluster(count: int, delay: float, pipe) -> None:
    async def serve() -> None:
        scheduler = await distributed.Scheduler(port=0, **LOOPBACK)
        options = {"nthreads": 1, "memory_limit": 0, **LOOPBACK}
        await asyncio.gather(*(distributed.Worker(scheduler.address, **options) for _ in range(count)))
        pipe.send(scheduler.address)
        await scheduler.finished()

    logging.disable(logging.WARNING)
    simulate_hosts(delay)
    asyncio.run(serve())


def trials_with(count: int, delay: float, seconds: float) -> int:
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()
    cluster = spawning.Process(target=run_cluster, args=(count, delay, theirs), daemon=True)
    cluster.start()
    theirs.close()
    a, b = te.placeholder((512, 512), name="A"), te.placeholder((512, 512), name="B")
    try:
        with tempfile.TemporaryDirectory() as folder:
            options = {"cluster": ours.recv(), "db": Path(folder, "records.db"), "progress": False}
            return tw.tune([a, b, ops.matmul(a, b)], seconds=seconds, **options).trials
    finally:
        cluster.kill()
        cluster.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workers", type=int, nargs="*", default=[1, 32], help="the first count is the yardstick")
    parser.add_argument("--delay", type=float, default=1.0, help="simulated seconds to time one candidate")
    parser.add_argument("--seconds", type=float, default=40, help="the budget of each run")
    options = parser.parse_args()
    print(f"SIMULATED hosts: {options.delay} s to time a candidate, {COMPILE_SECONDS} s to compile up to {WIDTH}")
    yardstick = None
    for count in options.workers:
        trials = trials_with(count, options.delay, options.seconds)
        yardstick = yardstick or trials
        busy = trials * options.delay / (count * options.seconds)
        print(f"{count:3} workers: {trials:5} trials, {trials / yardstick:4.1f}x; timing for {busy:.0%} of the budget")


if __name__ == "__main__":
    main()
