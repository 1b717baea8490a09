"""Rows that cannot have grown the trees are refused, and those that did never are."""

import pickle

import catboost
import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import XGBOOST, make_data, native_data, pairs, parts, train

import esagg_callbacks as esagg

OBJECTIVES = {
    "count": {
        "lightgbm": {"objective": "poisson"},
        "xgboost": {"objective": "count:poisson"},
        "catboost": {"loss_function": "Poisson", "leaf_estimation_iterations": 10},
    }
}
SAMPLED = {
    "lightgbm": {"bagging_fraction": 0.6, "bagging_freq": 1},
    "xgboost": {"subsample": 0.6},
    "catboost": {"bootstrap_type": "Bernoulli", "subsample": 0.6},
}


def from_file(framework, booster, path):
    booster.save_model(path := str(path / "model.json"))
    if framework == "catboost":
        return catboost.CatBoost().load_model(path)
    return {"lightgbm": lgb, "xgboost": xgb}[framework].Booster(model_file=path)


def rows_of(part):
    return esagg.Rows(part.X, part.y, part.weight, part.offset, part.group)


def with_extras(kind, weight=None, offset=None):
    data, rng = make_data(kind, rows=(2500, 400, 10)), np.random.default_rng(1)
    for part in parts(data):
        part.weight = weight and weight(part, rng)
        part.offset = offset and offset(part, rng)
        if offset and kind == "count":
            part.y = rng.poisson(np.exp(part.offset + part.X[:, 0] / 2)) * 1.0
        elif offset and kind == "regression":
            part.y = part.y + part.offset
    return data


LOST = {
    "any weights": ("regression", {"weight": lambda part, rng: rng.uniform(0.5, 2, len(part.y))}),
    "whole weights": ("regression", {"weight": lambda part, rng: 1 + 4.0 * (part.X[:, 0] > 0)}),
    "class weights": ("binary", {"weight": lambda part, rng: 1 + 6.0 * part.y}),
    "exposure": ("count", {"offset": lambda part, rng: np.log(rng.uniform(2, 9, len(part.y)))}),
    "offset": ("regression", {"offset": lambda part, rng: 2 * part.X[:, 0] + part.X[:, 4]}),
    "log-odds": ("binary", {"offset": lambda part, rng: 2 * part.X[:, 4]}),
}


@pytest.mark.parametrize("is_sampled", [False, True])
@pytest.mark.parametrize("lost", LOST)
def test_a_lost_weight_or_offset_shows_in_a_model_from_a_file(
    framework, lost, is_sampled, tmp_path
):
    kind, extras = LOST[lost]
    data = with_extras(kind, **extras)
    params = OBJECTIVES.get(kind, {}).get(framework, {}) | (
        SAMPLED[framework] if is_sampled else {}
    )
    model = from_file(
        framework, train(framework, data, params, 15, callback=None).booster, tmp_path
    )
    with pytest.raises(ValueError, match=rf"does not add up.*{next(iter(extras))}"):
        esagg.refine(model, *pairs(data))
    assert esagg.refine(model, rows_of(data.train), rows_of(data.valid)).n_trees <= 15


@pytest.mark.parametrize("has_callback", [False, True])
@pytest.mark.parametrize("change", ["shuffled", "scaled", "columns"])
def test_other_labels_or_columns_show(framework, change, has_callback):
    data = make_data(rows=(1000, 300, 10))
    run, ((X, y), valid) = train(framework, data, rounds=15), pairs(data)
    rows = {"shuffled": (X, y[::-1]), "scaled": (X, 2 * y + 1), "columns": (X[:, ::-1], y)}[change]
    with pytest.raises(ValueError, match="labels or columns differ"):
        esagg.refine(run.aggregate() if has_callback else run.booster, rows, valid)


@pytest.mark.parametrize("route", ["memory", "pickle", "native", "wrapper", "refined"])
@pytest.mark.parametrize("lost", ["any weights", "offset"])
def test_what_a_callback_saw_is_asked_for_by_every_route(framework, lost, route):
    kind, extras = LOST[lost]
    data = with_extras(kind, **extras)
    model, sets = train(framework, data, rounds=8).aggregate(), map(rows_of, parts(data)[:2])
    model = {
        "memory": lambda: model,
        "pickle": lambda: pickle.loads(pickle.dumps(model)),
        "native": model.to_native,
        "wrapper": model.to_sklearn,
        "refined": lambda: esagg.refine(model, *sets).to_native(),
    }[route]()
    with pytest.raises(ValueError, match=rf"was trained with .*{next(iter(extras))}"):
        esagg.refit(model, *pairs(data))
    assert esagg.refit(model, rows_of(data.train), rows_of(data.valid)).n_trees > 1


def test_a_lost_missing_marker_shows():
    data = make_data(rows=(1000, 300, 10))
    for part in parts(data):
        part.y, part.X = part.y + 4 * (part.X[:, 0] > 1), np.where(part.X > 1, -999, part.X)
    sets = [xgb.DMatrix(*rows, missing=-999) for rows in pairs(data)]
    booster = xgb.train({"max_depth": 3}, sets[0], 15)
    with pytest.raises(ValueError, match="missing="):
        esagg.refine(booster, *pairs(data))
    final = esagg.refit(booster, sets[0], pairs(data)[1])
    assert np.corrcoef(final.predict(data.test.X), data.test.y)[0, 1] > 0.9


