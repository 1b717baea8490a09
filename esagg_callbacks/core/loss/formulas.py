"""The loss of each row, from margins `z` of shape (rows,) or (rows, outputs).

Likelihoods are written as deviances where they can be, so that a perfect fit scores zero and
tolerances relative to the loss do not depend on the units of y.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from .links import sigmoid, softmax, softplus
from .targets import Targets


def _labels(z: Array, t: Targets) -> Array:
    return t.y[:, None] if z.ndim > t.y.ndim else t.y


def _residual(z: Array, t: Targets) -> Array:
    return _labels(z, t) - z


def _known_residual(z: Array, t: Targets) -> Array:
    return np.where(np.isnan(_labels(z, t)), 0, _residual(z, t))


def _one_hot(z: Array, t: Targets) -> Array:
    return t.y[:, None] == np.arange(z.shape[1])


def _quantile(z: Array, t: Targets, *levels: float) -> Array:
    r = _residual(z, t)
    return r * (np.array(levels) - (r < 0))


def _expectile(z: Array, t: Targets, *levels: float) -> Array:
    r = _residual(z, t)
    return r**2 * np.abs(np.array(levels) - (r < 0))


def _huber(z: Array, t: Targets, delta: float) -> Array:
    size = np.abs(_residual(z, t))
    inner = np.minimum(size, delta)
    return inner * (size - inner / 2)


def _pseudo_huber(z: Array, t: Targets, slope: float) -> Array:
    square = _residual(z, t) ** 2
    return square / (np.sqrt(1 + square / slope**2) + 1)


def _fair(z: Array, t: Targets, c: float) -> Array:
    size = np.abs(_residual(z, t)) / c
    return c**2 * (size - np.log1p(size))


def _log_cosh(z: Array, t: Targets) -> Array:
    r = _residual(z, t)
    return softplus(2 * r) - r - np.log(2)


def _squared_log_error(z: Array, t: Targets) -> Array:
    return (np.log1p(np.maximum(z, -1 + 1e-6)) - np.log1p(_labels(z, t))) ** 2


def _tweedie(z: Array, t: Targets, power: float) -> Array:
    y = _labels(z, t)
    if power == 1:
        return np.exp(z) - y + y * (np.log(np.where(y > 0, y, 1)) - z)
    if power == 2:
        return y * np.exp(-z) - 1 + z - np.log(np.where(y > 0, y, 1))
    a, b = 1 - power, 2 - power
    return y**b / (a * b) - y * np.exp(a * z) / a + np.exp(b * z) / b


def _tweedie_derivatives(z: Array, t: Targets, power: float) -> tuple[Array, Array]:
    a, b = 1 - power, 2 - power
    observed, expected = _labels(z, t) * np.exp(a * z), np.exp(b * z)
    return expected - observed, b * expected - a * observed


def _logistic(z: Array, y: Array) -> Array:
    return (np.maximum(z, 0) - y * z) + np.log1p(np.exp(-np.abs(z)))


def _logistic_derivatives(z: Array, y: Array) -> tuple[Array, Array]:
    p = sigmoid(z)
    return p - y, p * (1 - p)


def _multinomial(z: Array, t: Targets) -> Array:
    columns = np.array(z.T, order="C")  # reducing over a short last axis is slow
    columns -= columns.max(axis=0)
    own = columns[t.y.astype(np.intp), np.arange(len(z))]
    return np.log(np.exp(columns, out=columns).sum(axis=0)) - own


def _focal(z: Array, t: Targets, alpha: float, gamma: float) -> Array:
    against = np.where(t.y > 0.5, -z, z)
    return np.where(t.y > 0.5, alpha, 1 - alpha) * sigmoid(against) ** gamma * softplus(against)


def _cross_entropy_lambda(z: Array, t: Targets) -> Array:
    # Here a weight is an exposure inside the likelihood; dividing undoes the weighted mean.
    exposure = t.weight_or_ones
    rate = np.maximum(exposure * softplus(z), 1e-300)
    return ((1 - t.y) * rate - t.y * np.log(-np.expm1(-rate))) / exposure


def _gaussian(z: Array, t: Targets, scale: float) -> Array:
    """`scale` times the second output is the log of the standard deviation."""
    log_sd = scale * z[:, 1]
    return log_sd + ((t.y - z[:, 0]) ** 2 * np.exp(-2 * log_sd) + np.log(2 * np.pi)) / 2


def _normal(x: Array) -> tuple[Array, Array, Array]:
    from scipy.special import ndtr

    return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), ndtr(x), ndtr(-x)


def _logistic_law(x: Array) -> tuple[Array, Array, Array]:
    below, above = sigmoid(x), sigmoid(-x)
    return below * above, below, above


def _extreme(x: Array) -> tuple[Array, Array, Array]:
    hazard = np.exp(x)
    return np.exp(x - hazard), -np.expm1(-hazard), np.exp(-hazard)


def _aft(law: Callable[[Array], tuple[Array, ...]], z: Array, t: Targets, scale: float) -> Array:
    """Accelerated failure time, on labels (lower, upper). `law` gives pdf, cdf and survival."""
    ends = (np.log(t.y.T) - z) / scale
    density, below, above = law(ends)
    mass = np.where(ends[0] > 0, above[0] - above[1], below[1] - below[0])
    exact = t.y[:, 0] == t.y[:, 1]
    return -np.log(np.maximum(np.where(exact, density[0] / (scale * t.y[:, 0]), mass), 1e-12))


def _cox(z: Array, t: Targets) -> Array:
    """Breslow's partial likelihood. A negative label is a censored time."""
    order, last = t.risk_sets
    z = z - z.max()
    at_risk = np.cumsum((np.exp(z) * t.weight_or_ones)[order])[last]
    return np.where(t.y > 0, np.log(at_risk) - z, 0)


