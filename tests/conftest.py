import os

import pytest

# No test may reach the user's cache, or be served what another test compiled. Some modules build at import.
os.environ["TILEWRIGHT_CACHE"] = "off"


@pytest.fixture(autouse=True, scope="session")
def _session_database(tmp_path_factory):
    """Fixtures that outlive a test must not reach the user's own records either."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_DB", str(tmp_path_factory.mktemp("records") / "records.db"))
        yield


@pytest.fixture(autouse=True)
def _own_database(_session_database, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_DB", str(tmp_path / "default-records" / "records.db"))
