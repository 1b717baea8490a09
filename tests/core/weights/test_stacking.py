import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from scipy.special import expit, softmax

import esagg_callbacks as esagg


def collinear_path(seed, count=40, rows=400, wobble=1e-3, outputs=()):
    """Checkpoints that approach the signal, then drift into noise, each much like the last."""
    rng = np.random.default_rng(seed)
    signal, noise = rng.normal(size=(2, rows, *outputs))
    t = np.linspace(0.05, 3, count).reshape(-1, *[1] * signal.ndim)
    steps = wobble * rng.normal(size=(count, *signal.shape)).cumsum(axis=0)
    return signal * (1 - np.exp(-2 * t)) + 0.15 * t**2 * noise + steps, signal, rng


def relative_gap(path, weights, gradient, loss):
    """Frank and Wolfe's bound on how far the loss is above its minimum over the simplex."""
    slopes = path.reshape(len(path), -1) @ gradient.ravel() / path.shape[1]
    return (weights @ slopes - slopes.min()) / loss


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10_000),
    kind=st.sampled_from(["squared", "binary", "multiclass", "poisson"]),
    count=st.sampled_from([2, 10, 60, 300]),
    wobble=st.sampled_from([0, 1e-9, 1e-5, 1e-2]),
)
def test_stacking_is_optimal_on_nearly_collinear_checkpoints(seed, kind, count, wobble):
    path, signal, rng = collinear_path(
        seed, count, wobble=wobble, outputs=(3,) * (kind == "multiclass")
    )
    y, loss, gradient = {
        "squared": lambda: (signal + rng.normal(size=400), "squared_error", lambda z: 2 * (z - y)),
        "binary": lambda: (rng.random(400) < expit(signal), "log_loss", lambda z: expit(z) - y),
        "poisson": lambda: (rng.poisson(np.exp(signal)), "poisson", lambda z: np.exp(z) - y),
        "multiclass": lambda: (
            (signal + rng.gumbel(size=signal.shape)).argmax(axis=1),
            "log_loss",
            lambda z: softmax(z, axis=1) - np.eye(3)[y],
        ),
    }[kind]()
    recording = esagg.Recording(path, y, loss=loss)
    weights = recording.weights("stack")
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    blend = np.tensordot(weights, path, 1)
    assert relative_gap(path, weights, gradient(blend), recording.loss_of(weights)) < 1e-6


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_stacking_a_kinked_loss_reaches_the_linear_programs_optimum(seed, level):
    path, signal, rng = collinear_path(seed, 25, 300, wobble=0.05)
    y = signal + rng.standard_t(3, size=300)
    costs = np.r_[np.zeros(25), np.full(300, level), np.full(300, 1 - level)] / 300
    equalities = np.block([[path.T, np.eye(300), -np.eye(300)], [np.ones(25), np.zeros(600)]])
    optimum = linprog(costs, A_eq=equalities, b_eq=np.r_[y, 1]).fun
    recording = esagg.Recording(path, y, loss=f"quantile@{level}")
    assert recording.loss_of(recording.weights("stack")) == pytest.approx(optimum, rel=2e-4)


@pytest.mark.parametrize("loss", ["cox", "pairwise", "huber@0.5"])
def test_stacking_without_derivatives_matches_a_general_solver(loss):
    path, signal, rng = collinear_path(0, 20, wobble=0.1)
    y = (
        np.exp(rng.normal(size=400) - signal)
        if loss == "cox"
        else (signal + rng.normal(size=400)).round()
    )
    recording = esagg.Recording(path, y, loss=loss, group=[20] * 20)
    constraint = {"type": "eq", "fun": lambda w: w.sum() - 1}
    found = minimize(
        recording.loss_of,
        np.full(20, 0.05),
        bounds=[(0, 1)] * 20,
        constraints=constraint,
        tol=1e-12,
    )
    assert recording.loss_of(recording.weights("stack")) <= found.fun * (1 + 1e-6)


def test_identical_perfect_and_exploded_checkpoints_are_no_trouble():
    path, signal, _ = collinear_path(0, 5)
    assert esagg.Recording([signal] * 4, signal).weights().sum() == pytest.approx(1)
    perfect = esagg.Recording([*path, signal, path[0] * 1e140, path[0] * np.nan], signal)
    for weighting in ("auto", "stack", "greedy", "softmax", "best"):
        assert perfect.weights(weighting)[5] == pytest.approx(1)
    assert perfect.weights("uniform")[-1] == 0
    with pytest.raises(ValueError, match="diverged"):
        esagg.Recording([signal * np.nan] * 2, signal).weights()


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.parametrize(
    "weighting", ["auto", "stack", "greedy", "softmax", "rank", esagg.Softmax("cv")]
)
def test_weights_do_not_depend_on_the_units_of_y(weighting, loss, scale):
    path, signal, rng = collinear_path(1, wobble=0.02)
    y = signal + rng.normal(size=400)
    plain, scaled = (
        esagg.Recording(path * s, y * s, loss=loss).weights(weighting) for s in (1, scale)
    )
    np.testing.assert_allclose(scaled, plain, atol=1e-6 if loss == "squared_error" else 1e-4)