def _pairwise(z: Array, t: Targets) -> Array:
    better, worse = t.pairs_by(z)
    return np.bincount(better, softplus(z[worse] - z[better]), len(z)) * len(z) / len(better)


def _query_mean(values: Array, t: Targets) -> Array:
    weight = t.weight_or_ones
    total = np.maximum(np.bincount(t.queries, weight), 1e-300)
    return (np.bincount(t.queries, values * weight) / total)[t.queries]


def _query_softmax(z: Array, t: Targets, beta: float) -> Array:
    z = beta * (z - _query_mean(z, t))
    mass = np.maximum(t.weight_or_ones * np.exp(z), 1e-300)
    return -t.y * np.log(mass / np.bincount(t.queries, mass)[t.queries])


def _cox_slopes(z: Array, t: Targets) -> tuple[Array, Array]:
    order, last = t.risk_sets
    risk, events = np.exp(z - z.max()) * t.weight_or_ones, (t.y > 0) * t.weight_or_ones
    hazard = np.bincount(last, events / np.maximum(np.cumsum(risk[order])[last], 1e-300), len(z))
    expected = risk * hazard[::-1].cumsum()[::-1][last]
    return expected - events, expected


def _pairwise_slopes(z: Array, t: Targets) -> tuple[Array, Array]:
    better, worse = t.pairs
    wrong = sigmoid(z[worse] - z[better])
    pull = wrong * t.weight_or_ones[better]
    bend = pull * (1 - wrong)
    first = np.bincount(worse, pull, len(z)) - np.bincount(better, pull, len(z))
    return first, np.bincount(worse, bend, len(z)) + np.bincount(better, bend, len(z))


def _query_squared_slopes(z: Array, t: Targets) -> tuple[Array, Array]:
    return 2 * t.weight_or_ones * (z - t.y - _query_mean(z - t.y, t)), 2 * t.weight_or_ones


def _query_softmax_slopes(z: Array, t: Targets, beta: float) -> tuple[Array, Array]:
    mass = np.maximum(t.weight_or_ones * np.exp(beta * (z - _query_mean(z, t))), 1e-300)
    observed = t.weight_or_ones * t.y
    expected = mass * (np.bincount(t.queries, observed) / np.bincount(t.queries, mass))[t.queries]
    return beta * (expected - observed), beta**2 * expected


class Formula(NamedTuple):
    """A loss and its traits. Nothing else asks for a loss by its name."""

    rows: Callable[..., Array]
    link: str | None = "identity"  # the scale `z` must be on; None takes any model's margins
    defaults: tuple[float, ...] = ()
    # First and second in each margin. Under a softmax the second gives the probabilities instead.
    derivatives: Callable[..., tuple[Array, Any]] | None = None
    rowwise: bool = True  # False where a row's loss depends on other rows
    # There: the derivatives of the weighted total, up to a common factor.
    coupled: Callable[..., tuple[Array, Array]] | None = None
    quadratic: bool = False  # its second derivative does not depend on the margins
    curves_alike: bool = False  # that does not depend on the label
    aliases: str = ""
    on_classes: bool = False
    per_class: bool = False  # a column of margins for each class, which the labels number
    several: str | None = None  # the loss that it names where there are more than two classes
    levels: bool = False  # its parameters are any number of levels between 0 and 1
    intervals: bool = False  # labels are a lower and an upper bound, which may be infinite
    gaps: bool = False  # some of a row's several labels may be NaN
    pairs: bool = False  # it compares the rows of a query
    of_model: bool = False  # its parameters describe the model's outputs, and not a taste
    swapped: Callable[..., tuple[float, ...]] | None = None  # its parameters if two classes swap


