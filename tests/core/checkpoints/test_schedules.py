import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import esagg_callbacks as esagg
from esagg_callbacks.core.checkpoints.recorder import plan_rounds


def due(schedule, total):
    return [r for r in range(1, total + 1) if schedule.is_due(r, 0, None)]


def test_geometric_by_ratio_needs_no_total():
    assert due(esagg.Geometric(2), 100) == [1, 2, 4, 8, 16, 32, 64]
    assert due(esagg.Geometric(), 20) == [1, 2, 3, 4, 5, 6, 7, 9, 12, 15, 18]


@settings(max_examples=50)
@given(count=st.integers(1, 80), extra=st.integers(0, 900))
def test_geometric_by_count_gives_exactly_that_many_up_to_the_total(count, extra):
    rounds = due(esagg.Geometric(count=count, total=count + extra), 1100)
    assert len(rounds) == count and rounds[-1] == count + extra


def test_best_and_last_round_are_added():
    scores = [10, 9.8, 9, 8.9, 8, 7.9, 8.5, np.nan, 9]
    assert plan_rounds(esagg.Every(4), scores, 99) == [4, 6, 8, 9]
    assert plan_rounds(esagg.OnImprovement(0.05), scores, 99) == [1, 3, 5, 6, 9]


@pytest.mark.parametrize(
    "make",
    [
        lambda: esagg.Geometric(1),
        lambda: esagg.Geometric(count=5),
        lambda: esagg.Geometric(2, count=5, total=9),
        lambda: esagg.Geometric(count=10, total=5),
        lambda: esagg.Every(0),
        lambda: esagg.Every(2.5),
        lambda: esagg.OnImprovement(-0.1),
        lambda: esagg.Patience(0),
        lambda: esagg.Patience(growth=np.nan),
        lambda: esagg.Patience(min_delta=-1),
        lambda: esagg.Patience(warmup=2.5),
        lambda: esagg.Softmax(-1),
        lambda: esagg.Softmax("best"),
        lambda: esagg.EMA(1.5),
    ],
)
def test_senseless_parameters_are_refused(make):
    with pytest.raises(ValueError, match=r"must|either|more than"):
        make()
