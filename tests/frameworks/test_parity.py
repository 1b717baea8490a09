"""Whatever the installed frameworks offer, we predict and score as they do, or refuse by name."""

import inspect
import re
from functools import cache

import catboost
import catboost.metrics
import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import BASE, assert_close, make_data, native_data, parts, train

import esagg_callbacks as esagg
from esagg_callbacks.core.loss import formulas as loss_formulas
from esagg_callbacks.frameworks.lightgbm import scoring as lightgbm_objectives
from esagg_callbacks.frameworks.xgboost import scoring as xgboost_objectives

FRAMEWORK_ERRORS = (lgb.basic.LightGBMError, xgb.core.XGBoostError, catboost.CatBoostError)
pytestmark = pytest.mark.filterwarnings("ignore")


def xgboost_objectives_offered():
    """It lists them when it is given one that it lacks."""
    with pytest.raises(xgb.core.XGBoostError) as caught:
        xgb.train({"objective": "?"}, xgb.DMatrix(np.eye(2), [0, 1]), 1)
    return sorted(re.findall(r"candidate: (\S+)", str(caught.value)))


CATBOOST_NAMES = sorted(
    name
    for name, kind in vars(catboost.metrics).items()
    if inspect.isclass(kind) and issubclass(kind, catboost.metrics.BuiltinMetric)
    if not name.startswith(("Builtin", "User", "Combination")) and not name.endswith("Multiclass")
)
REQUIRED = {
    "Lq": "q=3",
    "Huber": "delta=1",
    "Tweedie": "variance_power=1.4",
    "Focal": "focal_alpha=0.3;focal_gamma=2",
    "MultiQuantile": "alpha=0.2,0.8",
    "NumErrors": "greater_than=0.5",
    "AverageGain": "top=3",
    "QueryAverage": "top=3",
    "F": "beta=2",
    "StochasticRank": "metric=NDCG",
}
CATBOOST_RANKERS = [
    "YetiRank",
    "YetiRankPairwise",
    "LambdaMart",
    "StochasticRank",
    "StochasticFilter",
]
# LightGBM, and XGBoost's metrics, cannot be asked: these are from their documentation.
OBJECTIVES = {
    "lightgbm": [
        "regression",
        "regression_l1",
        "huber",
        "fair",
        "poisson",
        "quantile",
        "mape",
        "gamma",
        "tweedie",
        "binary",
        "multiclass",
        "multiclassova",
        "cross_entropy",
        "cross_entropy_lambda",
        "lambdarank",
        "rank_xendcg",
    ],
    "xgboost": xgboost_objectives_offered(),
    "catboost": CATBOOST_NAMES + CATBOOST_RANKERS,
}
METRICS = {
    "lightgbm": [
        "l1",
        "l2",
        "rmse",
        "quantile",
        "mape",
        "huber",
        "fair",
        "poisson",
        "gamma",
        "gamma_deviance",
        "tweedie",
        "ndcg",
        "map",
        "auc",
        "average_precision",
        "r2",
        "binary_logloss",
        "binary_error",
        "auc_mu",
        "multi_logloss",
        "multi_error",
        "cross_entropy",
        "cross_entropy_lambda",
        "kullback_leibler",
    ],
    "xgboost": [
        "rmse",
        "rmsle",
        "mae",
        "mape",
        "mphe",
        "logloss",
        "error",
        "error@0.7",
        "merror",
        "mlogloss",
        "auc",
        "aucpr",
        "pre@3",
        "ndcg",
        "ndcg@3-",
        "map",
        "map@3",
        "poisson-nloglik",
        "gamma-nloglik",
        "gamma-deviance",
        "tweedie-nloglik@1.1",
        "ams@0.5",
    ],
    "catboost": CATBOOST_NAMES,
}
# The kind of labels that each name is tried on.
HINTS = {
    "relevance": "rank|ndcg|^map$|map@|pre@|Query|Pair|DCG|Yeti|Lambda|Stoch|PFound|ERR|MRR|At$"
    "|^MAP$|Gain|Group",
    "multilabel": "MultiLogloss|MultiCross",
    "multioutput": "MultiRMSE",
    "multiclass": "multi|merror|mlogloss|auc_mu|MultiClass|TotalF1",
    "interval": "aft|Aft",
    "signed_time": "cox|Cox",
    "binary": "binary|logi?s|loglo|entropy|kullback|^error|auc|precision|ams|Logloss|Entropy|Focal"
    "|AUC|^F1?$|Accur|ErrorRate|Precision|Recall|Kappa|MCC|Hinge|Hamming|ZeroOne|Brier|Gini|Ctr"
    "|LogLikeli",
}
PLAIN = {
    "lightgbm": {"positive": "tweedie", "relevance": "lambdarank"},
    "xgboost": {"positive": "reg:tweedie", "relevance": "rank:pairwise"},
    "catboost": {"positive": "RMSE", "relevance": "QueryRMSE", "multilabel": "MultiLogloss"}
    | {"multioutput": "MultiRMSE", "interval": "SurvivalAft", "signed_time": "Cox"},
}
CLASS_WEIGHTS = {
    "lightgbm": {"scale_pos_weight": 3},
    "xgboost": {"scale_pos_weight": 3},
    "catboost": {"auto_class_weights": "SqrtBalanced"},
}


