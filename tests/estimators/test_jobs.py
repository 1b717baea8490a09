"""Objectives, offsets, class weights and monotone constraints."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from kit import assert_close, learner, make_data, margins
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.model_selection import cross_val_score

import esagg_callbacks as esagg
from esagg_callbacks.estimators import members, portfolio

pytestmark = pytest.mark.usefixtures("few_rounds")
QUIET = {
    "lightgbm": {"verbose": -1},
    "xgboost": {},
    "catboost": {"verbose": False, "allow_writing_files": False, "border_count": 32},
}


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    """Every member of "best" is there, but ends early. `few_rounds` ends LightGBM's."""
    ends = {"lightgbm": None, "xgboost": 8, "catboost": 4}
    short = [replace(each, rounds=ends[each.framework]) for each in portfolio._BEST]
    monkeypatch.setattr(portfolio, "_BEST", short)


def member(framework, task="regression", **params):
    return learner(framework, task, **QUIET[framework] | params)


def trained_losses(estimator):
    (run,) = estimator.booster_.origin.runs
    return {(f.trees.framework, f.trees.recipe.objective.loss.name) for p in run.paths for f in p}


@pytest.mark.parametrize(
    ("objective", "kind", "without"),
    [
        ("absolute_error", "regression", ""),
        ("huber@0.5", "regression", "xgboost"),
        ("quantile@0.8", "regression", ""),
        ("poisson", "count", ""),
        ("gamma", "positive", "catboost"),
        ("tweedie@1.3", "count", ""),
    ],
)
@pytest.mark.rounds(40)
def test_every_member_trains_the_objective(objective, kind, without):
    data = make_data(kind)
    estimator = esagg.AggregatedRegressor(
        preset="best", objective=objective, refit=False, random_state=0
    )
    estimator.fit(data.train.X, data.train.y, X_val=data.valid.X, y_val=data.valid.y)
    name, model = objective.partition("@")[0], estimator.booster_
    assert trained_losses(estimator) == {(each, name) for each in QUIET if each != without}
    assert str(model.recording.scoring.loss) == objective
    assert_close(estimator.predict(data.valid.X), model.recording.blend(model.weights))
    assert model.recording.loss_of(model.weights) < 0.85 * model.recording.losses[0]


@pytest.mark.parametrize("name", ["objective", "loss", "metric"])
def test_a_quantile_covers_its_share(name):
    data = make_data(rows=(1500, 10, 3000))
    estimator = esagg.AggregatedRegressor(random_state=0, **{name: "quantile@0.9"})
    found = estimator.fit(data.train.X, data.train.y).predict(data.test.X)
    assert 0.84 < np.mean(data.test.y <= found) < 0.93


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "best", "metric": "quantile@0.4,0.5,0.6"},
        {"cv": 2, "refit": False, "max_rounds": 60},
        *({"estimator": member(name)} for name in QUIET),
    ],
)
@pytest.mark.rounds(12)
def test_several_quantiles_do_not_cross(options, tmp_path):
    data = make_data(rows=(600, 10, 2000), frame="estimator" not in options)
    estimator = esagg.AggregatedRegressor(
        objective="quantile@0.4,0.5,0.6", random_state=0, **options
    )
    found = estimator.fit(data.train.X, data.train.y).predict(data.test.X)
    assert (np.diff(found) >= 0).all()
    assert_close((data.test.y[:, None] <= found).mean(axis=0), [0.4, 0.5, 0.6], 0.06)
    assert metrics.r2_score(data.test.y, found[:, 1]) > 0.45
    estimator.booster_.save(tmp_path / "model")
    for each in (
        esagg.AggregatedBooster.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(estimator)),
    ):
        assert_close(each.predict(data.test.X), found)
    if not options:
        assert_close(np.sort(margins(estimator.booster_.to_native(), data.test.X)), found)
        wrapper = estimator.booster_.to_sklearn()
        assert_close(np.sort(wrapper.predict(estimator.booster_.native_input(data.test.X))), found)
        assert 0.25 < estimator.score(data.test.X, data.test.y) < 0.5


@pytest.mark.parametrize(("objective", "kind"), [("huber", "regression"), ("poisson", "count")])
def test_large_labels_are_learned_as_small_ones_are(objective, kind):
    data, scores = make_data(kind, rows=(600, 10, 2000)), []
    for scale in 1, 1000:
        estimator = esagg.AggregatedRegressor(objective=objective, random_state=0)
        scores.append(
            estimator.fit(data.train.X, scale * data.train.y).score(
                data.test.X, scale * data.test.y
            )
        )
    assert scores[1] > scores[0] - 0.05 > 0.2


