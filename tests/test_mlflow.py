"""MLflow, for real, with a store in a temporary folder.

Autologging patches the frameworks for good, so each script runs in a process of its own. These are
forked from one that has imported MLflow and the frameworks, but nothing of ours.
"""

import multiprocessing
import re
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import joblib
import pytest
from kit import assert_close

TESTS = Path(__file__).parent
pytestmark = [
    pytest.mark.skipif(not find_spec("mlflow"), reason="MLflow is not installed"),
    pytest.mark.xdist_group("mlflow"),
]
SHARED = [
    *("lightgbm", "xgboost", "catboost", "mlflow.lightgbm", "mlflow.xgboost", "mlflow.sklearn"),
    *("mlflow.store.tracking.sqlalchemy_store", "mlflow.store.model_registry.sqlalchemy_store"),
]
SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_TRACKING_URI": "sqlite:///mlflow.db",
}
PREAMBLE = f"""
import os
os.environ.update({SETTINGS})  # in case the fork server was started by another test
import mlflow.models
mlflow.models.infer_pip_requirements = lambda *_, **__: []  # it would start yet another process
"""
START = """
import joblib, lightgbm as lgb, mlflow, numpy as np, xgboost as xgb
import esagg_callbacks as esagg
from kit import *
"""
LOAD = """
import sys, joblib, mlflow
found = {}
for name, (flavour, uri, X) in joblib.load("logged").items():
    model = getattr(mlflow, flavour).load_model(uri)
    method = next(m for m in ("predict_proba", "inplace_predict", "predict") if hasattr(model, m))
    found[name] = getattr(model, method)(X)
joblib.dump((found, "esagg_callbacks" in sys.modules), "found")
"""


def run_in(folder, code):
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    context = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    context.set_forkserver_preload(SHARED)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, value in SETTINGS.items():
            patch.setenv(name, value)
        with ProcessPoolExecutor(1, context) as pool:
            pool.submit(exec, PREAMBLE + code, {"__name__": "__main__"}).result()


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """Making the tables takes seconds."""
    folder = tmp_path_factory.mktemp("store")
    run_in(folder, "import mlflow; mlflow.search_runs(); mlflow.search_registered_models()")
    return folder / "mlflow.db"


@pytest.fixture
def run(empty_store, tmp_path):
    shutil.copy(empty_store, tmp_path)
    return partial(run_in, tmp_path)


def loaded_afresh(run, folder):
    """Check what a script has left in `logged` and `expected`. True if our package was needed."""
    run(LOAD)
    (found, needs_us), expected = (joblib.load(folder / name) for name in ("found", "expected"))
    assert found.keys() == expected.keys()
    for name in expected:
        assert_close(found[name], expected[name])
    return needs_us


def test_the_example_is_converted_in_one_line_and_logs_the_blend(run, tmp_path):
    pytest.importorskip("shap")
    after = (TESTS.parent / "examples" / "drop_in.py").read_text(encoding="utf-8")
    before, changes = re.subn(r"(?m)^.*# was: ", "", after)
    assert changes == 1 and "esagg." not in before
    script = f"""{before}
stopped = classifier.predict_proba(X_valid)
{after}
model = callback.aggregate()
assert not np.allclose(model.predict_proba(X_valid), stopped, atol=1e-3)
assert (classifier.predict(X_valid) == model.predict_label(X_valid)).all()
totals = explanation.values.sum(axis=1) + explanation.base_values
assert np.allclose(totals, model.predict(X_valid, raw=True))
import joblib
joblib.dump({{"wrapper": ("lightgbm", logged, X_valid)}}, "logged")
joblib.dump({{"wrapper": model.predict_proba(X_valid)}}, "expected")
"""
    run(script)
    assert not loaded_afresh(run, tmp_path)


def test_autolog_logs_the_blend_and_none_of_our_own_training(run, tmp_path):
    run(
        START
        + """
mlflow.lightgbm.autolog(), mlflow.xgboost.autolog()
data, logged, expected = make_data("binary"), {}, {}
for name, metric in ("lightgbm", "metric"), ("xgboost", "eval_metric"):
    model = train(name, data, {metric: "auc"}, in_place=True, weighting="uniform").aggregate()
    logged[name] = name, mlflow.last_logged_model().model_uri, data.test.X
    expected[name] = model.predict(data.test.X)
    esagg.refit(model, *pairs(data)).distill(data.train.X, max_rounds=3).to_sklearn()
esagg.AggregatedClassifier().fit(data.train.X[:150], data.train.y[:150])

callback = esagg.XGBoostCallback(in_place=True, weighting="uniform")
learner("xgboost", "binary", callbacks=[callback]).fit(*pairs(data)[0], eval_set=[pairs(data)[1]])
logged["wrapper"] = "xgboost", mlflow.last_logged_model().model_uri, data.test.X
expected["wrapper"] = callback.aggregate().predict_proba(data.test.X)
assert len(mlflow.search_runs()) == len(mlflow.search_logged_models()) == 3
joblib.dump(logged, "logged"), joblib.dump(expected, "expected")
"""
    )
    assert not loaded_afresh(run, tmp_path)


def test_autolog_ends_on_the_metrics_of_the_model_that_it_logs(run):
    run(
        START
        + """
quiet = {"log_models": False, "log_datasets": False, "silent": True}
mlflow.lightgbm.autolog(**quiet), mlflow.xgboost.autolog(importance_types=[], **quiet)
data = make_data()
for name, key in ("lightgbm", "metric"), ("xgboost", "eval_metric"):
    for in_place in False, True:
        options = {"in_place": in_place, "stop": esagg.Patience(10)}
        booster = train(name, data, {key: ["rmse", "mae"]}, 100, **options).booster
        errors = margins(booster, data.valid.X, booster.best_iteration + (name == "xgboost"))
        errors = errors - data.valid.y
        shown = mlflow.last_active_run().data.metrics
        assert_close(shown["valid-rmse"], np.sqrt(np.mean(errors**2)))
        assert_close(shown.get("valid-mae", shown.get("valid-l1")), np.abs(errors).mean())
"""
    )


def test_models_and_estimators_load_in_the_default_format(run, tmp_path):
    run(
        START
        + """
data, logged, expected = make_data("multiclass", rows=(150, 100, 1), frame=True), {}, {}
X, y = data.train.X, np.array(["low", "mid", "top"])[data.train.y]
estimator = esagg.AggregatedClassifier().fit(X, y)
regressor = esagg.AggregatedRegressor().fit(X, data.train.y)
ours = [f"esagg_callbacks.Aggregated{kind}" for kind in ("Booster", "Classifier", "Regressor")]
for name, flavour, model in [
    ("classifier", "sklearn", estimator),
    ("regressor", "sklearn", regressor),
    ("booster", "sklearn", estimator.booster_),
    ("lightgbm", "lightgbm", estimator.booster_.to_sklearn()),
    ("xgboost", "xgboost", train("xgboost", data).aggregate().to_sklearn()),
    ("catboost", "catboost", train("catboost", data).aggregate().to_sklearn()),
]:
    options = {"skops_trusted_types": ours} if flavour == "sklearn" else {}
    info = getattr(mlflow, flavour).log_model(model, name=name, pip_requirements=[], **options)
    logged[name] = flavour, info.model_uri, X
    expected[name] = getattr(model, "predict_proba", model.predict)(X)
joblib.dump(logged, "logged"), joblib.dump(expected, "expected")
"""
    )
    assert loaded_afresh(run, tmp_path)
