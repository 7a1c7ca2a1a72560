"""A Dask cluster on 127.0.0.1. Run as a script, this is a worker that can pass for a host of its own."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import distributed
import psutil

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


class Loopback:
    def __init__(self, folder, protocol="tcp"):
        self._folder, self._processes = folder, []
        options = {"protocol": protocol, "scheduler_kwargs": {"dashboard": False}, "processes": False}
        self._cluster = distributed.LocalCluster(n_workers=0, scheduler_port=0, **LOOPBACK, **options)
        self.client = distributed.Client(self._cluster, set_as_default=False)
        self.address = self._cluster.scheduler_address

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(*self._processes)
        self.client.close()
        self._cluster.close()

    def start(self, host, *quirks):
        """Quirks: "old" has other versions, and "plain" a CPU with no extensions."""
        (home := self._folder / host).mkdir(exist_ok=True)
        (home / "boot_id").write_text(host)
        command = [sys.executable, __file__, self.address, *quirks]
        self._processes.append(subprocess.Popen(command, env={**os.environ, "TMPDIR": str(home)}))
        return self._processes[-1]

    def stop(self, *processes):
        for process in processes:
            process.kill()
            process.wait()
        self.settle()

    def settle(self):
        """Wait until the scheduler lists just the workers that are running."""
        until(lambda: len(self.client.nthreads()) == sum(process.poll() is None for process in self._processes))

    @contextmanager
    def joined_by(self, host, *quirks):
        process = self.start(host, *quirks)
        try:
            self.settle()
            yield process
        finally:
            self.stop(process)

    def work_on(self, host):
        """What the host has served, as (start, end, action)."""
        path = self._folder / host / "work"
        lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        return sorted((float(start), float(end), action) for start, end, action in lines)

    def measuring_processes(self):
        running = [psutil.Process(process.pid) for process in self._processes if process.poll() is None]
        return [child for process in running for child in process.children()]


def until(condition, seconds=90):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def _be_a_worker(address, *quirks):
    from tilewright.devices.cpu.machine import description
    from tilewright.measure.cluster import agent, machines
    from tilewright.measure.pool import LocalWorkers

    home = Path(os.environ["TMPDIR"])

    @contextmanager
    def noted(action):
        start = time.time()
        yield
        with (home / "work").open("a") as file:
            print(start, time.time(), action, file=file)

    class Noting(LocalWorkers):
        def compile(self, requests, deadline):
            with noted("compile"):
                return super().compile(requests, deadline)

        def time(self, requests, context, deadline):
            with noted(requests[0]["do"]):
                return list(super().time(requests, context, deadline))

    machines.BOOT_ID, machines.MOST_WORKERS, agent.LocalWorkers = home / "boot_id", 1, Noting
    if "old" in quirks:
        agent.versions = lambda: ("0.0.1", "9.0.0")
    if "plain" in quirks:
        triple = description._host_cpu()[0]
        cpu = description.BASELINE_CPU[description.architecture(triple)]
        facts = triple, cpu, description.expand_features(triple, cpu, "")
        description._host_cpu = lambda: facts

    async def serve():
        async with distributed.Worker(address, nthreads=1, dashboard=False, silence_logs=50, **LOOPBACK) as worker:
            await worker.finished()

    asyncio.run(serve())


if __name__ == "__main__":
    _be_a_worker(*sys.argv[1:])
