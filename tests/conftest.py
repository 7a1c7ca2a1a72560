import gc
import os
import signal
import sys
from pathlib import Path

import pytest

# No test may reach the user's cache, or be served what another test compiled. Some modules build at import.
os.environ["TILEWRIGHT_CACHE"] = "off"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# A shell's background jobs ignore Ctrl-C, and the tests that send it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The tests start hundreds of processes. Where Python keeps no bytecode, each would compile NumPy again.
if sys.dont_write_bytecode:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix = str(Path(__file__).parents[1] / "build" / "bytecode")
    sys.dont_write_bytecode = False


def pytest_collection_finish():
    """Otherwise a tenth of the time goes on searching PyTorch's modules, and the tests themselves, for garbage."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="session")
def _session_database(tmp_path_factory):
    """Fixtures that outlive a test must not reach the user's own records either."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_DB", str(tmp_path_factory.mktemp("records") / "records.db"))
        yield


@pytest.fixture(autouse=True)
def _own_database(_session_database, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_DB", str(tmp_path / "default-records" / "records.db"))
