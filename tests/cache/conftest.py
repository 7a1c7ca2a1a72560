import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache, which is on."""
    from tilewright.devices.cpu.runtime.native import native_runtime

    native_runtime()  # Its entry would be in the folder of whichever test came first.
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TILEWRIGHT_CACHE_MB", raising=False)
    return tmp_path / "cache"
