import dataclasses
import io
import tracemalloc
import zipfile

import numpy as np
import pytest
from learning_data import layout_arrays, save, tile_arrays, tile_rows
from numpy.lib import format as npy

import tilewright as tw
from tilewright.dataset import Dataset, export_npz, learn
from tilewright.dataset.learn import estimates, npz
from tilewright.search import estimate


def everything(path):
    (sample,) = learn.merged(learn.read(path))
    return sample.graph.structure(), np.concatenate(list(sample.graph.configurations(sample.rows))), sample.times


def test_a_tile_label_is_relative_and_duplicates_merge_into_their_mean(tmp_path):
    arrays = tile_arrays(0, count=5)
    arrays["config_feat"][:, 0] = 0.0
    arrays["config_feat"][3] = arrays["config_feat"][0]
    arrays["config_feat"][3, 0] = -0.0
    arrays |= {"config_runtime": [10, 40, 0, 60, 50], "config_runtime_normalizers": [10, 10, 1, 20, 10]}
    (sample,) = learn.merged(learn.read(save(tmp_path / "a.npz", arrays)))
    assert (sample.rows.tolist(), sample.times.tolist()) == ([0, 1, 4], [2, 4, 5])


@pytest.mark.parametrize("form", [np.asfortranarray, lambda x: x.astype(">f8"), lambda x: x.astype(np.int8), np.copy])
def test_chunks_of_any_order_and_type_give_the_same_rows(tmp_path, monkeypatch, form):
    monkeypatch.setattr(npz, "CHUNK_BYTES", 2000)
    arrays = layout_arrays(0)
    orders, rows = arrays["node_config_feat"], np.array([0, 5, 6, 7, 41, 78])
    (graph,) = learn.read(save(tmp_path / "a.npz", arrays | {"node_config_feat": form(orders)}))
    chunks = list(graph.configurations(rows))
    assert len(chunks) > 1 and np.array_equal(np.concatenate(chunks), orders[rows])


def test_a_large_array_is_never_held_whole(tmp_path):
    arrays, count = layout_arrays(0, count=2, products=500), 4000
    orders = arrays.pop("node_config_feat")
    path = save(tmp_path / "large.npz", arrays | {"config_runtime": 1 + np.arange(count)})
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("node_config_feat.npy", "w") as stream,  # 144 MB
    ):
        npy.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": (count, 500, 18)})
        for _ in range(count // 2):
            stream.write(orders.tobytes())
    tracemalloc.start()
    try:
        _, distinct, _ = everything(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(distinct, orders) and peak < 40e6


@pytest.mark.parametrize("labels", [{}, {"config_runtime": np.zeros(60, int), "config_runtime_normalizers": [1] * 60}])
def test_unlabelled_files_are_not_trained_on(tmp_path, labels):
    arrays = {name: array for name, array in tile_arrays(0).items() if "runtime" not in name}
    with pytest.raises(tw.Error, match="unlabelled"):
        learn.merged(learn.read(save(tmp_path / "a.npz", arrays | labels)))
    save(tmp_path / "b.npz", tile_arrays(1))
    assert [sample.graph.name for sample in learn.merged(learn.read(tmp_path))] == ["b"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"node_feat": None}, "no array node_feat"),
        ({"node_config_feat": None}, "either config_feat or node_config_feat"),
        ({"node_feat": np.full((9, 140), None)}, "node_feat holds object"),
        ({"node_feat": np.full((9, 140), np.nan)}, "node_feat holds a number that is not"),
        ({"node_opcode": np.zeros(3, int)}, r"node_opcode has the shape \(3,\), not \(9\)"),
        ({"node_opcode": np.full(9, 0.5)}, "node_opcode must hold integers"),
        ({"edge_index": [[9, 0]]}, "edge_index must hold integers from 0 to 8"),
        ({"node_config_ids": [-1, 1, 2, 3]}, "node_config_ids must hold integers"),
        ({"node_config_feat": np.zeros((80, 3, 18))}, r"not \(configurations, 4, width\)"),
        ({"node_config_feat": np.zeros((0, 4, 18))}, "node_config_feat has the shape"),
        ({"config_runtime": [1, 2]}, "config_runtime has the shape"),
        ({"config_runtime": [-1] * 80}, "negative"),
    ],
)
def test_a_bad_array_is_named(tmp_path, change, message):
    arrays = {name: array for name, array in (layout_arrays(0) | change).items() if array is not None}
    with pytest.raises(tw.StorageError, match=f"bad.npz.*{message}"):
        everything(save(tmp_path / "bad.npz", arrays))


def test_a_header_that_promises_too_much(tmp_path):
    arrays, header = tile_arrays(0), io.BytesIO()
    del arrays["node_feat"]
    npy.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (4, 10**12)})
    with zipfile.ZipFile(path := save(tmp_path / "a.npz", arrays), "a") as archive:
        archive.writestr("node_feat.npy", header.getvalue())
    with pytest.raises(tw.StorageError, match="holds less than its shape"):
        learn.read(path)


def test_damage_anywhere_is_an_error_or_harmless(tmp_path):
    path = save(tmp_path / "a.npz", tile_arrays(0, count=4, widths=(3, 9)))
    whole, expected, refused = path.read_bytes(), everything(path), 0
    for position in range(0, len(whole), 11):
        for damaged in whole[:position], whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :]:
            path.write_bytes(damaged)
            try:
                np.testing.assert_equal(everything(path), expected)
            except tw.Error:
                refused += 1
    assert refused > len(whole) // 11


def test_paths_that_hold_no_data(tmp_path, data):
    for path, message in (tmp_path, "neither a data set nor"), (tmp_path / "absent", "No such file"):
        with pytest.raises(tw.StorageError, match=message):
            learn.read(path)
    with pytest.raises(tw.Error, match="no layout graph"):
        learn.read(data / "npz/tile", "layout")


def test_a_file_named_twice_is_read_once(data):
    assert len(learn.read([data / "npz", data / "npz/tile", next((data / "npz").rglob("*.npz"))])) == 12


def test_rows_with_the_same_code_merge_and_failures_are_left_out(tmp_path):
    first, second, third, fourth = tile_rows()[:4]
    same = [dataclasses.replace(row, binary="same") for row in (first, third)]
    Dataset(tmp_path).add([dataclasses.replace(fourth, status="wrong", attempts=()), same[0], second, same[1]])
    (sample,) = learn.merged(learn.read(tmp_path))
    assert sample.times == pytest.approx([(first.relative + third.relative) / 2, second.relative])


def test_exported_files_read_back_with_the_same_order_of_times(tmp_path, data):
    export_npz(data / "ours", tmp_path)
    ours, exported = (
        sorted(sorted(graph.times() / graph.times().min()) for graph in learn.read(path, "layout"))
        for path in (data / "ours", tmp_path)
    )
    np.testing.assert_allclose(ours, exported, rtol=1e-3)


def test_other_processes_give_the_same_estimates_in_order(monkeypatch):
    monkeypatch.setattr(estimates, "ROWS_FOR_A_PROCESS", 5)
    monkeypatch.setattr(estimates, "available_threads", lambda: 2)
    rows = tile_rows()[5:30]
    expected = [vars(estimate(*row.candidate.apply(row.task))) for row in rows]
    np.testing.assert_equal([vars(each) for each in estimates.estimates(rows)], expected)
    with pytest.raises(tw.StorageError, match="matmul48 cannot be replayed"):
        estimates.estimates([dataclasses.replace(rows[0], schedules=("nonsense",)), *rows[:10]])
