import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tilewright as tw
from tilewright import dataset
from tilewright.cli import main
from tilewright.dataset import Dataset, learn, store
from tilewright.measure.paired import Attempt
from tilewright.search import estimate

SAMPLE = Path(__file__).parents[2] / "examples" / "dataset"


@pytest.fixture(scope="module")
def rows():
    sample = Dataset(SAMPLE)
    return sample.rows(sample.graphs("tile")[0])


def timed(row, *ratios, **changes):
    """The row with one attempt for each list of ratios."""
    attempts = tuple(Attempt(tuple(1e-3 * x for x in each), 1, (1e-3,) * len(each), 2) for each in ratios)
    return dataclasses.replace(row, attempts=attempts, **changes)


def failed(row):
    return timed(row, status="wrong", error="3 elements differ")


def only_file(folder):
    [file] = folder.rglob("*.parquet")
    return file


def test_the_sample_of_version_1_opens_whole():
    sample = Dataset(SAMPLE)
    assert [(graph.collection, graph.count) for graph in sample.graphs()] == [("tile", 24)] * 5 + [("layout", 10)]
    for graph in sample.graphs():
        rows = sample.rows(graph)
        assert all(row.ok and row.relative > 0 and row.task.key == graph.key for row in rows)
        assert len({row.identity for row in rows}) == graph.count
        if graph.collection == "tile":
            assert estimate(*rows[-1].candidate.apply(rows[-1].task)).seconds > 0


def test_rows_come_back_as_they_were_added(tmp_path, rows):
    added = [rows[0], failed(rows[1]), timed(rows[2], [1, 2, 3], [1, 1, 1], variant="{}")]
    added = [dataclasses.replace(row, name='../a "b"\n雪', seed=2**63 - 1) for row in added]
    Dataset(tmp_path).add(added)
    [graph] = Dataset(tmp_path).graphs()
    assert (graph.name, graph.count) == (added[0].name, 3)
    assert Dataset(tmp_path).rows(graph) == added
    table = pq.read_table(only_file(tmp_path)).to_pydict()
    assert table["relative"] == [rows[0].relative, None, 1.0] and table["noisy"][1:] == [False, False]


def test_writers_share_a_graph_but_thread_counts_do_not(tmp_path, rows, monkeypatch):
    monkeypatch.setattr(store, "ROWS_IN_A_FILE", 2)
    first, second = Dataset(tmp_path), Dataset(tmp_path)
    for position, row in enumerate(rows[:8]):
        (first if position % 2 else second).add([row])
    first.add([dataclasses.replace(rows[0], threads=7)])
    graph, other = first.graphs("tile")
    assert (graph.count, len(graph.files), other.count, other.key) == (8, 4, 1, graph.key)
    assert {row.identity for row in first.rows(graph)} == {row.identity for row in rows[:8]}


def test_a_write_that_is_cut_off_leaves_the_earlier_rows(tmp_path, rows, monkeypatch):
    (data := Dataset(tmp_path)).add(rows[:2])

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(pq.ParquetWriter, "add_key_value_metadata", interrupt)
    with pytest.raises(KeyboardInterrupt):
        data.add(rows[2:4])
    assert data.rows(data.graphs()[0]) == rows[:2]