def case(framework, role, name, weights):
    kind = next((kind for kind, hint in HINTS.items() if re.search(hint, name)), "positive")
    data = make_data("binary" if kind == "relevance" else kind, rows=(150, 100, 20))
    rng, spelt = np.random.default_rng(0), f"{name}:{REQUIRED[name]}" if name in REQUIRED else name
    objective = "loss_function" if framework == "catboost" else "objective"
    params = {objective: PLAIN[framework][kind]} if kind in PLAIN[framework] else {}
    metric = "metric" if framework == "lightgbm" else "eval_metric"
    params[objective if role == "objective" else metric] = spelt
    if framework == "xgboost" and "ile" in name:
        params[f"{name[4:-5]}_alpha"] = 0.7
    if framework == "catboost":
        params["learning_rate"] = 0.1
    for part in parts(data):
        part.group = [10] * (len(part.y) // 10) if kind == "relevance" else None
        if weights == "rows":
            per_group = framework == "xgboost" and part.group
            part.weight = rng.uniform(0.5, 2, len(part.group if per_group else part.y))
        elif weights == "groups" and kind == "relevance":
            part.group_weight = rng.uniform(0.5, 2, len(part.group))
    if weights == "classes":
        params |= CLASS_WEIGHTS[framework]
    applies = {"classes": kind in ("binary", "multiclass"), "groups": kind == "relevance"}
    return (data, params) if applies.get(weights, True) else None


CASES = [
    (framework, role, name, weights)
    for role, offered in (("objective", OBJECTIVES), ("metric", METRICS))
    for framework, names in offered.items()
    for name in names
    for weights in ("none", "rows", "classes", "groups")
    if case(framework, role, name, weights)
]


def own_output(native, X):
    if isinstance(native, catboost.CatBoostClassifier):
        p = native.predict_proba(X)
        return p[:, 1] if p.shape[1] == 2 else p
    return native.predict(xgb.DMatrix(X) if isinstance(native, xgb.Booster) else X)


@cache
def own_log(framework, *details):
    """Of a run without our callback. Empty if it logs nothing, and None if it does not train."""
    try:
        return train(framework, *case(framework, *details), 12, callback=None).log
    except FRAMEWORK_ERRORS:
        return None


@pytest.mark.parametrize(("framework", "role", "name", "weights"), CASES)
def test_we_reproduce_the_framework_or_refuse_by_name(framework, role, name, weights):
    if not (log := own_log(framework, role, name, weights)):
        pytest.skip("the framework itself does not train this, or logs nothing for it")
    data, params = case(framework, role, name, weights)
    try:
        run = train(framework, data, params, 12, schedule=[4, 8, 12], weighting="uniform")
        after = esagg.aggregate(
            run.booster,
            native_data(framework, data.valid),
            schedule=[4, 8, 12],
            weighting="uniform",
        )
        models = run.aggregate(), after
    except (ValueError, SystemError, catboost.CatBoostError) as error:
        assert name in REFUSED and name in f"{error} {error.__cause__}"
        return
    for model in models:
        if name not in ("multi:softmax", "binary:logitraw"):  # there we give probabilities
            assert_close(model.predict(data.test.X), own_output(model.to_native(), data.test.X))
        scoring = model.recording.scoring
        weighs_classes = weights == "classes" and framework != "catboost"
        if scoring.metric is None and (weighs_classes or name in LOGGED_OTHERWISE):
            continue
        ours = scoring.sign * model.recording.scores
        assert any(explains(ours, values[[3, 7, 11]], scoring) for values in log.values())


# A little below what the oldest releases run.
FLOORS = {
    "lightgbm": {"objective": 38, "metric": 56},
    "xgboost": {"objective": 45, "metric": 55},
    "catboost": {"objective": 67, "metric": 146},
}


@pytest.mark.parametrize("role", ["objective", "metric"])
def test_enough_cases_are_not_skipped(framework, role):
    """It asks what decides each skip, so it holds whichever process runs the cases."""
    ran = [each for each in CASES if each[:2] == (framework, role) and own_log(*each)]
    assert len(ran) >= FLOORS[framework][role]
    assert {weights for *_, weights in ran} == {"none", "rows", "classes", "groups"}


REFUSED = {"GroupQuantile", "RMSPE"}
# By default these log something other than the loss that they train, which we follow instead.
LOGGED_OTHERWISE = {"multiclassova", "reg:logistic", "binary:logitraw", "survival:aft"}


def explains(ours, logged, scoring):
    """A metric is the logged value. A loss may be logged as a root, multiple or likelihood."""
    if scoring.metric is not None and scoring.metric.loss is None:
        return np.allclose(ours, logged, rtol=1e-4)
    scaled = [np.allclose(ours / ours[0], v / v[0], rtol=1e-4) for v in (logged, logged**2)]
    shifted = [np.allclose(f * np.diff(ours), np.diff(logged), atol=1e-5) for f in (1, 2)]
    return any(scaled + shifted)


def test_link_that_a_release_changes_is_followed(live_framework, monkeypatch):
    module = lightgbm_objectives if live_framework == "lightgbm" else xgboost_objectives
    name = "poisson" if live_framework == "lightgbm" else "count:poisson"
    task, _, *rest = module._OBJECTIVES[name]
    monkeypatch.setitem(module._OBJECTIVES, name, (task, "identity", *rest))
    data = make_data("count")
    run = train(live_framework, data, {"objective": name}, X_test=data.test.X)
    after = esagg.aggregate(run.booster, data.valid.X, data.valid.y, X_test=data.test.X)
    for model in (run.aggregate(), after):
        assert_close(model.test_predictions, own_output(model.to_native(), data.test.X))


def test_loss_that_is_not_the_frameworks_gives_way_to_it(framework, monkeypatch):
    monkeypatch.setitem(loss_formulas.FORMULAS, "squared_error", loss_formulas.FORMULAS["log_cosh"])
    data = make_data()
    run = train(framework, data)
    (logged,) = run.log.values()
    for model in (run.aggregate(), esagg.aggregate(run.booster, data.valid.X, data.valid.y)):
        assert_close(model.recording.scores, logged[model.rounds - 1], 1e-4)
        assert model.recording.score_of(model.weights) <= logged.min() + 1e-6


def test_log_that_cannot_be_explained_is_an_error():
    def tamper(env):
        result = env.evaluation_result_list[0]
        changed = result[0], result[1], 2 * result[2], result[3]
        env.evaluation_result_list[0] = changed if type(result) is tuple else type(result)(*changed)

    with pytest.raises(ValueError, match=r"'l2' is not supported here.*metric="):
        train("lightgbm", make_data(), beside=lambda ours: [tamper, *ours])


def test_gaussian_reads_xgboosts_second_output_as_a_log_variance():
    if "reg:normal" not in OBJECTIVES["xgboost"]:
        pytest.skip("not in this release of XGBoost")
    run = train("xgboost", make_data(), {"objective": "reg:normal"}, loss="gaussian")
    model = run.aggregate()
    assert_close(model.recording.losses, run.log["normal-nloglik"][model.rounds - 1], 1e-4)


@pytest.mark.parametrize("custom", [True, False])
def test_named_loss_tells_whether_an_xgboost_booster_had_a_custom_objective(custom):
    def logistic(z, matrix):
        p = 1 / (1 + np.exp(-z))
        return p - matrix.get_label(), p * (1 - p)

    data = make_data("binary")
    matrix = native_data("xgboost", data.train)
    booster = xgb.train(BASE["xgboost"], matrix, 30, obj=logistic if custom else None)
    model = esagg.aggregate(booster, data.valid.X, data.valid.y, loss="log_loss", start=30)
    own = booster.inplace_predict(data.test.X)
    assert_close(model.predict(data.test.X), 1 / (1 + np.exp(-own)) if custom else own)
    assert not custom or model.recording.losses[-1] < 0.55


def test_catboost_pairs_reach_the_metric():
    data = make_data("relevance", rows=(200, 100, 10))
    rng, pools = np.random.default_rng(0), []
    for part in (data.train, data.valid):
        first = np.arange(0, len(part.y), 2)
        swap = (part.y[first] < part.y[first + 1]) ^ (rng.random(len(first)) < 0.2)
        pairs = np.column_stack([first + swap, first + 1 - swap])
        pools.append(
            catboost.Pool(part.X, part.y, group_id=np.arange(len(part.y)) // 10, pairs=pairs)
        )
    callback = esagg.CatBoostCallback(pools[1])
    booster = catboost.CatBoost(BASE["catboost"] | {"loss_function": "PairLogit", "iterations": 10})
    logged = np.array(
        booster.fit(pools[0], eval_set=pools[1], callbacks=[callback]).evals_result_["validation"][
            "PairLogit"
        ]
    )
    for model in (callback.aggregate(), esagg.aggregate(booster, pools[1])):
        assert_close(model.recording.scores, logged[model.rounds - 1], 1e-4)
        assert model.recording.score_of(model.weights) <= logged.min() + 1e-6
        assert model.report().comparison[0]["trees"] == model.n_trees


@pytest.mark.parametrize(
    ("framework", "kind", "params"),
    [
        ("lightgbm", "multiclass", {"objective": "ova", "scale_pos_weight": 4}),
        ("lightgbm", "multiclass", {"objective": "ova", "is_unbalance": True}),
        ("xgboost", "multilabel", {"objective": "binary:logistic", "scale_pos_weight": 4}),
    ],
)
def test_class_weights_reach_each_output(framework, kind, params, tmp_path):
    data = make_data(kind)
    model = train(framework, data, params).aggregate()
    p, yes = (
        model.predict(data.valid.X),
        data.valid.y if kind == "multilabel" else np.eye(3)[data.valid.y],
    )
    share = np.bincount(data.train.y) / 500 if "is_unbalance" in params else 0.2
    expected = -np.mean(yes * np.log(p) * (1 - share) / share + (1 - yes) * np.log(1 - p))
    model.recording.save(tmp_path / "recording")
    for recording in (model.recording, esagg.Recording.load(tmp_path / "recording")):
        assert recording.loss_of(model.weights) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("multiclass", {"metric": "auc_mu", "auc_mu_weights": [0, 1, 9, 5, 0, 5, 9, 1, 0]}),
        ("relevance", {"objective": "binary", "metric": "ndcg", "eval_at": [5]}),
        ("count", {"objective": "poisson", "metric": "auc"}),
    ],
    ids=str,
)
def test_lightgbm_metrics_with_a_reading_of_their_own(kind, params):
    data = make_data(kind)
    for part in parts(data) if kind == "relevance" else ():
        part.group = [10] * (len(part.y) // 10)
    run = train("lightgbm", data, params)
    (logged,) = run.log.values()
    after = esagg.aggregate(run.booster, data.valid.X, data.valid.y, group=data.valid.group)
    for model in (run.aggregate(), after):
        assert_close(-model.recording.scores[5:], logged[model.rounds[5:] - 1], 1e-4)


def test_auc_mu_that_needs_more_than_probabilities_needs_the_features():
    data = make_data("multiclass")
    params = {"metric": "auc_mu", "auc_mu_weights": [0, 1, 9, 1, 0, 1, 9, 1, 0]}
    with pytest.raises(ValueError, match=r"'auc_mu' needs raw scores.*aggregate"):
        train("lightgbm", data, params)
    run = train("lightgbm", data, params, callback=None)
    model = esagg.aggregate(run.booster, data.valid.X, data.valid.y)
    assert_close(-model.recording.scores, run.log["auc_mu"][model.rounds - 1])


def test_lightgbm_log_of_minus_infinity_is_not_followed():
    data = make_data("count")
    params = {"objective": "tweedie", "tweedie_variance_power": 1.0, "learning_rate": 0.01}
    run = train("lightgbm", data, params, 1000, stop="auto")
    losses, model = run.aggregate().recording.losses, run.aggregate()
    assert not np.isfinite(run.log["tweedie"]).any()
    assert run.booster.best_iteration == model.rounds[losses.argmin()] > 100
