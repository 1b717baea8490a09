import numpy as np
import pytest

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
