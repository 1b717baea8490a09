"""Each built-in objective: our loss against the framework's log, our link against its output."""

import catboost
import numpy as np
import pytest
import xgboost as xgb
from kit import (
    XGBOOST,
    assert_close,
    assert_keeps_what_was_weighted,
    make_data,
    margins,
    native_data,
    parts,
    prefix_blend,
    refused,
    train,
)

import esagg_callbacks as esagg
from esagg_callbacks.frameworks.catboost import scoring as catboost_objectives


def same(values):
    return values


def up_to_a_constant(factor=1.0):
    """A deviance and a log-likelihood differ by what does not depend on the model."""
    return lambda values: (values - values[0]) * factor, lambda logged: logged - logged[0]


up_to_a_factor = (lambda values: values / values[0],) * 2
ROOT = np.sqrt
# (kind of labels, parameters, what turns our loss into the logged value)
LIGHTGBM = [
    ("regression", {"objective": "mse"}, same),
    ("regression", {"objective": "l2_root", "metric": "rmse"}, ROOT),
    ("regression", {"objective": None, "application": "mae"}, same),
    ("regression", {"objective": "huber", "alpha": 0.7}, same),
    ("regression", {"objective": "fair", "fair_c": 2}, same),
    ("regression", {"objective": "quantile", "alpha": 0.8}, same),
    ("regression", {"objective": "mape"}, same),
    ("positive", {"objective": "regression", "reg_sqrt": True}, same),
    ("count", {"objective": "poisson"}, up_to_a_constant()),
    ("positive", {"objective": "gamma"}, up_to_a_constant()),
    ("count", {"objective": "tweedie", "tweedie_variance_power": 1.3}, up_to_a_constant()),
    ("binary", {"sigmoid": 2.5}, same),
    ("probability", {"objective": "xentropy"}, same),
    ("probability", {"objective": "cross_entropy_lambda"}, None),
    ("multiclass", {"objective": "softmax"}, same),
    ("multiclass", {"objective": "ova", "sigmoid": 0.7}, None),
]
XGB = [
    ("regression", {}, ROOT),
    ("regression", {"objective": "reg:absoluteerror"}, same),
    ("regression", {"objective": "reg:pseudohubererror", "huber_slope": 2}, same),
    ("positive", {"objective": "reg:squaredlogerror"}, ROOT),
    ("regression", {"objective": "reg:quantileerror", "quantile_alpha": 0.8}, same),
    ("regression", {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.5, 0.6]}, same),
    ("regression", {"objective": "reg:expectileerror", "expectile_alpha": 0.8}, same),
    ("regression", {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.8]}, same),
    ("multioutput", {}, ROOT),
    ("multioutput", {"multi_strategy": "multi_output_tree"}, ROOT),
    ("count", {"objective": "count:poisson"}, up_to_a_constant()),
    ("positive", {"objective": "reg:gamma", "eval_metric": "gamma-nloglik"}, up_to_a_constant()),
    ("count", {"objective": "reg:tweedie", "tweedie_variance_power": 1.3}, up_to_a_constant()),
    ("probability", {"objective": "reg:logistic", "eval_metric": "logloss"}, same),
    ("binary", {"objective": "binary:logitraw"}, None),
    ("binary", {"objective": "binary:hinge"}, None),
    ("multilabel", {"objective": "binary:logistic"}, same),
    ("multiclass", {"objective": "multi:softmax"}, same),
    ("multiclass", {"multi_strategy": "multi_output_tree"}, same),
    *[
        (
            "interval",
            {
                "objective": "survival:aft",
                "aft_loss_distribution": law,
                "aft_loss_distribution_scale": 1.2,
                "eval_metric": "aft-nloglik",
            },
            same,
        )
        for law in ("normal", "logistic", "extreme")
    ],
]
CATBOOST = [
    ("regression", "RMSE", ROOT),
    ("regression", "MAE", same),
    ("regression", "MAPE", same),
    ("regression", "Quantile:alpha=0.8", same),
    ("regression", "MultiQuantile:alpha=0.2,0.8", same),
    ("regression", "Expectile:alpha=0.7", same),
    ("regression", "Huber:delta=0.7", same),
    ("regression", "Lq:q=3", same),
    ("regression", "LogCosh", same),
    ("regression", "RMSEWithUncertainty", same),
    ("positive", "LogLinQuantile:alpha=0.3", same),
    ("multioutput", "MultiRMSE", lambda values: np.sqrt(2 * values)),
    ("count", "Poisson", up_to_a_constant()),
    ("count", "Tweedie:variance_power=1.3", up_to_a_constant()),
    ("probability", "CrossEntropy", same),
    ("binary", "Focal:focal_alpha=0.3;focal_gamma=2", same),
    ("multiclass", "MultiClassOneVsAll", same),
    ("multilabel", "MultiLogloss", up_to_a_factor),
    ("interval", "SurvivalAft:dist=Logistic;scale=1.2", None),
]
CASES = [("lightgbm", *case) for case in LIGHTGBM] + [("xgboost", *case) for case in XGB]
CASES += [("catboost", kind, {"loss_function": name}, how) for kind, name, how in CATBOOST]


