import sys

import pytest

import tilewright.legacy as tvm


@pytest.fixture(autouse=True)
def _like_a_new_script(tmp_path, monkeypatch):
    """An empty folder, and registries that forget what the test adds."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setattr(sys, "path", list(sys.path))
    tables = [tvm.auto_scheduler.workload_registry.WORKLOAD_FUNC_REGISTRY, tvm.autotvm.task.task.TASK_TABLE]
    before = [dict(table) for table in tables]
    yield
    for table, contents in zip(tables, before, strict=True):
        table.clear()
        table.update(contents)
