from dataclasses import replace

import numpy as np
import pytest

from esagg_callbacks.core.loss.formulas import FORMULAS
from esagg_callbacks.core.loss.links import Link
from esagg_callbacks.core.loss.losses import parse_loss
from esagg_callbacks.core.loss.scoring import Scoring
from esagg_callbacks.core.loss.slopes import Slopes
from esagg_callbacks.core.loss.targets import Targets


@pytest.mark.parametrize(
    "name",
    [
        *("squared_error", "poisson", "multi_log_loss", "one_vs_all", "pseudo_huber", "gaussian"),
        *("cox", "pairwise", "query_squared_error", "query_softmax@0.5"),
    ],
)
def test_the_gradient_is_that_of_the_weighted_loss(name):
    rng, loss = np.random.default_rng(0), parse_loss(name)
    outputs = 3 if loss.traits.per_class else 1 + (name == "gaussian")
    y = rng.integers(3, size=24) * 1.0
    y = (y + 1) * rng.choice([1, -1], 24) if name == "cox" else y
    targets = Targets(y, rng.uniform(0.5, 2, 24), np.arange(24) // 6)
    scoring, z = Scoring(loss, Link(loss.link or "identity")), rng.normal(size=(outputs, 24))

    def value(margins):
        return scoring.loss_value(np.squeeze(margins.T), targets)

    moves = 1e-6 * np.eye(z.size).reshape(-1, *z.shape)
    expected = np.array([value(z + move) - value(z - move) for move in moves])
    first, second = Slopes(scoring, targets, np.full(outputs, 0.01))(z)
    directions = [each.ravel() / np.linalg.norm(each) for each in (first, expected)]
    np.testing.assert_allclose(*directions, atol=5e-3 if name == "pseudo_huber" else 1e-5)
    assert (second >= 0).all()


ROWS = 12
EXACT = [name for name, formula in FORMULAS.items() if formula.derivatives]
COUPLED = [name for name, formula in FORMULAS.items() if formula.coupled]


def problem(loss, outputs=1, weighted=True):
    """Margins as (outputs, rows), and labels with ties, zeros, gaps or censoring, as fit."""
    rng, traits = np.random.default_rng(0), loss.traits
    several = outputs > 1 and not traits.per_class
    classes = 2 if traits.on_classes and not traits.per_class else 3
    y = rng.integers(classes, size=(ROWS, outputs) if several else ROWS) * 1.0
    if loss.name == "cox":
        y = (y + 1) * rng.choice([1, 1, -1], ROWS)
    if traits.gaps and several:
        y[::3, 0] = np.nan
    weight = rng.uniform(0.5, 2, ROWS) if weighted else None
    return rng.normal(size=(outputs, ROWS)), Targets(y, weight, rng.permutation(ROWS) // 4)


def ours_and_numerical(loss, link, z, targets):
    """Our gradient and curvature, and those of the weighted total by central differences."""
    weight, width = loss.row_weights(targets), 1e-3

    def total(margins):
        rows = loss.rows(np.squeeze(margins.T), targets, link)
        return rows.sum() if weight is None else rows @ weight

    moves = width * np.eye(z.size).reshape(-1, *z.shape)
    above, below = (np.reshape([total(z + m) for m in side], z.shape) for side in (moves, -moves))
    ours = Slopes(Scoring(loss, link), targets, np.ones(len(z)))(z)
    return *ours, (above - below) / (2 * width), (above + below - 2 * total(z)) / width**2


def assert_equal(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def check_exact(loss, link, z, targets):
    first, second, gradient, diagonal = ours_and_numerical(loss, link, z, targets)
    assert_equal(first, gradient)
    # The classes of a softmax all step at once, so their curvature is raised by half.
    assert_equal(second, diagonal * (1.5 if link.name == "softmax" else 1))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("name", [*EXACT, "tweedie@1.2"])
def test_derivatives_are_those_of_the_loss(name, several, weighted):
    loss = parse_loss(name)
    outputs = 3 + several if loss.traits.per_class else 1 + several
    check_exact(loss, Link(loss.link), *problem(loss, outputs, weighted))


@pytest.mark.parametrize(
    ("name", "outputs", "scale", "weights"),
    [
        ("log_loss", 1, 2.0, {"class_weights": (1, 3)}),
        ("log_loss", 2, 1.0, {"output_weights": ((1, 4), (2, 1))}),
        ("one_vs_all", 3, 0.5, {"output_weights": ((1, 4),)}),
        ("multi_log_loss", 3, 1.0, {"class_weights": (1, 3, 2)}),
    ],
)
def test_derivatives_follow_class_weights_and_the_scale_of_the_link(name, outputs, scale, weights):
    loss = replace(parse_loss(name), **weights)
    check_exact(loss, Link(loss.link, scale), *problem(loss, outputs))


def test_the_softmax_gives_the_probabilities_that_make_up_its_whole_hessian():
    loss, link = parse_loss("multi_log_loss"), Link("softmax")
    z, targets = problem(loss, 3)
    p = loss.derivatives(z.T, targets, link)[1]
    for k, unit in enumerate(np.eye(3)):
        above, below = (loss.derivatives(z.T + m * unit, targets, link)[0] for m in (1e-4, -1e-4))
        assert_equal(p[:, [k]] * (unit - p), (above - below) / 2e-4)


def left_out(loss, z, targets):
    """What each row's curvature leaves out, which makes it an upper bound.

    A row also moves the mean or the sum that it is measured against, and that eases its loss.
    """
    y, weight = targets.y, targets.weight_or_ones
    together = targets.group[:, None] == targets.group
    if loss.name == "cox":
        risks = (np.abs(y) >= np.abs(y)[:, None]) * weight * np.exp(z)
        return (weight * (y > 0)) @ (risks / risks.sum(axis=1, keepdims=True)) ** 2
    if loss.name == "query_squared_error":
        return 2 * weight**2 / (together @ weight)
    if loss.name == "query_softmax":
        (beta,) = loss.parameters or loss.traits.defaults
        mass = weight * np.exp(beta * z)
        return beta**2 * (together @ (weight * y)) * (mass / (together @ mass)) ** 2
    return 0


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", [*COUPLED, "query_softmax@0.5"])
def test_coupled_slopes_are_the_gradient_and_a_known_bound_of_the_diagonal(name, weighted):
    loss = parse_loss(name)
    z, targets = problem(loss, weighted=weighted)
    first, second, gradient, diagonal = ours_and_numerical(loss, Link(), z, targets)
    # The pairwise loss is a mean over pairs, and its slopes are those of their sum.
    factor = len(targets.pairs[0]) / ROWS if loss.traits.pairs else 1
    assert_equal(first, factor * gradient)
    assert_equal(second, factor * diagonal + left_out(loss, z[0], targets))