def own_output(native, params, X):
    """What the framework predicts, where that is a value or a probability."""
    if isinstance(native, xgb.Booster):
        return native.predict(xgb.DMatrix(X))
    if isinstance(native, catboost.CatBoostClassifier):
        p = native.predict_proba(X)
        return p[:, 1] if p.shape[1] == 2 else p
    return native.predict(X)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("framework", "kind", "params", "how"),
    CASES,
    ids=lambda v: str(v) if isinstance(v, str | dict) else "",
)
def test_loss_link_and_fold_match_the_framework(framework, kind, params, how, weighted):
    name = str(params.get("objective") or params.get("loss_function"))
    needs = {"reg:expectileerror": (3, 4), "reg:pseudohubererror": (2, 1)}.get(name, (2, 0))
    if needs > XGBOOST or (name.startswith("Focal") and catboost.__version__ == "1.2"):
        pytest.skip("not in this release of the framework")
    data = make_data(kind)
    for part in parts(data) if weighted else ():
        part.weight = np.random.default_rng(0).uniform(0.5, 2, len(part.y))
    if framework == "catboost":
        params = params | {"learning_rate": 0.1}
    run = train(framework, data, params, rounds=10)
    model = run.aggregate()
    misread = XGBOOST < (3, 2) and isinstance(params.get("quantile_alpha"), list)
    if how is not None and not misread:
        ours, theirs = how if isinstance(how, tuple) else (how, same)
        (logged,) = run.log.values()
        assert_close(ours(model.recording.losses), theirs(logged[model.rounds - 1]), 1e-4)
    assert model.recording.score_of(model.weights) <= model.recording.scores.min()
    model = run.aggregate(weighting="uniform")
    assert_keeps_what_was_weighted(model, data.valid.X)
    X = data.test.X
    assert_close(model.predict(X, raw=True), prefix_blend(model, run.booster, X))
    if name not in ("multi:softmax", "binary:logitraw"):  # there we give probabilities
        assert_close(model.predict(X), own_output(model.to_native(), params, X))
        assert_close(model.recording.blend(model.weights), model.predict(data.valid.X))
    after = esagg.aggregate(
        run.booster,
        data.valid.X,
        data.valid.y,
        sample_weight=data.valid.weight,
        schedule=list(model.rounds),
    )
    assert_close(after.recording.losses, model.recording.losses)


@pytest.mark.parametrize(
    ("framework", "params"),
    [
        ("xgboost", {"objective": "survival:cox"}),
        ("catboost", {"loss_function": "Cox", "learning_rate": 0.05}),
    ],
)
def test_cox_loss_is_the_partial_likelihood(framework, params):
    data = make_data("signed_time")
    run = train(framework, data, params)
    model = run.aggregate()
    z, y = margins(run.booster, data.valid.X), data.valid.y
    terms = [np.log(np.exp(z[np.abs(y) >= y[i]]).sum()) - z[i] for i in np.flatnonzero(y > 0)]
    assert model.recording.losses[-1] * len(y) == pytest.approx(sum(terms), rel=1e-4)
    if framework == "xgboost":
        assert np.mean(terms) == pytest.approx(run.log["cox-nloglik"][-1], rel=1e-4)
    assert model.recording.loss_of(model.weights) <= model.recording.losses.min()
    assert_keeps_what_was_weighted(model, data.valid.X)


RANKING = [
    ("lightgbm", {"objective": "lambdarank", "eval_at": [10]}),
    ("lightgbm", {"objective": "lambdarank", "eval_at": [3], "label_gain": [0, 1, 2, 9]}),
    ("lightgbm", {"objective": "xendcg", "metric": "map", "eval_at": [4]}),
    ("xgboost", {"objective": "rank:ndcg", "eval_metric": "ndcg@10"}),
    ("xgboost", {"objective": "rank:ndcg", "eval_metric": "ndcg@5-", "ndcg_exp_gain": False}),
    ("xgboost", {"objective": "rank:pairwise"}),
    ("catboost", {"loss_function": "YetiRank", "eval_metric": "NDCG:top=10"}),
    ("catboost", {"loss_function": "QueryRMSE"}),
    ("catboost", {"loss_function": "QuerySoftMax"}),
    ("catboost", {"loss_function": "PairLogit"}),
    ("catboost", {"loss_function": "YetiRank"}),
]


