from pathlib import Path

import learning_data
import pytest
import torch

from tilewright.cli import main
from tilewright.dataset import Dataset


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """These networks are tiny, and OpenMP's threads would only spin beside other tests. LightGBM shares the setting."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder with `ours`, a data set with both collections, and `npz`, laid out as TpuGraphs is."""
    folder = tmp_path_factory.mktemp("data")
    Dataset(folder / "ours").add([*learning_data.tile_rows(), *learning_data.layout_rows()])
    for seed in range(6):
        name = f"model{seed // 2}_-{seed:016x}.npz"
        learning_data.save(folder / "npz/tile/xla/train" / name, learning_data.tile_arrays(seed))
        learning_data.save(folder / f"npz/layout/nlp/random/train/net{seed}.npz", learning_data.layout_arrays(seed))
    return folder


@pytest.fixture
def tpugraphs():
    folder = Path(__file__).parents[3] / "shared/data/tpugraphs"
    if not folder.is_dir():
        pytest.skip("the sample files of TpuGraphs are not beside the repository")
    return folder


@pytest.fixture
def run(capsys):
    """Runs `tilewright dataset ...`, and gives its exit status, output and errors."""

    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["dataset", *map(str, arguments)])
        return (stop.value.code, *capsys.readouterr())

    return command
