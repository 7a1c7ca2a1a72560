import pytest
from property.flow import check


@pytest.mark.parametrize("seed", [1, 3, 5, 7])
def test_random_control_flow_matches_onnx_runtime(seed):
    check(seed)