@pytest.mark.parametrize(("framework", "params"), RANKING, ids=str)
def test_ranking_follows_the_logged_metric(framework, params):
    data = make_data("relevance", rows=(300, 120, 20))
    for part in parts(data):
        part.group = [5, 15] * (len(part.y) // 20)
    run = train(framework, data, params)
    model = run.aggregate()
    recording = model.recording
    name = next(name for name in run.log if len(run.log) == 1 or "Rank" not in name)
    values, logged = recording.scoring.sign * recording.scores, run.log[name][model.rounds - 1]
    if name in ("QueryRMSE", "QuerySoftMax"):
        values = np.sqrt(values) if name == "QueryRMSE" else values / data.valid.y.mean()
    # Early rounds tie rows, and each framework breaks ties in its own way.
    assert_close(values[-4:], logged[-4:], 1e-4)
    assert recording.score_of(model.weights) <= recording.scores.min()
    assert_keeps_what_was_weighted(model, data.valid.X)
    after = esagg.aggregate(
        run.booster, data.valid.X, data.valid.y, group=data.valid.group, schedule=list(model.rounds)
    )
    assert_close(after.recording.scores[-4:], recording.scores[-4:])


class SquaredError:
    def calc_ders_range(self, approxes, targets, weights):
        return [(targets[i] - approxes[i], -1.0) for i in range(len(targets))]


def custom_objective(framework):
    def gradients(z, data):
        return z - data.get_label(), np.ones(len(z))

    return {
        "lightgbm": {"params": {"objective": gradients}},
        "xgboost": {"fit": {"obj": gradients}},
        "catboost": {"params": {"loss_function": SquaredError(), "eval_metric": "RMSE"}},
    }[framework]


@pytest.mark.filterwarnings("ignore:.*numba")
def test_custom_objective_needs_a_loss_and_takes_it_in_any_form(framework):
    data = make_data()
    with refused(r"'custom' is not known. Pass loss="):
        train(framework, data, **custom_objective(framework))
    forms = ["squared_error", lambda y, z: (y - z) ** 2, lambda y, z: np.mean((y - z) ** 2)]
    models = [
        train(framework, data, loss=loss, **custom_objective(framework)).aggregate(
            weighting="stack"
        )
        for loss in forms
    ]
    for model in models:
        assert_keeps_what_was_weighted(model, data.valid.X)
        assert_close(model.predict(data.test.X), models[0].predict(data.test.X), 2e-3)


def test_named_loss_gives_a_custom_objective_its_link():
    def logistic(z, data):
        p = 1 / (1 + np.exp(-z))
        return p - data.get_label(), p * (1 - p)

    data = make_data("binary")
    model = train("lightgbm", data, {"objective": logistic}, loss="log_loss").aggregate()
    assert_close(
        model.predict(data.test.X), 1 / (1 + np.exp(-margins(model.to_native(), data.test.X)))
    )


def test_unknown_objective_is_refused_by_name_with_the_way_out(monkeypatch):
    monkeypatch.delitem(catboost_objectives._OBJECTIVES, "MultiRMSE")  # as in a newer release
    data, params = make_data("multioutput"), {"loss_function": "MultiRMSE"}
    with refused(r"MultiRMSE.*loss="):
        train("catboost", data, params)
    assert_keeps_what_was_weighted(
        train("catboost", data, params, loss="mse").aggregate(), data.valid.X
    )


@pytest.mark.parametrize("loss", [None, lambda y, z: np.nanmean((y - z) ** 2)])
def test_catboost_labels_may_have_gaps(loss):
    data = make_data("multioutput")
    for part in parts(data):
        part.y[::4, 1] = np.nan
    params = {"loss_function": "MultiRMSEWithMissingValues"}
    run = train("catboost", data, params, loss=loss, X_test=data.test.X)
    model, (logged,) = run.aggregate(), run.log.values()
    assert_close(model.recording.scores, logged[model.rounds - 1])
    assert model.recording.score_of(model.weights) < logged.min()
    assert_keeps_what_was_weighted(model, data.valid.X)
    assert model.report(data.test.y).comparison[0]["test"] < 2
    with pytest.raises(ValueError, match="NaN, which squared_error cannot"):
        run.aggregate(loss="mse")


@pytest.mark.parametrize("kind", ["count", "multiclass"])
def test_offsets_reach_validation_test_and_prediction(framework, kind):
    data, rng = make_data(kind), np.random.default_rng(0)
    for part in parts(data):
        part.offset = rng.normal(size=(len(part.y), 3) if kind == "multiclass" else len(part.y)) / 3
    poisson = {
        "lightgbm": {"objective": "poisson"},
        "xgboost": {"objective": "count:poisson"},
        "catboost": {"loss_function": "Poisson", "learning_rate": 0.1},
    }
    params, test = poisson[framework] if kind == "count" else {}, data.test
    run = train(framework, data, params, X_test=test.X, test_offset=test.offset)
    model = run.aggregate(weighting="uniform")
    assert_keeps_what_was_weighted(model, data.valid.X, data.valid.offset)
    carrier = native_data(framework, test)
    if framework == "lightgbm":
        expected = prefix_blend(model, run.booster, test.X) + test.offset
    else:
        expected = prefix_blend(model, run.booster, carrier)
        assert_close(margins(model.to_native(), carrier), expected)
    assert_close(model.predict(test.X, raw=True, offset=test.offset), expected)
    assert_close(model.predict(carrier, raw=True), expected)
    assert_close(model.predict(test.X, raw=True, offset=0), expected - test.offset)
    assert_close(model.test_predictions, model.predict(carrier))
    with pytest.raises(ValueError, match="offset="):
        model.predict(test.X)
    with refused("test_offset="):
        train(framework, data, params, X_test=test.X)
    after = esagg.aggregate(run.booster, native_data(framework, data.valid), weighting="uniform")
    assert_close(after.predict(carrier, raw=True), expected)
