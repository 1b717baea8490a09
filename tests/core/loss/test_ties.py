"""The order of the rows within a query changes no weight."""

from itertools import permutations

import numpy as np
import pytest
from kit import assert_close, containers, make_data, train

import esagg_callbacks as esagg
from esagg_callbacks.core.loss import IDENTITY, Loss, Scoring, Targets
from esagg_callbacks.core.loss.metrics import parse_metric

RANKERS = {
    "lightgbm": {"objective": "lambdarank", "num_leaves": 3, "eval_at": 3},
    "xgboost": {"objective": "rank:ndcg", "max_depth": 2, "eval_metric": "map@3"},
    "catboost": {"loss_function": "QueryRMSE", "depth": 2, "eval_metric": "NDCG:top=3"},
}


def ranked(size, order):
    """`order` is 1 for each query's best rows first, -1 for its worst, and 0 for any."""
    data = make_data("binary", rows=(300, 300, 50))
    data.kind, valid = "relevance", data.valid
    data.train.group = valid.group = [size] * (300 // size)
    rows = np.lexsort((-order * valid.y, np.arange(300) // size))
    valid.X, valid.y = valid.X[rows], valid.y[rows]
    return data


@pytest.mark.parametrize("size", [10, 60])
def test_weights_do_not_depend_on_the_order(framework, size):
    found = []
    for order in 1, -1:
        run = train(framework, data := ranked(size, order), RANKERS[framework], rounds=12)
        model, sets = run.aggregate(), containers(framework, data)
        after = esagg.aggregate(run.booster, sets[1])
        found.append([model.weights, after.weights, esagg.refine(model, *sets).weights])
    for a, b in zip(*found, strict=True):
        assert_close(a, b)


def test_the_figures_and_the_boosters_best_round_are_the_frameworks_own(live_framework):
    params = RANKERS[live_framework]
    run = train(live_framework, ranked(10, 1), params, rounds=12, stop=esagg.Patience(50))
    (logged,), model = run.log.values(), run.aggregate()
    assert_close(-model.recording.scores, logged[model.rounds - 1])
    best = run.booster.best_iteration + (live_framework == "xgboost")
    assert best == logged.argmax() + 1 < model.members[0].n_rounds


@pytest.mark.parametrize("metric", ["ndcg@2", "map@3"])
def test_ties_score_their_mean_over_all_orders(metric):
    y, margins = np.array([1.0, 0, 0, 1]), np.array([5.0, 5, 5, 1])
    scoring = Scoring(Loss("pairwise"), IDENTITY, parse_metric(metric))
    orders = map(list, permutations(range(4)))
    each = [scoring.metric_value(margins[k], Targets(y[k], None, np.zeros(4, int))) for k in orders]
    many = Targets(np.tile(y, 1000), None, np.arange(4000) // 4)
    found = scoring.for_choosing().metric_value(np.tile(margins, 1000), many)
    assert found == pytest.approx(np.mean(each), abs=0.01)
    assert scoring.metric_value(np.tile(margins, 1000), many) > found + 0.1
