import pickle

import numpy as np
import pytest
import xgboost as xgb
from kit import (
    assert_close,
    containers,
    learner,
    make_data,
    margins,
    native_data,
    pairs,
    parts,
    train,
)

import esagg_callbacks as esagg
from esagg_callbacks.model import training
from esagg_callbacks.operations import settling
from esagg_callbacks.operations.replay import local_rows
from esagg_callbacks.trees.registry import trees_of
from esagg_callbacks.trees.trainer import Setup


def error(model, part):
    return np.mean((model.predict(part.X) - part.y) ** 2)


def test_each_rung_gains_on_the_test_rows(framework):
    data = make_data(rows=(400, 400, 4000))
    model = train(framework, data).aggregate()
    refined = esagg.refine(model, *pairs(data))
    same_size = esagg.refit(model, *pairs(data), new_trees=False)
    final = esagg.refit(model, *pairs(data))
    assert error(final, data.test) < error(same_size, data.test) < error(refined, data.test)
    assert same_size.n_trees == refined.n_trees < final.n_trees


@pytest.mark.parametrize(
    ("framework", "kind", "params"),
    [
        ("lightgbm", "multiclass", {"feature_fraction": 0.7, "lambda_l2": 3, "max_bin": 20}),
        (
            "lightgbm",
            "binary",
            {"scale_pos_weight": 3, "interaction_constraints": [[0, 1], [2, 3]]},
        ),
        ("lightgbm", "regression", {"boosting": "dart"}),
        ("xgboost", "multiclass", {"subsample": 0.7, "lambda": 3, "max_bin": 20, "seed": 3}),
        (
            "xgboost",
            "binary",
            {"scale_pos_weight": 3, "interaction_constraints": "[[0, 1], [2, 3]]"},
        ),
        ("xgboost", "count", {"objective": "count:poisson"}),
        ("xgboost", "regression", {"booster": "dart", "rate_drop": 0.3}),
        ("catboost", "multiclass", {"rsm": 0.7, "l2_leaf_reg": 9, "class_weights": [1, 2, 3]}),
        ("catboost", "binary", {"scale_pos_weight": 3, "early_stopping_rounds": 99}),
    ],
    ids=str,
)
def test_new_trees_are_those_that_the_framework_would_train(framework, kind, params):
    data = make_data(kind, frame=framework != "catboost")
    booster = train(framework, data, params, 12, callback=None).booster
    trees, (X, y) = trees_of(booster).scaled(np.ones(5)), pairs(data)[0]
    halves = [esagg.Rows(X[:200], y[:200]), esagg.Rows(X[200:], y[200:])]
    rows = esagg.Rows.joined([local_rows(trees, half).for_training() for half in halves])
    fresh = training.train(trees.recipe, rows, 12, Setup())
    fresh = trees.adopting(fresh.scaled(np.ones(12)))
    assert_close(margins(fresh.export(), data.test.X), margins(booster, data.test.X))


def test_class_weights_are_kept_and_count_once():
    data = make_data("binary", rows=(1500, 600, 2000))
    fitted = learner("lightgbm", "binary", class_weight={0: 1, 1: 6}, verbose=-1)
    fitted.fit(data.train.X, data.train.y)
    expected = fitted.predict_proba(data.test.X)[:, 1].mean()
    saved = pickle.loads(pickle.dumps(esagg.aggregate(fitted, data.valid.X, data.valid.y)))
    data.train.weight = 1 + 5.0 * data.train.y
    recorded = train("lightgbm", data).aggregate()
    for model, sets in [
        (fitted, pairs(data)),
        (saved, pairs(data)),
        (recorded, containers("lightgbm", data)),
    ]:
        mean = esagg.refit(model, *sets).predict(data.test.X).mean()
        assert mean == pytest.approx(expected, abs=0.04)
    assert expected > data.test.y.mean() + 0.1


def test_no_validation_score_is_shown_and_the_rows_cannot_serve_again():
    data = make_data()
    model = train("lightgbm", data).aggregate()
    final = esagg.refit(model, *pairs(data))
    assert final.recording is None
    for each in (final, esagg.average([final, model])):
        with pytest.raises(esagg.MissingRowsError, match="learned from its validation rows"):
            each.report()
        with pytest.raises(ValueError, match="refitted on these validation rows"):
            esagg.refine(each, *pairs(data))