def test_a_custom_objective_shows_in_a_bare_booster():
    def expectile(z, rows):
        weights = np.where(z < rows.get_label(), 0.9, 0.1)
        return weights * (z - rows.get_label()), weights

    data = make_data(rows=(1000, 300, 500))
    booster = train("xgboost", data, callback=None, fit={"obj": expectile}).booster
    with pytest.raises(ValueError, match="custom objective"):
        esagg.refine(booster, *pairs(data))
    refined = esagg.refine(booster, *pairs(data), loss="expectile@0.9")
    assert np.mean(refined.predict(data.test.X) > data.test.y) > 0.7
    with pytest.raises(esagg.UnsupportedError, match="custom objective is known only"):
        esagg.refit(booster, *pairs(data), loss="expectile@0.9")


@pytest.mark.parametrize("loss", ["QueryRMSE", "YetiRank"])
def test_group_weights_that_a_pool_hides_are_asked_for(loss, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = make_data("relevance")
    for part in parts(data):
        part.group = [10] * (len(part.y) // 10)
        part.group_weight = np.random.default_rng(0).uniform(0.2, 3, len(part.group))
    model = train("catboost", data, {"loss_function": loss}, 10).aggregate()
    with pytest.raises(ValueError, match="group_weight"):
        esagg.refit(model, *(native_data("catboost", part) for part in parts(data)[:2]))
    sets = [
        esagg.Rows(part.X, part.y, part.group_weight.repeat(10), group=part.group)
        for part in parts(data)[:2]
    ]
    assert esagg.refit(model, *sets).n_trees > model.n_trees


KINDS_OF_SAMPLING = [
    ("lightgbm", {"bagging_fraction": 0.15, "bagging_freq": 1}),
    ("lightgbm", {"data_sample_strategy": "goss", "learning_rate": 0.4, "other_rate": 0.05}),
    ("lightgbm", {"bagging_freq": 1, "neg_bagging_fraction": 0.3}),
    ("lightgbm", {"lambda_l1": 3, "lambda_l2": 30, "max_delta_step": 0.3}),
    ("lightgbm", {"path_smooth": 50}),
    ("xgboost", {"subsample": 0.15}),
    ("xgboost", {"subsample": 0.5, "num_parallel_tree": 3}),
    ("xgboost", {"alpha": 3, "lambda": 30, "max_delta_step": 0.3}),
    *[("xgboost", {"subsample": 0.3, "sampling_method": "gradient_based"})] * (XGBOOST >= (3, 3)),
    ("catboost", {"bootstrap_type": "Bernoulli", "subsample": 0.15}),
    ("catboost", {"boosting_type": "Ordered", "leaf_estimation_iterations": 10}),
    ("catboost", {"posterior_sampling": True}),
]


@pytest.mark.parametrize(("framework", "params"), KINDS_OF_SAMPLING, ids=str)
def test_a_runs_own_rows_pass_in_any_order(framework, params, task, tmp_path, monkeypatch):
    # Short XGBoost runs may look monotone, which is a refusal of its own.
    monkeypatch.setattr("esagg_callbacks.frameworks.xgboost.trees.signs_shown", lambda *_: [])
    data = make_data(task, frame=framework == "catboost")
    booster = train(framework, data, params, 12, callback=None).booster
    (X, y), valid = pairs(data)
    refined = esagg.refine(from_file(framework, booster, tmp_path), (X[::-1], y[::-1]), valid)
    assert refined.n_trees > 0


@pytest.mark.parametrize("rows", [200, 500, 1500])
def test_newer_rows_of_the_same_kind_pass(framework, task, rows):
    booster = train(framework, make_data(task), rounds=12, callback=None).booster
    assert esagg.refine(booster, *pairs(make_data(task, 1, (rows, 300, 1)))).n_trees > 0


@pytest.mark.parametrize("operation", [esagg.refine, esagg.refit])
def test_explicit_pairs_are_refused_wherever_they_were_seen(operation):
    data, listed = make_data("relevance"), [(k, k + 1) for k in range(0, 300, 2)]
    sets = [esagg.Rows(p.X, p.y, group=np.arange(len(p.y)) // 10) for p in parts(data)[:2]]
    pools = [catboost.Pool(each.X, each.y, group_id=each.group, pairs=listed) for each in sets]
    model = catboost.CatBoostRanker(
        8, loss_function="PairLogit", verbose=0, allow_writing_files=False, use_best_model=False
    )
    callback = esagg.CatBoostCallback(pools[1], stop=None)
    model.fit(pools[0], eval_set=pools[1], callbacks=[callback])
    for arguments in ((model, *pools), (callback.aggregate(), *sets)):
        with pytest.raises(esagg.UnsupportedError, match="explicit pairs"):
            operation(*arguments)
