"""Write what users of this release can have pickled, with its predictions, into a new zip.

    python tests/saved/write_pickles.py tests/saved/pickles-FORMAT-LIBRARIES.zip

A pickle also holds objects of NumPy, pandas and the frameworks, so each format is written once on
the oldest supported releases and once on the newest.
"""

import json
import pickle
import sys
import warnings
import zipfile
from importlib.metadata import version

import catboost
import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb

import esagg_callbacks as esagg

LIBRARIES = ("numpy", "pandas", "scikit-learn", "lightgbm", "xgboost", "catboost")
LIGHTGBM = {"num_leaves": 4, "learning_rate": 0.5, "min_data_in_leaf": 5, "verbose": -1}
XGBOOST = {"max_depth": 2, "learning_rate": 0.6, "n_estimators": 12}
CATBOOST = {"depth": 2, "learning_rate": 0.7, "iterations": 12, "border_count": 8}
CATBOOST |= {"verbose": False, "allow_writing_files": False, "use_best_model": False}
TRAIN, VALID, TEST = slice(120), slice(120, 200), slice(200, 220)


def make_rows():
    """The same on every release of NumPy: nothing is drawn from a generator."""
    a, b, c, noise = (np.arange(1, 221) * np.sqrt([[2], [3], [5], [7]])) % 1
    city = np.array(["oslo", "lima", "rome"])[(3 * c).astype(int)]
    y = 3 * a + 2 * (b > 0.5) + 2 * (city == "lima") + 3 * noise
    plain = pd.DataFrame({"unit price": a, "b": b, "city": pd.Categorical(city)})
    messy = pd.DataFrame(
        {
            "band [cm]": pd.cut(a, [0, 0.25, 0.5, 0.75, 1]),
            "flag": pd.Categorical(b > 0.5),
            "city": np.where(noise > 0.9, None, city),
            "store": pd.Categorical((4 * b).astype(int) * 10),
            "size": pd.Categorical((4 * c).astype(int) / 2),
            "a": a,
        }
    )
    features = {"array": np.column_stack([a, b, c]), "plain": plain, "messy": messy}
    return features, y, np.array(["low", "mid", "high"])[np.digitize(y, [3.5, 5.5])]


FEATURES, Y, NAMES = make_rows()


def lightgbm_callback(rows, y, params=None, fit=None, **options):
    X, callback = FEATURES[rows], esagg.LightGBMCallback(**options)
    sets = [lgb.Dataset(X[part], y[part]) for part in (TRAIN, VALID)]
    lgb.train(LIGHTGBM | (params or {}), sets[0], 25, sets[1:], callbacks=[callback], **fit or {})
    return callback


def xgboost_wrapper(rows, y, params=None, **options):
    X, kind = FEATURES[rows], xgb.XGBClassifier if y.dtype == int else xgb.XGBRegressor
    callbacks = [esagg.XGBoostCallback(**options)]
    wrapper = kind(**XGBOOST | (params or {}), enable_categorical=True, callbacks=callbacks)
    return wrapper.fit(X[TRAIN], y[TRAIN], eval_set=[(X[VALID], y[VALID])], verbose=False)


def catboost_run(y, pool, **params):
    X = FEATURES["plain"]
    valid = catboost.Pool(X[VALID], y[VALID], ["city"]) if pool else (X[VALID], y[VALID])
    kind = catboost.CatBoostRegressor if y is Y else catboost.CatBoostClassifier
    callback = esagg.CatBoostCallback(valid, X_test=X[TEST])
    fitted = kind(**CATBOOST, cat_features=["city"], **params)
    return callback, fitted.fit(X[TRAIN], y[TRAIN], eval_set=valid, callbacks=[callback])