def test_leaves_that_blow_up_are_not_shipped(monkeypatch):
    data = make_data()
    model = train("lightgbm", data).aggregate()
    monkeypatch.setattr(settling, "with_more_rows", lambda *given: given[-1] * np.nan)
    with pytest.warns(esagg.AggregationWarning, match="the validated one is kept"):
        final = esagg.refit(model, *pairs(data), new_trees=False)
    assert_close(final.predict(data.test.X), esagg.refine(model, *pairs(data)).predict(data.test.X))


def test_new_trees_that_blow_up_are_not_shipped():
    def damped(z, rows):
        return (z - rows.get_label()) / 15, np.ones(len(z))

    data = make_data()  # a booster does not tell that it had a custom objective
    booster = train("xgboost", data, {"eta": 3}, callback=None, fit={"obj": damped}).booster
    with pytest.warns(esagg.AggregationWarning, match="trained afresh did worse"):
        final = esagg.refit(booster, *pairs(data))
    expected = esagg.refit(booster, *pairs(data), new_trees=False)
    assert_close(final.predict(data.test.X), expected.predict(data.test.X))


def test_a_custom_objective_needs_its_loss_and_gets_no_new_trees():
    def squared(z, rows):
        return z - rows.get_label(), np.ones(len(z))

    data = make_data()
    booster = train("lightgbm", data, {"objective": squared, "metric": "l2"}, callback=None).booster
    with pytest.raises(esagg.UnsupportedError, match="Pass loss="):
        esagg.refit(booster, *pairs(data), new_trees=False)
    with pytest.raises(esagg.UnsupportedError, match="parameters cannot be recovered"):
        esagg.refit(booster, *pairs(data), loss="squared_error")
    final = esagg.refit(booster, *pairs(data), loss="squared_error", new_trees=False)
    assert error(final, data.test) < error(booster, data.test)


@pytest.mark.parametrize("params", [{"eta": 0.1}, {"lambda": 10}, {"alpha": 1}])
def test_a_loaded_xgboost_model_is_known_though_it_has_been_evaluated(params):
    data = make_data()
    trained = native_data("xgboost", data.train)
    loaded = xgb.Booster(model_file=xgb.train(params, trained, 10).save_raw("json"))
    loaded.eval(trained)
    with pytest.raises(esagg.UnsupportedError, match="parameters cannot be recovered"):
        esagg.refit(loaded, *pairs(data))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"tree_method": "exact"},
        {"num_parallel_tree": 2},
        {"objective": "reg:absoluteerror"},
        {"objective": "count:poisson"},
    ],
)
def test_an_xgboost_model_with_default_parameters_gets_new_trees(params):
    data = make_data("count")
    booster = xgb.train(params, native_data("xgboost", data.train), 10)
    without = esagg.refit(booster, *pairs(data), new_trees=False)
    assert esagg.refit(booster, *pairs(data)).n_trees > without.n_trees


def test_weights_for_one_set_alone_are_ambiguous():
    data = make_data()
    trained, valid = pairs(data)
    with pytest.raises(ValueError, match="train has sample weights and valid has none"):
        esagg.refit(train("lightgbm", data).booster, (*trained, np.arange(500)), valid)


def test_category_statistics_that_have_seen_the_labels_do_not_spoil_the_gain():
    data, rng = make_data("binary", 2, (1000, 600, 4000), frame=True), np.random.default_rng(0)
    for part in parts(data):  # noise with so many values that its statistics nearly give the label
        part.X = part.X.assign(noise=rng.integers(600, size=len(part.y)).astype(str))
        part.X = part.X.astype({"noise": "category"})
    model = train("catboost", data, {"learning_rate": 0.15}, 60).aggregate()
    assert model.feature_importances_[-1] > 0.01  # the trees do split on the noise
    models = [
        model,
        esagg.refine(model, *containers("catboost", data)),
        esagg.refit(model, *containers("catboost", data), new_trees=False),
        esagg.refit(model, *pairs(data)),
    ]
    predictions = [each.predict(data.test.X) for each in models]
    before, *after = esagg.Recording(predictions, data.test.y, loss="log_loss", raw=False).losses
    assert max(after) < before
    with pytest.raises(esagg.UnsupportedError, match=r"as \(X, y\)"):
        esagg.refit(model, *(native_data("catboost", part) for part in parts(data)[:2]))