@pytest.mark.parametrize("options", [{}, {"preset": "best"}, {"objective": "quantile@0.2,0.8"}])
@pytest.mark.rounds(10)
def test_labels_far_from_zero_lose_nothing(options):
    data, errors = make_data(rows=(600, 10, 2000)), []
    for shift in 0, 1e9:
        estimator = esagg.AggregatedRegressor(random_state=0, **options)
        found = estimator.fit(data.train.X, data.train.y + shift).predict(data.test.X) - shift
        errors.append(np.mean((found.T - data.test.y) ** 2))
    assert errors[1] == pytest.approx(errors[0], rel=0.03)


def test_another_loss_weights_a_huber_model_without_changing_its_link():
    rows = make_data("positive").train
    estimator = esagg.AggregatedRegressor(objective="huber", loss="gamma", random_state=0)
    assert estimator.fit(rows.X, rows.y + 5).score(rows.X, rows.y + 5) > 0.5


def test_a_metric_function_sees_labels_that_are_not_centred():
    rows, seen = make_data().train, []

    def metric(y, predictions):
        seen.append(min(y.min(), predictions.min()))
        return np.abs(y - predictions).mean()

    esagg.AggregatedRegressor(metric=metric, maximize=False).fit(rows.X, rows.y + 1e6)
    assert min(seen) > 999_990


@pytest.mark.parametrize("given", [None, "best", *QUIET])
@pytest.mark.parametrize(
    "job", ["poisson", "squared_error", "quantile@0.3,0.7", "binary", "multiclass"]
)
@pytest.mark.rounds(10)
def test_an_offset_is_added_to_the_margin(given, job):
    rng = np.random.default_rng(0)
    X, offset = (
        rng.normal(size=(1500, 2)),
        rng.normal(size=(1500, 3) if job == "multiclass" else 1500),
    )
    options = {"preset": given or "fast"} if given not in QUIET else {}
    if job in ("binary", "multiclass"):
        truth = X[:, 0] - 1 if job == "binary" else X[:, :1] * [1, 0, -1]
        p = expit(truth + offset) if job == "binary" else softmax(truth + offset, axis=1)
        y = (
            rng.random(1500) < p
            if job == "binary"
            else (rng.random((1500, 1)) > p.cumsum(1)).sum(1)
        )
        estimator = esagg.AggregatedClassifier(
            (given in QUIET and member(given, job)) or None, **options
        )
    else:
        truth = X[:, 0] / 2 + 1
        y = (
            rng.poisson(np.exp(truth + offset))
            if job == "poisson"
            else rng.normal(truth + offset, 0.3)
        )
        estimator = esagg.AggregatedRegressor(
            (given in QUIET and member(given)) or None, objective=job, **options
        )
    if given == "catboost" and "," in job:
        with pytest.raises(esagg.UnsupportedError, match="no offset for several"):
            estimator.fit(X, y, offset=offset)
        return
    model = estimator.set_params(random_state=0).fit(X, y, offset=offset).booster_
    found = model.predict(X, raw=True, offset=0)
    assert_close(
        (model.predict(X, raw=True, offset=offset) - found).T,
        np.broadcast_to(offset.T, found.T.shape),
        1e-4,
    )
    found = found - found.mean(axis=1, keepdims=True) if job == "multiclass" else found
    assert np.mean(((found.mean(axis=1) if "," in job else found) - truth) ** 2) < 0.3 * truth.var()
    assert len(estimator.predict(X, offset=offset)) == 1500
    with pytest.raises(ValueError, match="Pass offset="):
        estimator.predict(X)


def test_offsets_leave_the_order_of_the_rows_without_effect():
    rng = np.random.default_rng(0)
    X, offset = rng.integers(3, size=(600, 2)), rng.normal(size=600)
    y, estimator = (
        rng.poisson(np.exp(offset + X[:, 0] - 2)),
        esagg.AggregatedRegressor(objective="poisson", random_state=0),
    )
    a, b = (estimator.fit(X[::k], y[::k], offset=offset[::k]).predict(X, 0) for k in (1, -1))
    assert_close(a, b)
    with pytest.raises(ValueError, match="fitted without an offset"):
        estimator.fit(X, y).predict(X, offset)


def test_cross_validation_routes_offsets():
    rows, estimator = (
        make_data("count").train,
        esagg.AggregatedRegressor(objective="poisson", random_state=0),
    )
    with sklearn.config_context(enable_metadata_routing=True):
        estimator.set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(
            estimator, rows.X[:, 1:], rows.y, params={"offset": rows.X[:, 0] / 2}, cv=2
        )
    assert scores.min() > 0.2


