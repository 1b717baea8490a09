"""`to_sklearn()` gives the framework's own wrapper, and scikit-learn's tools take it."""

import subprocess
import sys

import catboost
import joblib
import lightgbm as lgb
import numpy as np
import pytest
from kit import XGBOOST, assert_close, learner, make_data, margins, pairs, parts, train
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import esagg_callbacks as esagg
from esagg_callbacks.core.options import Options
from esagg_callbacks.model.booster import from_run

QUIET = {
    "lightgbm": {"verbose": -1},
    "xgboost": {"enable_categorical": True},
    "catboost": {"verbose": False, "allow_writing_files": False, "thread_count": 1},
}
LABELS = [["b", "a", "c"], [7, 2, 5], [2.0, 1.0, 3.0]]
LABELS += [[True, False]] * (catboost.__version__ != "1.2")  # which makes text of them


@pytest.fixture
def tagged(framework):
    """A framework whose wrappers this release of scikit-learn accepts."""
    if not hasattr(learner(framework), "__sklearn_tags__") or (
        framework == "xgboost" and XGBOOST < (2, 2)
    ):
        pytest.skip("its wrapper predates scikit-learn's tags")
    return framework


def assert_predicts_alike(wrapper, model, X):
    rows = model.native_input(X)
    if not hasattr(model, "classes_"):
        assert_close(wrapper.predict(rows), model.predict(X))
        return
    assert_close(wrapper.predict_proba(rows), model.predict_proba(X))
    expected = model.predict_label(X)
    assert expected.ndim == 2 or np.asarray(wrapper.classes_).tolist() == model.classes_.tolist()
    assert np.reshape(wrapper.predict(rows), expected.shape).tolist() == expected.tolist()


def test_it_is_the_frameworks_own_wrapper(framework, task, tmp_path):
    data = make_data(task, frame=True)
    model = train(framework, data, rounds=10).aggregate()
    models = [model, esagg.refit(model, *pairs(data))]
    if framework != "catboost":  # whose category statistics do not merge
        shallow = train(framework, data, {"max_depth": 2}, 10).aggregate()
        models.append(esagg.average([model, shallow]))
    for each in models:
        joblib.dump(each.to_sklearn(), tmp_path / "wrapper")
        for wrapper in each.to_sklearn(), joblib.load(tmp_path / "wrapper"):
            assert type(wrapper) is type(learner(framework, task))
            assert_predicts_alike(wrapper, each, data.test.X)
            assert_close(
                np.ravel(wrapper.predict(data.test.X)),
                np.ravel(wrapper.predict(each.native_input(data.test.X))),
            )
            assert len(wrapper.feature_importances_) == each.to_sklearn().n_features_in_ == 6
    names = {
        "lightgbm": "feature_name_",
        "xgboost": "feature_names_in_",
        "catboost": "feature_names_",
    }
    assert list(getattr(wrapper, names[framework]))[::5] == ["größe", "colour"]
    assert b"esagg" not in (tmp_path / "wrapper").read_bytes()


@pytest.mark.parametrize("labels", LABELS)
def test_an_estimators_labels_are_kept(framework, labels):
    data = make_data("multiclass" if len(labels) == 3 else "binary")
    member = learner(framework, "binary", **QUIET[framework])
    estimator = esagg.AggregatedClassifier(member, random_state=0)
    model = estimator.fit(data.train.X, np.array(labels)[data.train.y]).booster_
    assert isinstance(model.to_sklearn(), type(member))
    assert_predicts_alike(model.to_sklearn(), model, data.test.X)


@pytest.mark.parametrize("labels", LABELS)
def test_labels_that_only_we_know_are_kept(framework, labels):
    data = make_data("multiclass" if len(labels) == 3 else "binary")
    run = train(framework, data).callback.recorded_run().labelled(np.unique(labels))
    model = from_run(run, Options())  # as the presets make theirs
    assert_predicts_alike(model.to_sklearn(), model, data.test.X)


def test_xgboost_labels_survive_files_and_fitting_again(tmp_path):
    data = make_data("multiclass")
    X, y = data.train.X, np.array(["low", "mid", "top"])[data.train.y]
    model = esagg.AggregatedClassifier(learner("xgboost", "binary")).fit(X, y).booster_
    wrapper = model.to_sklearn()
    wrapper.save_model(tmp_path / "model.json")
    (loaded := type(wrapper)()).load_model(tmp_path / "model.json")
    assert_predicts_alike(loaded, model, X)
    valid = data.valid.X, np.array(["low", "mid", "top"])[data.valid.y]
    assert esagg.aggregate(wrapper, *valid).classes_.tolist() == ["low", "mid", "top"]
    joblib.dump(wrapper, tmp_path / "wrapper")
    code = "import joblib; print(joblib.load('wrapper').classes_)"
    assert b"'low'" in subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    y = np.char.upper(y)
    assert wrapper.fit(X, y, eval_set=[(X, y)], verbose=False).score(X, y) > 0.7