def _multinomial_derivatives(z: Array, t: Targets) -> tuple[Array, Array]:
    p = softmax(z)
    first = p.copy(order="K")
    first[np.arange(len(z)), t.y.astype(np.intp)] -= 1
    return first, p


FORMULAS = {
    "squared_error": Formula(
        lambda z, t: _residual(z, t) ** 2,
        derivatives=lambda z, t: (-2 * _residual(z, t), 2.0),
        quadratic=True,
        aliases="mse l2",
    ),
    "squared_error_of_known": Formula(
        lambda z, t: _known_residual(z, t) ** 2,
        derivatives=lambda z, t: (-2 * _known_residual(z, t), 2.0 * ~np.isnan(_labels(z, t))),
        quadratic=True,
        gaps=True,
    ),
    "absolute_error": Formula(lambda z, t: np.abs(_residual(z, t)), aliases="mae l1"),
    "quantile": Formula(_quantile, defaults=(0.5,), aliases="pinball", levels=True),
    "expectile": Formula(_expectile, defaults=(0.5,), levels=True),
    "huber": Formula(_huber, defaults=(1.0,)),
    "pseudo_huber": Formula(_pseudo_huber, defaults=(1.0,)),
    "fair": Formula(_fair, defaults=(1.0,)),
    "log_cosh": Formula(_log_cosh),
    "lq": Formula(lambda z, t, q: np.abs(_residual(z, t)) ** q, defaults=(2.0,)),
    "mape": Formula(
        lambda z, t, floor: np.abs(_residual(z, t)) / np.maximum(np.abs(_labels(z, t)), floor),
        defaults=(float(np.finfo(float).eps),),
    ),
    "squared_log_error": Formula(_squared_log_error),
    "squared_log1p_error": Formula(
        lambda z, t: (z - np.log1p(_labels(z, t))) ** 2,
        "expm1",
        derivatives=lambda z, t: (2 * (z - np.log1p(_labels(z, t))), 2.0),
        quadratic=True,
    ),
    "log_linear_quantile": Formula(lambda z, t, a: _quantile(np.exp(z), t, a), None, (0.5,)),
    "gaussian": Formula(_gaussian, None, (1.0,), of_model=True),
    "poisson": Formula(_tweedie, "exp", (1.0,), _tweedie_derivatives, curves_alike=True),
    "gamma": Formula(_tweedie, "exp", (2.0,), _tweedie_derivatives),
    "tweedie": Formula(_tweedie, "exp", (1.5,), _tweedie_derivatives),
    "log_loss": Formula(
        lambda z, t: _logistic(z, t.y),
        "sigmoid",
        (),
        lambda z, t: _logistic_derivatives(z, t.y),
        aliases="logloss binary_logloss cross_entropy",
        on_classes=True,
        several="multi_log_loss",
        curves_alike=True,
    ),
    "multi_log_loss": Formula(
        _multinomial,
        "softmax",
        (),
        _multinomial_derivatives,
        aliases="multi_logloss mlogloss",
        on_classes=True,
        per_class=True,
    ),
    "one_vs_all": Formula(
        lambda z, t: _logistic(z, _one_hot(z, t)),
        "sigmoid",
        derivatives=lambda z, t: _logistic_derivatives(z, _one_hot(z, t)),
        on_classes=True,
        per_class=True,
    ),
    "focal": Formula(
        _focal,
        "sigmoid",
        (0.25, 2.0),
        on_classes=True,
        swapped=lambda alpha, gamma: (1 - alpha, gamma),
    ),
    "hinge": Formula(lambda z, t: np.maximum(0, 1 - (2 * t.y - 1) * z), None, on_classes=True),
    "cross_entropy_lambda": Formula(_cross_entropy_lambda, None),
    "aft_normal": Formula(partial(_aft, _normal), None, (1.0,), intervals=True),
    "aft_logistic": Formula(partial(_aft, _logistic_law), None, (1.0,), intervals=True),
    "aft_extreme": Formula(partial(_aft, _extreme), None, (1.0,), intervals=True),
    "cox": Formula(_cox, None, rowwise=False, coupled=_cox_slopes),
    "pairwise": Formula(_pairwise, None, rowwise=False, coupled=_pairwise_slopes, pairs=True),
    "query_squared_error": Formula(
        lambda z, t: (t.y - z - _query_mean(t.y - z, t)) ** 2,
        None,
        rowwise=False,
        coupled=_query_squared_slopes,
    ),
    "query_softmax": Formula(
        _query_softmax, None, (1.0,), rowwise=False, coupled=_query_softmax_slopes
    ),
}