def test_damage_is_an_error_that_names_the_file_or_else_harmless(tmp_path, rows):
    (data := Dataset(tmp_path)).add(rows[:4])
    whole, random, refused = (file := only_file(tmp_path)).read_bytes(), np.random.default_rng(0), 0
    flipped = [whole[:n] + bytes([whole[n] ^ 0x5A]) + whole[n + 1 :] for n in random.integers(len(whole), size=150)]
    for content in (b"", whole[: len(whole) // 2], *flipped):
        file.write_bytes(content)
        try:
            assert data.rows(data.graphs()[0]) == rows[:4]
        except tw.StorageError as error:
            assert file.name in str(error)
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("footer", "message"), [({}, "not part of a Tilewright"), ({"tilewright": '{"version": 2}'}, "newer Tilewright")]
)
def test_foreign_and_newer_files_are_refused(tmp_path, footer, message):
    Dataset(tmp_path).create()
    pq.write_table(pa.table({"x": [1]}).replace_schema_metadata(footer), tmp_path / "tile" / "other.parquet")
    with pytest.raises(tw.StorageError, match=message):
        Dataset(tmp_path).graphs()


def test_missing_and_blocked_folders(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(tw.StorageError, match="there is no data set"):
        dataset.info(tmp_path / "none")
    with pytest.raises(tw.StorageError, match="cannot make a data set"):
        Dataset(tmp_path / "file").create()
    with pytest.raises(tw.StorageError, match="cannot make the folder"):
        dataset.export_npz(SAMPLE, tmp_path / "file")


def test_without_pyarrow_the_error_names_the_extra():
    script = (
        "import sys; sys.modules['pyarrow'] = None; from tilewright.cli import main; main(['dataset', 'info', '.'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1 and "tilewright[learn]" in done.stderr and "Traceback" not in done.stderr


def test_info_counts_noise_and_duplicates(tmp_path, rows, capsys):
    Dataset(tmp_path).add(
        [
            timed(rows[0], [1, 1, 1], binary="a"),
            timed(rows[0], [1, 3, 9], [1.1, 1.1, 1.1], binary="a"),
            timed(rows[1], [1, 2, 3], [1, 2, 4], binary="b", llvm_version="99"),
            timed(rows[2], [2], binary="b"),
            failed(rows[3]),
        ]
    )
    with pytest.raises(SystemExit, match="0"):
        main(["dataset", "info", str(tmp_path), "--json"])
    facts = json.loads(capsys.readouterr().out)["collections"]["tile"]
    assert facts["statuses"] == {"ok": 4, "wrong": 1}
    assert [facts[name] for name in ("timings", "timed_again", "noisy", "timed_once")] == [16, 2, 1, 1]
    assert (facts["noise"]["p50"], facts["noise"]["max"]) == pytest.approx((0, 0.93 * 0.5 / 3**0.5))
    assert (facts["same_steps"]["rows"], facts["same_binary"]["rows"]) == (1, 2)
    assert facts["same_steps"]["disagreement"]["max"] == pytest.approx(0.1)
    assert [(each["llvm_version"] == "99", each["rows"]) for each in facts["origins"]] == [(False, 4), (True, 1)]
    with pytest.raises(SystemExit, match="0"):
        main(["dataset", "info", str(tmp_path)])
    assert "2 timed again, of which 1 stayed" in capsys.readouterr().out


def test_export_has_the_keys_and_folders_of_tpugraphs(tmp_path, rows):
    data = Dataset(shutil.copytree(SAMPLE, tmp_path / "data"))
    data.add(
        [failed(rows[0]), dataclasses.replace(rows[1], threads=7, family="../../x"), failed(timed(rows[1], threads=9))]
    )
    files = dataset.export_npz(data, tmp_path)
    places = [file.relative_to(tmp_path).parent for file in files]
    assert [str(place.parent) for place in places] == ["npz/tile/xla"] * 6 + [
        "npz/layout/xla/default",
        "npz/layout/xla/random",
    ]
    assert {place.name for place in places} <= {"train", "valid", "test"} and places[0] == places[5]

    tile, layout = np.load(files[0]), np.load(files[-1])
    assert {key: (tile[key].shape, str(tile[key].dtype)) for key in tile} == {
        "node_feat": ((3, 140), "float32"),
        "node_opcode": ((3,), "uint8"),
        "edge_index": ((2, 2), "int64"),
        "config_feat": ((24, 24), "float32"),
        "config_runtime": ((24,), "int64"),
        "config_runtime_normalizers": ((24,), "int64"),
    }
    labels = tile["config_runtime"] / tile["config_runtime_normalizers"]
    np.testing.assert_allclose(labels, [row.relative for row in rows], rtol=1e-3)
    assert layout["node_config_feat"].shape == (len(layout["config_runtime"]), len(layout["node_config_ids"]), 18)


def test_an_export_keeps_its_families_and_a_name_need_not_be_unicode(tmp_path, rows):
    data = Dataset(tmp_path / "data")
    data.add(dataclasses.replace(row, name="caf\udce9") for row in rows)
    assert [graph.name for graph in data.graphs()] == ["caf\\udce9"]
    assert [graph.family for graph in learn.read(dataset.export_npz(data, tmp_path))] == [rows[0].family]


def test_one_graph_from_two_machines_has_two_ids_and_shares_its_held_out_configurations(tmp_path, rows):
    data = Dataset(tmp_path)
    data.add([*rows, *(dataclasses.replace(row, machine="other", binary=row.binary[::-1]) for row in rows)])
    first, second = learn.read(data)
    assert first.identifier() != second.identifier()
    here, there = learn.split_configurations(learn.merged([first, second]), 0.3).test
    assert here.rows.tolist() == there.rows.tolist()
