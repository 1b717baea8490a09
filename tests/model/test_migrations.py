"""What users saved with a released version. Never write these again: add new ones beside them."""

import json
import pickle
import zipfile
from importlib.metadata import version
from pathlib import Path

import lightgbm as lgb
import numpy as np
import pytest
from kit import assert_close
from packaging.version import Version
from saved.write_pickles import FEATURES, TEST, TRAIN, VALID, Y

import esagg_callbacks as esagg

SAVED = Path(__file__).parents[1] / "saved"
ARCHIVES = sorted(SAVED.glob("pickles-*.zip"))
# scikit-learn and XGBoost warn about any pickle from another of their releases.
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*(unpickle estimator|serialized model)")


def contents(path):
    return json.loads(zipfile.Path(path, "expected.json").read_text())


def each(*kinds):
    cases = [
        pytest.param(path, name, id=f"{path.stem}-{name}")
        for path in ARCHIVES
        for name in [*contents(path)["pickles"], "unused"]
        if name.startswith(kinds)
    ]
    return pytest.mark.parametrize(("path", "name"), cases)


def readable(path):
    written = contents(path)
    if any(Version(version(key)) < Version(v) for key, v in written["libraries"].items()):
        pytest.skip("written with newer releases of the libraries than are installed")
    return written


def opened(path, name):
    """The object, what it gave when it was written, and the rows that it gave that for."""
    written = readable(path)
    expected = written["pickles"].get(name, {"rows": "array"})
    saved = pickle.loads(zipfile.Path(path, f"{name}.pickle").read_bytes())
    return saved, expected, FEATURES[expected["rows"]]


@each("model")
def test_model_predicts_as_it_did(path, name):
    model, expected, X = opened(path, name)
    for copy in (model, pickle.loads(pickle.dumps(model))):
        assert_close(copy.predict(X[TEST]), expected["predictions"])
    assert model.n_threads == (None if name == "model-of-estimator" else 1)


@each("estimator")
def test_estimator_predicts_as_it_did_and_fits_again(path, name):
    estimator, expected, X = opened(path, name)
    for copy in (estimator, pickle.loads(pickle.dumps(estimator))):
        predict = getattr(copy, "predict_proba", copy.predict)
        assert_close(predict(X[TEST]), expected["predictions"])
        assert list(map(str, getattr(copy, "classes_", []))) == expected["classes"]
    assert estimator.get_params()["random_state"] == 0 and estimator.n_features_in_ == X.shape[1]
    if estimator.estimator is None:
        y = Y > 4.5 if expected["classes"] else Y
        assert estimator.fit(X, y).score(X, y) > 0.5


@each("callback", "wrapper", "pair")
def test_callback_aggregates_as_it_did(path, name):
    saved, expected, X = opened(path, name)
    callback, *fitted = saved if isinstance(saved, tuple) else getattr(saved, "callbacks", [saved])
    holds_rows = path.stem.startswith("pickles-1")
    given = {"X_valid": X[VALID]} if name.endswith("pool") and holds_rows else {}
    model = callback.aggregate(*fitted, **given)
    assert model.rounds.tolist() == expected["rounds"]
    # A CatBoost callback held no weights, and the default under its TotalF1 has since changed.
    if not given:
        assert_close(model.weights, expected["weights"], 1e-4)
        assert_close(model.predict(X[TEST]), expected["predictions"], 1e-4)
    if callback.X_test is not None:
        assert_close(model.test_predictions, model.predict(X[TEST]))
    if expected["history"]:
        assert callback.history == [pytest.approx(entry, 1e-4) for entry in expected["history"]]
    if "uniform" in expected and holds_rows:
        uniform = callback.aggregate(*fitted, **given, weighting="uniform", start=3)
        assert_close(uniform.predict(X[TEST]), expected["uniform"])
    if expected.get("scores") and holds_rows:
        assert_close(model.recording.scores, expected["scores"])


@each("recording")
def test_recording_weighs_as_it_did(path, name):
    recording, expected, _ = opened(path, name)
    assert isinstance(recording, esagg.Recording)
    assert_close(recording.weights(), expected["weights"], 1e-4)


@each("unused")
def test_unused_callback_trains_with_its_options(path, name):
    wrapper, _, X = opened(path, name)
    (callback,) = wrapper.callbacks
    type(wrapper)(n_estimators=12, callbacks=[callback]).fit(
        X[TRAIN], Y[TRAIN], eval_set=[(X[VALID], Y[VALID])], verbose=False
    )
    model = callback.aggregate()
    assert {1, 2, 4, 8, 12} <= set(model.rounds) and len(model.rounds) <= 6
    assert_close(model.weights[:-1] / model.weights[1:], np.full(len(model.rounds) - 1, 0.5))


@pytest.mark.parametrize("path", sorted(SAVED.glob("files-*.zip")), ids=lambda path: path.stem)
def test_files_predict_as_they_did_and_can_be_refitted(path, tmp_path):
    written, X, y = readable(path), FEATURES["plain"], (Y > 4.5).astype(int)
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path)
    for name, expected in written["models"].items():
        model = esagg.AggregatedBooster.load(tmp_path / f"{name}.esagg")
        for copy in (model, pickle.loads(pickle.dumps(model))):
            assert_close(copy.predict(X[TEST]), expected)
        assert_close(model.to_sklearn().predict_proba(model.native_input(X[TEST]))[:, 1], expected)
        if name.endswith(("aggregate", "refined")):
            final = esagg.refit(model, (X[TRAIN], y[TRAIN]), (X[VALID], y[VALID]))
            assert final.n_trees > model.n_trees
            assert final.predict(X[TEST]).mean() == pytest.approx(np.mean(expected), abs=0.1)
    assert_close(esagg.Recording.load(tmp_path / "recording.esagg").losses, written["losses"])
    blend = lgb.Booster(model_file=tmp_path / "in-place.txt")
    with pytest.warns(esagg.AggregationWarning, match="is a blend already"):
        esagg.aggregate(blend, X[VALID], Y[VALID])
