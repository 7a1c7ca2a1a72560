import numpy as np
import pytest
from onnx_models import floats, ints, model_of

import tilewright as tw

COUNT = 200_000


def built(body, inputs=None, **options):
    return tw.build(tw.load_onnx(model_of(body, inputs or {}, **options)))


@pytest.mark.parametrize(
    ("node", "quantiles"),
    [
        ("RandomUniform<low=2.0, high=4.0, ", [2.002, 2.5, 3, 3.998]),
        ("RandomNormal<mean=1.0, scale=0.5, ", [-0.545, 0.663, 1, 2.545]),
        ("RandomNormal<dtype=11, scale=0.5, ", [-1.545, -0.337, 0, 1.545]),
    ],
)
def test_numbers_follow_their_distribution_and_not_each_other(node, quantiles):
    kernel = built(f"y = {node} seed=1.0, shape=[{COUNT}]>() z = {node} seed=1.0, shape=[{COUNT}]>()", outputs="yz")
    (y, z), (later, _) = kernel(), kernel()
    np.testing.assert_allclose(np.quantile(y, [0.001, 0.25, 0.5, 0.999]), quantiles, atol=0.04)
    assert abs(np.corrcoef([y, z, later, np.roll(y, 1), np.roll(y, 2)]) - np.eye(5)).max() < 0.01


@pytest.mark.parametrize(("seed", "is_same"), [("seed=3.0, ", True), ("", False)])
def test_only_a_seed_repeats_the_series(seed, is_same):
    first, second = ([kernel(), kernel()] for kernel in (built(f"y = RandomUniform<{seed}shape=[9]>()") for _ in "ab"))
    assert np.array_equal(first, second) == is_same


def test_each_step_of_a_loop_draws_anew():
    step = "g (int64 i, bool on) => (more, r) { more = Identity(on) r = RandomUniform<shape=[4], dtype=11>() }"
    assert len(np.unique(built(f'y = Loop(n, "") <body = {step}>', {"n": ints(0)})(ints(50)))) == 200


def test_classes_come_as_often_as_their_weights_say():
    weights = floats([[0.1, 0, 0.6, 0.3]])
    body = f"l = Log(p) y = Multinomial<sample_size={COUNT}, seed=1.0>(l) e = Expand(p, s) z = Bernoulli<seed=1.0>(e)"
    classes, coins = built(body, {"p": weights}, outputs="yz", weights={"s": ints([COUNT, 4])})(weights)
    for shares in (np.bincount(classes[0]) / COUNT, coins.mean(0)):
        np.testing.assert_allclose(shares, weights[0], rtol=0.03)
