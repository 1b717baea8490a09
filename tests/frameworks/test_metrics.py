"""The metric and class weights that the user gave the framework."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import assert_close, make_data, margins, parts, train
from scipy.special import expit
from sklearn import metrics
from sklearn.datasets import make_classification

import esagg_callbacks as esagg

CASES = [
    *[("lightgbm", "binary", name) for name in ("auc", "average_precision", "binary_error", "l2")],
    *[("lightgbm", "regression", name) for name in ("mae", "huber", "quantile", "mape")],
    *[("lightgbm", "multiclass", name) for name in ("multi_error", "auc_mu")],
    *[("xgboost", "binary", name) for name in ("auc", "aucpr", "error@0.6", "rmse")],
    *[("xgboost", "regression", name) for name in ("mae", "mape", "mphe")],
    *[("xgboost", "multiclass", name) for name in ("merror", "auc")],
    *[("catboost", "binary", name) for name in ("AUC", "PRAUC", "F1", "Accuracy")],
    *[("catboost", "regression", name) for name in ("MAE", "R2", "Quantile:alpha=0.7")],
    ("catboost", "multiclass", "TotalF1"),
]


def metric_param(framework, name):
    return {"metric" if framework == "lightgbm" else "eval_metric": name}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("framework", "task", "name"), CASES)
def test_aggregate_is_at_least_as_good_as_the_best_round_in_the_users_metric(
    framework, task, name, weighted
):
    data = make_data(task, rows=(300, 200, 10))
    for part in parts(data) if weighted else ():
        part.weight = np.random.default_rng(0).uniform(0.5, 2, len(part.y))
    run = train(framework, data, metric_param(framework, name), 25)
    logged = next(v for key, v in run.log.items() if len(run.log) == 1 or key.startswith(name))
    after = esagg.aggregate(
        run.booster, data.valid.X, data.valid.y, sample_weight=data.valid.weight
    )
    for model in (run.aggregate(), after):
        recording, sign = model.recording, model.recording.scoring.sign
        assert_close(sign * recording.scores[5:], logged[model.rounds[5:] - 1], 1e-4)
        assert recording.score_of(model.weights) <= (sign * logged).min() + 1e-5


@pytest.mark.parametrize(
    ("options", "score"),
    [
        ({"metric": "auc"}, metrics.roc_auc_score),
        ({"metric": "average_precision"}, metrics.average_precision_score),
        ({"metric": "f1"}, lambda y, p: metrics.f1_score(y, p > 0.5)),
        (
            {"metric": metrics.d2_absolute_error_score, "maximize": True},
            metrics.d2_absolute_error_score,
        ),
    ],
)
def test_metric_option_overrides_the_frameworks(framework, options, score):
    data = make_data("binary")
    run = train(framework, data, rounds=25, **options)
    rounds = [expit(margins(run.booster, data.valid.X, r)) for r in range(1, 26)]
    best = max(score(data.valid.y, p) for p in rounds)
    assert score(data.valid.y, run.aggregate().predict(data.valid.X)) >= best - 1e-6


def median_error(y, values):
    return float(np.median(np.abs(y - values)))


class MedianError:
    def is_max_optimal(self):
        return False

    def evaluate(self, approxes, target, weight):
        return median_error(np.array(target), np.array(approxes[0])), 1.0

    def get_final_error(self, error, weight):
        return error


def xgboost_median(values, data):
    return "median", median_error(data.get_label(), values)


@pytest.mark.filterwarnings("ignore:.*(numba|Failed to optimize)")
@pytest.mark.parametrize(
    ("framework", "options"),
    [
        (
            "lightgbm",
            {"fit": {"feval": lambda p, d: ("median", median_error(d.get_label(), p), False)}},
        ),
        ("xgboost", {"fit": {"custom_metric": xgboost_median, "maximize": False}}),
        ("xgboost", {"fit": {"custom_metric": xgboost_median, "early_stopping_rounds": 99}}),
        ("xgboost", {"fit": {"custom_metric": xgboost_median}, "maximize": False}),
        ("catboost", {"params": {"eval_metric": MedianError()}}),
    ],
)
def test_metric_function_in_the_script_is_honoured(framework, options):
    data = make_data()
    run = train(framework, data, **options)
    logged = run.log.get("median", run.log.get("MedianError"))
    model = run.aggregate()
    assert logged.argmin() + 1 in model.rounds
    assert median_error(data.valid.y, model.predict(data.valid.X)) <= logged.min() + 1e-5
    assert model.report().to_dict()["metrics"]["aggregate_cross_fitted"] > 0


def test_direction_of_a_custom_xgboost_metric_is_never_guessed():
    with pytest.raises(ValueError, match="maximize="):
        train("xgboost", make_data(), fit={"custom_metric": xgboost_median})


def test_xgboost_follows_the_metric_that_its_early_stopping_names():
    stopper = xgb.callback.EarlyStopping(rounds=99, metric_name="auc")
    run = train(
        "xgboost",
        make_data("binary"),
        {"eval_metric": ["auc", "error"]},
        beside=lambda ours: [*ours, stopper],
    )
    assert run.aggregate().recording.scoring.metric_name == "auc"


RARE = [
    ("lightgbm", {"objective": "binary", "scale_pos_weight": 99}),
    ("lightgbm", {"objective": "binary", "is_unbalance": True}),
    ("xgboost", {"objective": "binary:logistic", "scale_pos_weight": 99}),
    ("catboost", {"loss_function": "Logloss", "scale_pos_weight": 99}),
    ("catboost", {"loss_function": "Logloss", "auto_class_weights": "Balanced"}),
]


@pytest.mark.parametrize(("framework", "params"), RARE, ids=str)
def test_class_weights_reach_the_loss_so_rare_positives_do_not_collapse_it(framework, params):
    data = make_data("rare", rows=(6000, 4000, 10))
    slow = {"eta": 0.03} if framework == "xgboost" else {"learning_rate": 0.03}
    floor = {"min_data_in_leaf": 100, "num_leaves": 4} if framework == "lightgbm" else {}
    model = train(framework, data, params | slow | floor, rounds=400, stop="auto").aggregate()
    assert model.weights @ model.rounds > 15
    ratio = params.get("scale_pos_weight") or (1 - data.train.y.mean()) / data.train.y.mean()
    weights = np.where(data.valid.y, ratio, 1)
    expected = metrics.log_loss(data.valid.y, model.predict(data.valid.X), sample_weight=weights)
    assert model.recording.loss_of(model.weights) == pytest.approx(expected, rel=1e-4)


def test_class_weight_of_the_lightgbm_wrapper_reaches_the_loss():
    data, callback = make_data("rare", rows=(3000, 2000, 10)), esagg.LightGBMCallback()
    wrapper = lgb.LGBMClassifier(class_weight={0: 1, 1: 50}, n_estimators=9, verbose=-1)
    wrapper.fit(
        data.train.X, data.train.y, eval_set=[(data.valid.X, data.valid.y)], callbacks=[callback]
    )
    for model in (callback.aggregate(), esagg.aggregate(wrapper, data.valid.X, data.valid.y)):
        assert model.recording.scoring.loss.class_weights == (1, 50)


def test_weights_that_undo_a_downsampling_are_not_class_weights():
    data = make_data("binary", rows=(2000, 1000, 10))
    kept = (data.train.y == 1) | (np.arange(2000) % 5 == 0)
    data.train.X, data.train.y = data.train.X[kept], data.train.y[kept]
    data.train.weight = np.where(data.train.y, 1, 5)
    run = train("lightgbm", data)
    model = run.aggregate()
    assert_close(model.recording.losses, run.log["binary_logloss"][model.rounds - 1])


@pytest.mark.parametrize("online", [False, True])
def test_auc_takes_over_where_even_the_weighted_loss_collapses(online):
    X, y = make_classification(
        16000, n_informative=10, weights=[0.99], class_sep=0.8, random_state=0
    )
    data = make_data("binary")
    data.train.X, data.train.y, data.valid.X, data.valid.y = X[:9000], y[:9000], X[9000:], y[9000:]
    params = {"is_unbalance": True, "learning_rate": 0.1, "num_leaves": 31, "min_data_in_leaf": 20}
    with pytest.warns(UserWarning, match="AUC is followed instead"):
        run = train("lightgbm", data, params, 120, online=online)
        after = esagg.aggregate(run.booster, data.valid.X, data.valid.y)
    assert after.recording.losses.argmin() < 5
    rounds = [
        run.booster.predict(data.valid.X, num_iteration=r, raw_score=True) for r in (1, 60, 120)
    ]
    first, *later = (metrics.roc_auc_score(data.valid.y, z) for z in rounds)
    for model in (run.aggregate(X_valid=data.valid.X), after):
        ours = metrics.roc_auc_score(data.valid.y, model.predict(data.valid.X, raw=True))
        assert ours >= max(later) > first


@pytest.mark.parametrize("online", [False, True])
def test_saturated_probabilities_are_replayed_on_request(online):
    data = make_data("rare", rows=(6000, 4000, 10))
    params = {"objective": "binary", "is_unbalance": True, "learning_rate": 1.0}
    options = {"schedule": [2, 3, 5, 8, 13], "online": online, "weighting": "uniform"}
    run = train("lightgbm", data, params, **options)
    assert np.ptp(run.aggregate().weights) < 1e-12
    with pytest.raises(ValueError, match="validation rows"):
        run.aggregate(X_valid=data.valid.X[::-1])
    replayed = run.aggregate(X_valid=data.valid.X)
    exact = np.array(
        [
            run.booster.predict(data.valid.X, num_iteration=r, raw_score=True)
            for r in replayed.rounds
        ]
    )
    assert np.abs(exact).max() > 100
    if not online:
        assert_close(replayed.recording.predictions, exact)


def test_xgboost_survival_metric_is_followed():
    name = "interval-regression-accuracy"
    run = train(
        "xgboost", make_data("interval"), {"objective": "survival:aft", "eval_metric": name}
    )
    model = run.aggregate()
    assert_close(-model.recording.scores, run.log[name][model.rounds - 1])
