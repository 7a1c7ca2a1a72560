"""`tilewright cache`."""

import pytest

from tilewright.cache import open_cache
from tilewright.cli.app import main


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["cache", *arguments])
    return ended.value.code, "".join(capsys.readouterr())


def test_listing_and_clearing(folder, capsys, monkeypatch):
    open_cache().write(["old"], "the older [bold]one", None, {"data": memoryview(bytes(1 << 19))})
    open_cache().write(["new"], "the newer", None, {})
    (folder / f"tilewright-{'0' * 64}.entry").write_text("rubbish")
    (folder / "notes.txt").write_text("mine")
    _, listed = run(capsys)
    assert "0.50 MB of 8,192 MB" in listed and "unreadable" in listed
    assert listed.index("the newer") < listed.index("the older [bold]one")
    assert run(capsys, "path") == (0, f"{folder}\n")
    assert run(capsys, "clear") == (0, "Removed 0.50 MB\n")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    monkeypatch.setenv("TILEWRIGHT_CACHE", "off")
    status, message = run(capsys, "clear")
    assert status == 1 and "'off'" in message
