import pickle

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import assert_close, make_data, margins, train

import esagg_callbacks as esagg


def test_min_delta_stops_where_the_frameworks_own_does(live_framework):
    data, own = make_data(), {"callback": None, "rounds": 200}
    if live_framework == "lightgbm":
        own["beside"] = lambda _: [lgb.early_stopping(4, min_delta=0.03, verbose=False)]
    else:
        own["beside"] = lambda _: [xgb.callback.EarlyStopping(rounds=4, min_delta=0.03)]
    theirs = train(live_framework, data, **own)
    ours = train(live_framework, data, rounds=200, stop=esagg.Patience(4, min_delta=0.03))
    patient = train(live_framework, data, rounds=200, stop=esagg.Patience(4))
    assert ours.booster.best_iteration == theirs.booster.best_iteration
    assert ours.callback.rounds[-1] == len(*theirs.log.values()) < patient.callback.rounds[-1]


def test_min_delta_shortens_a_catboost_run():
    runs = [
        train("catboost", make_data(), rounds=200, stop=esagg.Patience(4, min_delta=delta))
        for delta in (0.03, 0)
    ]
    log = runs[0].log["RMSE"]
    assert len(log) < len(runs[1].log["RMSE"]) and log[-5] - log[-4:].min() <= 0.03


def test_a_lucky_round_in_the_warmup_neither_stops_the_run_nor_takes_the_weight():
    data, params = make_data(), {"learning_rate": 0.03, "metric": "None"}
    lucky = margins(train("lightgbm", data, params, 3, callback=None).booster, data.valid.X)

    def metric(p, rows):
        return (
            "m",
            np.mean((p - rows.get_label()) ** 2) * (0.1 if np.allclose(p, lucky) else 1),
            False,
        )

    def run(stop):
        return train("lightgbm", data, params, 300, fit={"feval": metric}, stop=stop)

    fooled, warmed = run(esagg.Patience(20)), run(esagg.Patience(20, warmup=10))
    assert fooled.booster.best_iteration == 3 and warmed.booster.best_iteration > 50
    errors = [
        np.mean((r.aggregate().predict(data.test.X) - data.test.y) ** 2) for r in (fooled, warmed)
    ]
    assert errors[1] < 0.6 * errors[0]


def test_the_best_round_is_the_best_after_the_warmup(framework):
    run = train(framework, make_data(), rounds=200, stop=esagg.Patience(5, warmup=90))
    (log,) = run.log.values()
    best = 91 + log[90:].argmin()
    assert log.argmin() < 90 and len(log) == best + 5
    assert run.aggregate().rounds.min() > 90
    chosen = run.aggregate(weighting="best")
    assert chosen.rounds[chosen.weights.argmax()] == best


def test_a_run_that_ends_in_its_warmup_keeps_its_last_round(framework):
    data = make_data()
    run = train(framework, data, rounds=30, stop=esagg.Patience(2, warmup=40))
    assert run.aggregate().rounds.tolist() == [30]
    assert_close(run.aggregate().predict(data.test.X), margins(run.booster, data.test.X))


@pytest.mark.parametrize("stop", [esagg.Patience(np.int64(3), min_delta=0.5, warmup=2), None])
def test_a_recording_keeps_its_rule(stop):
    recording = esagg.Recording([[1.0, 2.0]], [1, 3], stop=stop)
    assert pickle.loads(pickle.dumps(recording)).progress.patience == stop
