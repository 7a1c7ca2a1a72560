"""Writing over a file: who may read it afterwards, and what a kill leaves."""

import os
import shutil
import signal
import stat
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.files import drafts
from tilewright.files.writing import replacing, write_text

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs files of several users")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's unnamed files and access lists")


@pytest.fixture(params=["unnamed", "named"])
def old(request, tmp_path, monkeypatch):
    """A file on a file system that has unnamed files, or on one that has not."""
    if request.param == "named":
        monkeypatch.setattr(drafts, "_open_unnamed", lambda folder, mode: None)
    (path := tmp_path / "old").write_text("old")
    return path


def mode_of(file):
    return stat.S_IMODE(os.stat(file).st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o444, 0o755])
def test_the_mode_is_kept_and_the_draft_is_private(old, mode):
    old.chmod(mode)
    with replacing(old) as file:
        file.write(b"new")
        assert mode_of(file.fileno()) == 0o600
    assert (old.read_text(), mode_of(old), os.listdir(old.parent)) == ("new", mode, ["old"])


def test_a_new_file_follows_the_umask(old):
    before = os.umask(0o027)
    try:
        write_text(new := old.with_name("new"), "new")
    finally:
        os.umask(before)
    assert mode_of(new) == 0o640


def test_every_exported_file_keeps_its_mode(tmp_path):
    a = tw.te.placeholder((4,))
    kernel = tw.build([a, tw.te.compute((4,), lambda i: a[i] * 2)], threads=1)
    for _ in range(2):
        for path in tmp_path.iterdir():
            path.chmod(0o600)
        kernel.save(tmp_path / "k.twk")
        tw.export_c(kernel, tmp_path)
    assert [mode_of(path) for path in tmp_path.iterdir()] == [0o600] * (4 if shutil.which("cc") else 3)


def test_a_symbolic_link_stays_and_its_target_is_replaced(old):
    old.chmod(0o600)
    (link := old.with_name("link")).symlink_to("old")
    write_text(link, "new")
    assert (link.is_symlink(), old.read_text(), mode_of(old)) == (True, "new", 0o600)


def test_a_circle_of_links_is_refused(tmp_path):
    (link := tmp_path / "link").symlink_to("link")
    with pytest.raises(tw.StorageError, match="symbolic links"):
        write_text(link, "new")


@as_root
def test_the_owner_and_the_group_are_kept(old):
    os.chown(old, 1234, 5678)
    write_text(old, "new")
    assert (old.stat().st_uid, old.stat().st_gid) == (1234, 5678)


@as_root
def test_another_group_does_not_inherit_the_rights_of_the_old_one():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "old")).write_text("old")
        path.chmod(0o640)
        os.chown(path, 65534, 5678)
        os.chown(folder, 65534, -1)
        os.seteuid(65534)
        try:
            write_text(path, "new")
        finally:
            os.seteuid(0)
        assert mode_of(path) == 0o600


@on_linux
def test_an_access_list_is_neither_lost_nor_gained(old):
    entries = [(0x01, 6, -1), (0x02, 4, 1234), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]  # user 1234 may read
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    (plain := old.with_name("plain")).write_text("old")
    try:
        os.setxattr(old, "system.posix_acl_access", access)
    except OSError:
        pytest.skip("this file system has no access lists")
    write_text(old, "new")
    assert os.getxattr(old, "system.posix_acl_access") == access
    os.setxattr(old.parent, "system.posix_acl_default", access)
    write_text(plain, "new")
    assert "system.posix_acl_access" not in os.listxattr(plain)


def test_a_failed_block_leaves_the_old_file_alone(old):
    with pytest.raises(KeyboardInterrupt), replacing(old) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (old.read_text(), os.listdir(old.parent)) == ("old", ["old"])


def test_one_writer_leaves_the_draft_of_another_alone(old):
    with replacing(old) as file:
        file.write(b"slow")
        write_text(old, "quick")
    assert (old.read_text(), os.listdir(old.parent)) == ("slow", ["old"])


KILLED = """
import os, signal, sys
from tilewright.files import drafts
from tilewright.files import writing as files

if sys.argv[2] == "named":
    drafts._open_unnamed = lambda folder, mode: None
with files.replacing(sys.argv[1]) as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), signal.SIGKILL)
"""


def kill_a_writer(path, kind):
    path.write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED, path, kind]).returncode == -signal.SIGKILL
    assert path.read_text() == "old"


@on_linux
def test_a_killed_write_leaves_nothing(tmp_path):
    kill_a_writer(tmp_path / "old", "unnamed")
    assert os.listdir(tmp_path) == ["old"]


def test_a_draft_that_needed_a_name_goes_at_the_next_write(tmp_path):
    kill_a_writer(tmp_path / "old", "named")
    assert len(os.listdir(tmp_path)) == 2
    write_text(tmp_path / "other", "new")
    assert sorted(os.listdir(tmp_path)) == ["old", "other"]