def test_what_was_weighted_with_offsets_is_what_predicts():
    data = make_data("count")
    estimator = esagg.AggregatedRegressor(
        preset="best", objective="poisson", refit=False, weighting="uniform"
    )
    valid = {"X_val": data.valid.X, "y_val": data.valid.y, "offset_val": data.valid.X[:, 0] - 3}
    model = estimator.fit(
        data.train.X, data.train.y, offset=data.train.X[:, 0] - 3, **valid
    ).booster_
    assert_close(
        estimator.predict(data.valid.X, valid["offset_val"]), model.recording.blend(model.weights)
    )


@pytest.mark.parametrize("given", [None, *QUIET])
@pytest.mark.rounds(8)
def test_class_weights_are_sample_weights_by_label(given):
    data = make_data("multiclass")
    X, y = data.train.X, np.array(["b", "a", "c"])[data.train.y]

    def fitted(weight=None, **options):
        estimator = esagg.AggregatedClassifier(
            given and member(given, "binary"), random_state=0, **options
        )
        return estimator.fit(X, y, weight).predict_proba(data.test.X)

    assert_close(weighted := fitted(class_weight={"a": 5}), fitted(np.where(y == "a", 5, 1)))
    assert weighted[:, 0].mean() > fitted()[:, 0].mean() + 0.1
    assert_close(
        fitted(class_weight="balanced"), fitted(len(y) / 3 / (y == y[:, None]).sum(axis=1))
    )


@pytest.mark.parametrize(
    "options", [{}, {"preset": "best"}, *({"estimator": name} for name in QUIET)]
)
@pytest.mark.parametrize("job", ["squared_error", "huber", "poisson", "binary"])
@pytest.mark.rounds(10)
def test_the_final_model_is_monotone(options, job):
    if (options.get("estimator"), job) == ("xgboost", "huber"):
        pytest.skip("XGBoost has no Huber loss")
    data = make_data({"poisson": "count", "binary": "binary"}.get(job, "regression"), frame=True)
    if name := options.get("estimator"):
        options = {"estimator": member(name, "binary" if job == "binary" else "regression")}
    options = options | {"monotone_constraints": {"b c": 1, 4: -1}, "random_state": 0}
    if job == "binary":
        estimator = esagg.AggregatedClassifier(**options)
    else:
        estimator = esagg.AggregatedRegressor(objective=job, **options)
    model = estimator.fit(data.train.X, data.train.y).booster_
    rows = pd.concat([data.test.X[:40]] * 25)
    for column, sign in ("b c", 1), ("e", -1):
        grid = rows.assign(**{column: np.linspace(-3, 3, 25).repeat(40)})
        steps = sign * np.diff(model.predict(grid, raw=True).reshape(25, 40), axis=0)
        assert steps.min() > -1e-5 and (sign < 0 or steps.max() > 0.01)


@pytest.mark.parametrize(
    ("options", "fit", "message"),
    [
        ({"objective": "cox"}, {}, "objective must be one of"),
        ({"objective": "quantile@0.9,0.1"}, {}, "must rise"),
        ({"objective": "tweedie@2"}, {}, "between 1"),
        ({"objective": "huber@0"}, {}, "must be positive"),
        ({"objective": "poisson"}, {}, "not negative"),
        ({"objective": "gamma"}, {"y": np.arange(500)}, "above 0"),
        ({"objective": "mae", "monotone_constraints": {0: 1}}, {}, "No framework keeps"),
        ({"objective": "huber", "estimator": member("xgboost")}, {}, "xgboost member cannot"),
        ({"monotone_constraints": {"price": 1}}, {}, "'price', which is not a column"),
        ({"monotone_constraints": {"colour": 1}}, {}, "holds no numbers"),
        ({"monotone_constraints": {"c": 2}}, {}, "-1, 0 or 1"),
        ({"monotone_constraints": [1, 0]}, {}, "all 6 columns"),
        ({}, {"offset": [1, 2]}, r"shape \(500,\)"),
        ({}, {"offset": np.r_[-np.inf, np.zeros(499)]}, "infinite"),
        ({}, {"offset_val": 0}, "offset_val is needed"),
        ({"class_weight": {0: -1}}, {}, "non-negative"),
        ({"class_weight": None, "monotone_constraints": {0: 1}}, {}, "needs two classes"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_any_training(options, fit, message, monkeypatch):
    monkeypatch.setattr(members.Runner, "_run", lambda *_, **__: pytest.fail("It has trained."))
    classifies = "class_weight" in options
    rows = make_data("multiclass" if classifies else "regression", frame=True).train
    kind = esagg.AggregatedClassifier if classifies else esagg.AggregatedRegressor
    with pytest.raises(ValueError, match=message):
        kind(**options).fit(rows.X, **{"y": rows.y} | fit)
