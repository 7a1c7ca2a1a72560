import sys

import pytest

from tilewright.api import cached_code
from tilewright.cache import mapping
from tilewright.devices.cpu.runtime.native import native_runtime


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache, which is on."""
    native_runtime()  # Its entry would be in the folder of whichever test came first.
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TILEWRIGHT_CACHE_MB", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def _always_mapped(monkeypatch):
    """Whether a file gets huge pages depends on the host."""
    if sys.platform != "linux":
        pytest.skip("nothing is mapped")
    monkeypatch.setattr(mapping, "_arrays_get_huge_pages", lambda: False)


@pytest.fixture
def compiles(monkeypatch):
    """The schedules that have gone to the compiler."""
    schedules, compile_program = [], cached_code.compile_program

    def noting(schedule, *others):
        schedules.append(schedule)
        return compile_program(schedule, *others)

    monkeypatch.setattr(cached_code, "compile_program", noting)
    return schedules
