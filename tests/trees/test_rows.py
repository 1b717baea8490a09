"""`Rows` gives what a tuple or the framework's own container gives."""

import catboost
import numpy as np
import pytest
from kit import assert_close, containers, make_data, parts, train

import esagg_callbacks as esagg

RANKING = {
    "lightgbm": {"objective": "lambdarank"},
    "xgboost": {"objective": "rank:pairwise"},
    "catboost": {"loss_function": "QueryRMSE"},
}


def test_weights_and_offsets_mean_what_they_do_in_a_container(framework, task):
    data = make_data(task)
    for part in parts(data):
        part.weight = 1.0 + (part.X[:, 0] > 0)
        part.offset = part.X[:, 2:] / 2 if task == "multiclass" else part.X[:, 4] / 2
    model, test = train(framework, data, rounds=10).aggregate(), data.test
    expected = esagg.refit(model, *containers(framework, data)).predict(test.X, offset=test.offset)
    sets = [esagg.Rows(p.X, p.y[:, None], p.weight.tolist(), p.offset) for p in parts(data)[:2]]
    assert_close(esagg.refit(model, *sets).predict(test.X, offset=test.offset), expected, 1e-4)


def test_queries_may_be_sizes_or_ids_in_any_order(framework, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = make_data("relevance")
    for part in parts(data):
        part.group = [10] * (len(part.y) // 10)
    model = train(framework, data, RANKING[framework], 10).aggregate()
    expected = esagg.refit(model, *containers(framework, data)).predict(data.test.X)
    by_sizes, by_ids = [], []
    for part in parts(data)[:2]:
        dealt = np.arange(len(part.y)).reshape(-1, 10).T.ravel()  # each query's rows stay in order
        by_sizes.append(esagg.Rows(part.X, part.y, group=part.group))
        by_ids.append(esagg.Rows(part.X[dealt], part.y[dealt], group=(dealt // 10).astype(str)))
    for sets in (by_sizes, by_ids):
        assert_close(esagg.refit(model, *sets).predict(data.test.X), expected, 1e-4)


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"sample_weight": [1, 2]}, "sample_weight has shape"),
        ({"offset": [1, 2]}, "offset must be a number or have shape"),
        ({"y": None}, "train has no labels"),
    ],
)
def test_parts_that_do_not_fit_are_named(extras, message):
    data = make_data()
    rows = esagg.Rows(**{"X": data.train.X, "y": data.train.y} | extras)
    valid = esagg.Rows(data.valid.X, data.valid.y, offset=0 if "offset" in extras else None)
    with pytest.raises(ValueError, match=message):
        esagg.refine(train("lightgbm", data, rounds=5).booster, rows, valid)


def weighted_rows():
    data = make_data()
    return data, esagg.Rows(data.valid.X, data.valid.y, 1.0 + 9 * (data.valid.X[:, 0] > 0))


def test_aggregate_takes_rows(framework):
    data, rows = weighted_rows()
    booster = train(framework, data, rounds=10, callback=None).booster
    expected = esagg.aggregate(booster, rows.X, rows.y, sample_weight=rows.sample_weight)
    assert_close(esagg.aggregate(booster, rows).recording.losses, expected.recording.losses)


@pytest.mark.parametrize("has_eval_set", [False, True])
def test_catboosts_callback_takes_rows(has_eval_set):
    data, rows = weighted_rows()
    pool = catboost.Pool(rows.X, rows.y, weight=rows.sample_weight)
    callback = esagg.CatBoostCallback(rows, stop=None)
    model = catboost.CatBoostRegressor(10, verbose=0, allow_writing_files=False)
    options = {"eval_set": pool, "use_best_model": False} if has_eval_set else {}
    model.fit(data.train.X, data.train.y, callbacks=[callback], **options)
    expected = esagg.aggregate(model, pool).recording.losses
    assert_close(callback.aggregate().recording.losses, expected)