@pytest.mark.parametrize(
    ("framework", "kind", "params"),
    [
        ("lightgbm", "count", {"objective": "tweedie", "tweedie_variance_power": 1.2}),
        ("lightgbm", "positive", {"objective": "gamma"}),
        ("lightgbm", "regression", {"reg_sqrt": True, "boosting": "dart"}),
        ("lightgbm", "probability", {"objective": "cross_entropy"}),
        ("lightgbm", "binary", {"objective": "multiclass", "num_class": 2}),
        ("lightgbm", "multiclass", {"objective": "multiclassova"}),
        ("lightgbm", "relevance", {"objective": "lambdarank"}),
        ("xgboost", "count", {"objective": "count:poisson"}),
        ("xgboost", "binary", {"objective": "binary:logitraw", "base_score": 0.3}),
        ("xgboost", "multiclass", {"objective": "multi:softmax"}),
        ("xgboost", "multilabel", {"objective": "binary:logistic"}),
        ("xgboost", "multioutput", {}),
        ("xgboost", "relevance", {"objective": "rank:ndcg"}),
        ("catboost", "count", {"loss_function": "Poisson"}),
        ("catboost", "multioutput", {"loss_function": "MultiRMSE"}),
        ("catboost", "probability", {"loss_function": "CrossEntropy"}),
        ("catboost", "multilabel", {"loss_function": "MultiLogloss"}),
        ("catboost", "relevance", {"loss_function": "QueryRMSE"}),
    ],
)
def test_other_objectives(framework, kind, params):
    if params.get("num_class") == 2 and lgb.__version__.startswith("4.0"):
        pytest.skip("its own wrapper takes two classes for the binary objective")
    data = make_data(kind)
    for part in parts(data) if kind == "relevance" else ():
        part.group = [20] * (len(part.y) // 20)
    model = train(framework, data, params, 15).aggregate()
    assert_predicts_alike(wrapper := model.to_sklearn(), model, data.test.X)
    assert type(wrapper).__name__.endswith("Ranker") == (kind == "relevance")


@pytest.mark.parametrize("kind", ["binary", "multiclass", "count"])
def test_a_custom_objective_gets_its_link(live_framework, kind):
    def objective(z, rows):
        y = rows.get_label()
        if kind == "count":
            return np.exp(z) - y, np.exp(z) + 1
        p, y = (expit(z), y) if kind == "binary" else (softmax(z, axis=1), np.eye(3)[y.astype(int)])
        shape = -1 if live_framework == "xgboost" and XGBOOST < (2, 1) else p.shape
        return (p - y).reshape(shape), (2 * p * (1 - p)).reshape(shape)

    data, params = make_data(kind), {"objective": objective, "metric": "None"}
    if live_framework == "xgboost":
        params = {"objective": "reg:squarederror", "disable_default_eval_metric": 1}
    fit = {"obj": objective} if live_framework == "xgboost" else None
    loss = "poisson" if kind == "count" else "log_loss"
    model = train(live_framework, data, params, 15, fit=fit, loss=loss).aggregate()
    assert_predicts_alike(model.to_sklearn(), model, data.test.X)


def test_xgboosts_missing_value_is_kept():
    data = make_data()
    for part in parts(data):
        part.X = np.where(part.X > 1, -999, part.X)
    fitted = learner("xgboost", missing=-999).fit(data.train.X, data.train.y)
    model = esagg.aggregate(fitted, data.valid.X, data.valid.y)
    assert_close(model.to_sklearn().predict(data.test.X), model.predict(data.test.X))


def test_scikit_learns_tools_see_the_blend(tagged):
    data = make_data("binary")
    scaler, X, y = StandardScaler().fit(data.train.X), data.test.X, data.test.y
    for part in data.train, data.valid:
        part.X = scaler.transform(part.X)
    model = train(tagged, data).aggregate()
    wrapper, scaled = model.to_sklearn(), scaler.transform(X)
    pipeline, p = make_pipeline(scaler, wrapper), model.predict(scaled)
    assert metrics.get_scorer("neg_log_loss")(pipeline, X, y) == pytest.approx(
        -metrics.log_loss(y, p), 1e-5
    )
    assert pipeline.score(X, y) == np.mean((p > 0.5) == y)

    calibrated = CalibratedClassifierCV(FrozenEstimator(wrapper)).fit(scaled, y)
    assert metrics.roc_auc_score(y, calibrated.predict_proba(scaled)[:, 1]) == pytest.approx(
        metrics.roc_auc_score(y, p)
    )
    shuffled = permutation_importance(
        pipeline, X, y, scoring="roc_auc", n_repeats=2, random_state=0
    )
    assert shuffled.importances_mean.argmax() == 0
    dependence = partial_dependence(wrapper, scaled, [0], grid_resolution=3)
    expected = [
        model.predict(np.c_[np.full(len(X), v), scaled[:, 1:]]).mean()
        for v in dependence["grid_values"][0]
    ]
    assert_close(dependence["average"][0], expected)


def test_a_clone_trains_the_same_parameters(tagged, task):
    data = make_data(task, frame=True)
    run = train(tagged, data)
    fresh = clone(esagg.AggregatedBooster(run.booster, [40], [1]).to_sklearn())
    fresh.fit(data.train.X, data.train.y)
    assert_close(
        margins(
            fresh
            if tagged == "catboost"
            else fresh.booster_
            if tagged == "lightgbm"
            else fresh.get_booster(),
            data.test.X,
        ),
        margins(run.booster, data.test.X),
        1e-4,
    )


def test_shap_explains_the_blend(framework, task):
    shap = pytest.importorskip("shap")
    data = make_data(task, frame=True)
    model, X = train(framework, data).aggregate(), data.test.X[:20]
    explanation = shap.TreeExplainer(model.to_sklearn())(X)
    assert_close(
        explanation.values.sum(axis=1) + explanation.base_values, model.predict(X, raw=True), 1e-4
    )
    assert_close(np.moveaxis(explanation.values, 1, -1), model.shap_values(X)[..., :-1], 1e-4)


def test_what_does_not_fold_is_refused():
    data = make_data()
    mixed = esagg.average([train(name, data).aggregate() for name in ("lightgbm", "xgboost")])
    with pytest.raises(esagg.UnsupportedError, match="frameworks differ"):
        mixed.to_sklearn()
