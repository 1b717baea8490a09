"""Any loss's weighted gradient and curvature in the margins, as boosting needs them."""

import numpy as np

from ...exceptions import UnsupportedError
from ..checks import Array
from .scoring import Scoring
from .targets import Targets

# Differences are taken over this share of a typical residual, or else of the margins' spread.
_WIDTH_IN_RESIDUALS = 0.25
_WIDTH_IN_SPREADS = 0.1
_LONGEST_STEP = 4


def require_slopes(scoring: Scoring) -> None:
    if not scoring.rowwise and scoring.loss.traits.coupled is None:
        raise UnsupportedError(
            f"The loss {scoring.loss} returns one number, which has no gradient for each row. "
            "Have it return one loss for each row."
        )


class Slopes:
    """Margins are (outputs, rows) here, so that each output's rows lie side by side.

    `spread` is how far each output's margins vary, which is the only scale that some losses have.
    """

    def __init__(self, scoring: Scoring, targets: Targets, spread: Array) -> None:
        self._loss, self._link, self._targets = scoring.loss, scoring.link, targets
        self._weights, self._spread = scoring.loss.row_weights(targets), spread[:, None]
        self._is_exact = self._loss.has_derivatives(self._link)
        self._has_residuals = self._loss.link == self._link.name == "identity"
        self.is_quadratic = self._is_exact and self._loss.traits.quadratic

    def __call__(self, margins: Array) -> tuple[Array, Array]:
        loss, shape = self._loss, margins.shape
        if loss.traits.coupled is not None:
            parameters = loss.parameters or loss.traits.defaults
            first, second = loss.traits.coupled(margins[0], self._targets, *parameters)
            return first[None], second[None]
        if self._is_exact:
            first, second = loss.derivatives(_by_row(margins), self._targets, self._link)
            first, second = first.T.reshape(shape), second.T.reshape(shape)
            if self._link.name == "softmax":  # all classes step at once, and would overshoot
                second = 1.5 * second * (1 - second)
        else:
            first, second = self._differences(margins)
        if self._weights is None:
            return first, second
        return first * self._weights, second * self._weights

    def longest_step(self, margins: Array) -> Array:
        """For each output. Where a loss is nearly straight, Newton's step has no bound."""
        if self.is_quadratic:
            return np.full(self._spread.shape, np.inf)
        least = self._residual(margins) if self._has_residuals else self._link.name != "identity"
        return _LONGEST_STEP * np.maximum(self._spread, least)

    def _residual(self, margins: Array) -> Array:
        rows = slice(None, None, margins.shape[1] // 512 + 1)
        sizes = np.sort(np.abs(self._targets.y[rows].T - margins[:, rows]))
        return np.maximum(sizes[:, sizes.shape[1] // 2, None], self._spread / 100)

    def _differences(self, margins: Array) -> tuple[Array, Array]:
        """Wide ones, which also give a curvature to a loss that has a kink."""
        widths = _WIDTH_IN_SPREADS * self._spread
        if self._has_residuals:
            widths = _WIDTH_IN_RESIDUALS * self._residual(margins)

        def rows(z: Array) -> Array:
            return self._loss.rows(_by_row(z), self._targets, self._link)

        here, moves = rows(margins), np.diag(widths[:, 0])[:, :, None]
        above, below = (np.array([rows(margins + m) for m in side]) for side in (moves, -moves))
        second = np.maximum(above + below - 2 * here, 0) / widths**2
        # Few of a leaf's rows may lie at the kink, so all are lent some of the mean curvature.
        return (above - below) / (2 * widths), (second + second.mean(axis=1, keepdims=True)) / 2


def _by_row(margins: Array) -> Array:
    return margins[0] if len(margins) == 1 else margins.T
