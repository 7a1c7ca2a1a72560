"""The folder and its entries, whatever they are for."""

import errno
import functools
import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.cache import digest, digest_of_file, entries, mapping, open_cache, store, version
from tilewright.cache.digests import CHUNK_BYTES

MEGABYTE = 1 << 20


def put(name, data=b"data"):
    return open_cache().write([name], "a test", {"name": name}, {"first": memoryview(b"x"), "data": memoryview(data)})


def get(name, to_keep=False):
    entry = open_cache().read([name])
    sections = entry and entry.sections(to_keep)
    return bytes(sections["data"]) if sections else None


def overwrite(path, content):
    path.unlink(missing_ok=True)
    path.write_bytes(content)
    path.chmod(0o400)


def test_entries_are_private_and_read_only(folder):
    put("a")
    [path] = folder.iterdir()
    assert (stat.S_IMODE(folder.stat().st_mode), stat.S_IMODE(path.stat().st_mode)) == (0o700, 0o400)
    assert (get("a"), get("b")) == (b"data", None)


def test_settings(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", "off")
    assert open_cache() is None
    monkeypatch.delenv("TILEWRIGHT_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    assert open_cache().folder.is_relative_to(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "2G")
    with pytest.raises(tw.CallError, match="TILEWRIGHT_CACHE_MB"):
        open_cache()


def test_what_others_could_have_written_is_not_read(folder, monkeypatch):
    put("a")
    [path] = folder.iterdir()
    path.chmod(0o666)
    assert get("a") is None
    for mode in (0o770, 0o1707):
        folder.chmod(mode)
        with pytest.warns(RuntimeWarning, match="others can write"):
            assert open_cache() is None
    folder.chmod(0o755)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(RuntimeWarning, match="another user"):
        assert open_cache() is None


def test_every_byte_is_checked(folder):
    put("a")
    [path] = folder.iterdir()
    whole = path.read_bytes()
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(len(whole))]
    for content in [*flipped, *(whole[:n] for n in range(len(whole))), whole + b"\0", bytes(len(whole))]:
        overwrite(path, content)
        assert get("a") is None
    overwrite(path, whole)
    assert get("a") == b"data"
    put("b", b"other")
    [other] = set(folder.iterdir()) - {path}
    other.replace(path)
    assert get("a") is None


@pytest.mark.parametrize("to_keep", [False, True])
def test_a_large_entry_is_checked_too(folder, to_keep):
    data = np.random.default_rng(0).bytes(8 * CHUNK_BYTES + 5)
    put("a", data)
    assert get("a", to_keep) == data
    [path] = folder.iterdir()
    damaged = bytearray(path.read_bytes())
    damaged[5 * CHUNK_BYTES] ^= 1
    overwrite(path, damaged)
    assert get("a", to_keep) is None
    assert not path.exists()


def test_a_file_has_the_digest_of_its_bytes(tmp_path):
    data = np.random.default_rng(0).bytes(8 * CHUNK_BYTES + 5)
    (tmp_path / "file").write_bytes(b"abc" + data + b"d")
    with open(tmp_path / "file", "rb") as file:
        assert digest_of_file(file.fileno(), 3, len(data)) == digest(data) != digest(data[:-1] + b"?")


def test_the_least_recently_used_go_and_nothing_else(folder, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "1")
    folder.mkdir(0o700)
    others = [folder / name for name in ("model.onnx", "tilewright-notes.entry", ".tilewright-mine.tmp")]
    abandoned = folder / f".tilewright-{'0' * 8}-{'0' * 16}.tmp"
    for path in (*others, abandoned):
        path.write_bytes(bytes(MEGABYTE))
        os.utime(path, (0, 0))
    for name in "abcde":
        put(name, bytes(300_000))
        assert get("a")
    assert [name for name in "abcde" if get(name)] == ["a", "d", "e"]
    assert put("too large", bytes(MEGABYTE)) is None
    assert set(others) < set(folder.iterdir()) and not abandoned.exists()


def test_many_small_entries_stay_within_both_limits(folder, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "1")
    monkeypatch.setattr(store, "MOST_ENTRIES", 64)
    for number in range(200):
        put(number, bytes(30_000 if number < 100 else 1))
        sizes = [path.stat().st_size for path in folder.iterdir()]
        assert sum(sizes) <= MEGABYTE and len(sizes) <= 64
    assert len(sizes) > 48


def test_a_disk_that_takes_nothing(folder, tmp_path, monkeypatch):
    def fill_up(descriptor, pieces):
        os.write(descriptor, b"half")
        raise OSError(errno.ENOSPC, "full")

    put("a")
    monkeypatch.setattr(store, "write_entry", fill_up)
    assert (put("b"), get("a"), len(list(folder.iterdir()))) == (None, b"data", 1)
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "file" / "cache"))
    assert open_cache() is None


def test_readers_see_whole_entries_while_others_write(folder):
    def work(number):
        put("a", bytes([number]) * 50_000)
        return set(get("a"))

    with ThreadPoolExecutor(4) as pool:
        assert all(len(values) == 1 for values in pool.map(work, range(60)))
    assert len(list(folder.iterdir())) == 1


def test_a_killed_writer_leaves_nothing_for_long(folder):
    script = """if True:
        import os
        from tilewright.cache import open_cache
        os.replace = lambda *_: os.kill(os.getpid(), 9)
        open_cache().write(["a"], "a test", None, {"data": memoryview(b"new")})
    """
    put("a")
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert (get("a"), len(list(folder.iterdir()))) == (b"data", 2)
    put("a")
    assert len(list(folder.iterdir())) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="nothing is mapped")
def test_a_copy_is_preferred_to_a_mapping_in_small_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "_arrays_get_huge_pages", lambda: True)
    with open(tmp_path / "file", "wb+", buffering=0) as file:
        for _ in range(entries.LARGE_BYTES // 4096):
            file.write(bytes(4096))
        assert mapping.mapped(file.fileno(), entries.LARGE_BYTES) is None


@pytest.mark.usefixtures("_always_mapped")
def test_a_mapping_outlives_its_file_and_then_goes(folder):
    put("a", b"\1" * entries.LARGE_BYTES)
    descriptors = len(os.listdir("/proc/self/fd"))
    data = open_cache().read(["a"]).sections(to_keep=True)["data"]
    put("a", b"\2" * entries.LARGE_BYTES)
    shutil.rmtree(folder)
    assert set(data[::4096]) == {1}
    assert str(folder) in Path("/proc/self/maps").read_text()
    assert len(os.listdir("/proc/self/fd")) == descriptors
    del data
    assert str(folder) not in Path("/proc/self/maps").read_text()


def test_an_edited_checkout_is_another_version(tmp_path, monkeypatch):
    def start_a_process():
        monkeypatch.setattr(version, "FIRST_IMPORT_NS", source.stat().st_ctime_ns + 1)
        for function in (version._source_files, version._digest_of_source, version._is_unedited):
            monkeypatch.setattr(version, function.__name__, functools.cache(function.__wrapped__))

    (source := tmp_path / "package" / "rules.py").parent.mkdir()
    source.write_text("TILE = 4")
    monkeypatch.setattr(version, "_PACKAGE", str(source.parent))
    start_a_process()
    put("a")
    before, cache = source.stat(), open_cache()
    while source.stat().st_ctime_ns == before.st_ctime_ns:
        source.write_text("TILE = 8")
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    monkeypatch.setitem(sys.modules, "imported_after_the_edit", sys)
    assert cache.write(["b"], "a test", None, {}) is None
    start_a_process()
    assert get("a") is None