def callbacks():
    """(name, rows, what is pickled, the callback, the arguments of its aggregate)."""
    binary, X = (Y > 4.5).astype(int), FEATURES["array"]
    median = {"feval": lambda p, d: ("median", np.median(abs(p - d.get_label())), False)}
    options = {"schedule": esagg.Every(3), "stop": esagg.Patience(9, growth=0.5), "verbose": 99}
    folded = esagg.LightGBMCallback(X_test=X[TEST])
    lgb.cv(LIGHTGBM, lgb.Dataset(X, Y), 15, nfold=2, stratified=False, callbacks=[folded])
    for name, rows, callback in [
        ("lightgbm", "plain", lightgbm_callback("plain", Y, X_test=FEATURES["plain"][TEST])),
        ("auc", "array", lightgbm_callback("array", binary, {"objective": "binary"}, metric="auc")),
        ("online", "array", lightgbm_callback("array", Y, online=True)),
        ("online-ema", "array", lightgbm_callback("array", Y, online=True, weighting="ema")),
        ("options", "array", lightgbm_callback("array", Y, weighting=esagg.Softmax(3), **options)),
        ("listed", "array", lightgbm_callback("array", Y, schedule=[2, 9], loss="huber@2")),
        ("dart", "array", lightgbm_callback("array", Y, {"boosting": "dart"}, metric="rmse")),
        ("feval", "array", lightgbm_callback("array", Y, fit=median, weighting="stack")),
        ("cv", "array", folded),
    ]:
        yield f"callback-{name}", rows, callback, callback, ()
    for name, rows, wrapper in [
        ("xgboost", "plain", xgboost_wrapper("plain", Y, X_test=FEATURES["plain"][TEST])),
        ("xgboost-aucpr", "array", xgboost_wrapper("array", binary, {"eval_metric": "aucpr"})),
        ("xgboost-online", "array", xgboost_wrapper("array", Y, {"missing": -1}, online=True)),
    ]:
        yield f"wrapper-{name}", rows, wrapper, wrapper.callbacks[0], ()
    for name, pair in [
        ("catboost", catboost_run(Y, pool=False)),
        ("catboost-pool", catboost_run(NAMES, pool=True, eval_metric="TotalF1")),
    ]:
        yield f"pair-{name}", "plain", pair, pair[0], pair[1:]


def estimators():
    quiet = {"verbose": False, "allow_writing_files": False}
    members = [
        lgb.LGBMClassifier(n_estimators=6, num_leaves=4),
        xgb.XGBClassifier(n_estimators=6, max_depth=2),
        catboost.CatBoostClassifier(iterations=6, depth=2, border_count=8, **quiet),
    ]
    for name, rows, y, estimator in [
        ("regressor", "messy", Y, esagg.AggregatedRegressor(max_rounds=30)),
        ("classifier", "messy", NAMES, esagg.AggregatedClassifier(members, weighting="uniform")),
        ("array", "array", Y > 4.5, esagg.AggregatedClassifier(max_rounds=20, cv=2, refit=False)),
    ]:
        estimator.set_params(random_state=0).fit(FEATURES[rows][:200], y[:200])
        yield f"estimator-{name}", rows, estimator


def write(path):
    expected, pickled = {}, {}

    def add(name, rows, saved, predict, **more):
        pickled[name] = pickle.dumps(saved, protocol=4)
        expected[name] = {"rows": rows, "predictions": predict(FEATURES[rows][TEST]).tolist()}
        expected[name] |= more

    for name, rows, saved, callback, fitted in callbacks():
        model = callback.aggregate(*fitted)
        more = {"rounds": model.rounds.tolist(), "weights": model.weights.tolist()}
        more["history"] = getattr(callback, "history", None)
        if model.recording is not None:
            uniform = callback.aggregate(*fitted, weighting="uniform", start=3)
            more["uniform"] = uniform.predict(FEATURES[rows][TEST]).tolist()
            more["scores"] = model.recording.scores.tolist() if "feval" not in name else None
        add(name, rows, saved, model.predict, **more)
        if name.partition("-")[2] in ("lightgbm", "xgboost", "catboost-pool"):
            model.n_threads = 1
            add(f"model-{name.partition('-')[2]}", rows, model, model.predict)
        if name == "callback-auc":
            recording = model.recording
            add("recording", rows, recording, model.predict, weights=model.weights.tolist())
    for name, rows, estimator in estimators():
        predict = getattr(estimator, "predict_proba", estimator.predict)
        add(
            name,
            rows,
            estimator,
            predict,
            classes=list(map(str, getattr(estimator, "classes_", []))),
        )
        if name == "estimator-regressor":
            add("model-of-estimator", rows, estimator.booster_, predict)
    unused = esagg.XGBoostCallback(schedule=esagg.Geometric(2), weighting=esagg.EMA(0.5))
    pickled["unused"] = pickle.dumps(xgb.XGBRegressor(**XGBOOST, callbacks=[unused]), protocol=4)

    libraries = {name: version(name) for name in LIBRARIES}
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("expected.json", json.dumps({"libraries": libraries, "pickles": expected}))
        for name, content in pickled.items():
            archive.writestr(f"{name}.pickle", content)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(sys.argv[1])
