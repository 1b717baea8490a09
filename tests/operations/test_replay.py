"""Replaying a finished model gives the framework's own margins, and reads the rows few times."""

import threading
from concurrent.futures import ThreadPoolExecutor

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import assert_close, make_data, margins, train

import esagg_callbacks as esagg
from esagg_callbacks.leaves import rows as leaf_rows
from esagg_callbacks.leaves import sums as leaf_sums


@pytest.mark.parametrize("in_blocks", [False, True])
def test_every_round_comes_from_the_leaves(framework, task, in_blocks, monkeypatch):
    data = make_data(task, frame=True)
    booster = train(framework, data, rounds=25, callback=None).booster
    if in_blocks:
        monkeypatch.setattr(leaf_rows, "_LOOKUP_CELLS", (1, 1))
        monkeypatch.setattr(leaf_sums, "_KEPT_CELLS", 1)
    model = esagg.aggregate(booster, data.valid.X, data.valid.y, schedule=range(1, 26))
    assert model.rounds.tolist() == list(range(1, 26))
    for rounds, ours in zip(model.rounds, model.recording.margins, strict=True):
        assert_close(ours, margins(booster, data.valid.X, rounds))
    best = esagg.aggregate(booster, data.valid.X, data.valid.y, weighting="best")
    assert best.rounds[best.weights > 0] == model.recording.losses.argmin() + 1


def test_a_tuple_in_place_of_the_features_is_named(framework):
    data = make_data(frame=True)
    booster = train(framework, data, rounds=3, callback=None).booster
    pair = data.valid.X, data.valid.y
    with pytest.raises((TypeError, ValueError), match=r"Pass X on its own|pass y_valid"):
        esagg.aggregate(booster, pair)
    with pytest.raises(TypeError, match="Pass X on its own"):
        esagg.aggregate(booster, *pair).predict(pair)


def test_wide_rows_are_not_read_for_each_round(monkeypatch):
    data, calls, real = make_data(), [], lgb.Booster.predict
    for part in data.train, data.valid:
        part.X = np.pad(part.X, ((0, 0), (0, 500)))
    booster = train("lightgbm", data, rounds=100, callback=None).booster

    def counted(self, X, **options):
        calls.append(len(X))
        return real(self, X, **options)

    monkeypatch.setattr(lgb.Booster, "predict", counted)
    esagg.aggregate(booster, data.valid.X, data.valid.y)
    assert calls.count(len(data.valid.y)) == 2  # the first round, and the leaves


def test_quantile_dmatrix_is_replayed_as_its_rows_are():
    data = make_data()
    training = xgb.QuantileDMatrix(data.train.X, data.train.y)
    valid = xgb.QuantileDMatrix(data.valid.X, data.valid.y, ref=training)
    booster = xgb.train({"max_depth": 3}, training, 20)
    expected = esagg.aggregate(booster, data.valid.X, data.valid.y)
    assert_close(
        esagg.aggregate(booster, valid).recording.predictions, expected.recording.predictions
    )


def test_threads_replay_one_lightgbm_model_at_the_same_time(monkeypatch):
    data, real, both_inside = make_data("binary"), lgb.Booster.predict, threading.Barrier(2)
    booster = train("lightgbm", data, callback=None).booster
    model = esagg.AggregatedBooster(booster, [5, 20, 40], [1, 1, 1], blend="response")
    expected = model.predict(data.test.X)

    def together(self, X, **options):
        both_inside.wait(timeout=60)
        return real(self, X, **options)

    monkeypatch.setattr(lgb.Booster, "predict", together)
    with ThreadPoolExecutor(2) as pool:
        for each in pool.map(model.predict, [data.test.X] * 2):
            assert np.array_equal(each, expected)
