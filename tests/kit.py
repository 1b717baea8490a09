"""Generated data, and one way to train and to ask each framework for its own answer.

A framework is imported only where it is used, so that a test needs no other and waits for no other.
"""

import re
import sys
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import esagg_callbacks as esagg

OBJECTIVES = {
    "lightgbm": {
        "regression": {"objective": "regression"},
        "binary": {"objective": "binary"},
        "multiclass": {"objective": "multiclass", "num_class": 3},
    },
    "xgboost": {
        "regression": {"objective": "reg:squarederror"},
        "binary": {"objective": "binary:logistic"},
        "multiclass": {"objective": "multi:softprob", "num_class": 3},
    },
    "catboost": {
        "regression": {"loss_function": "RMSE"},
        "binary": {"loss_function": "Logloss"},
        "multiclass": {"loss_function": "MultiClass"},
    },
}
BASE = {
    "lightgbm": {"learning_rate": 0.2, "num_leaves": 12, "min_data_in_leaf": 5, "verbose": -1},
    "xgboost": {"eta": 0.2, "max_depth": 4, "nthread": 1},
    "catboost": {
        "learning_rate": 0.4,
        "depth": 4,
        "border_count": 32,
        "thread_count": 1,
        "use_best_model": False,
        "allow_writing_files": False,
        "logging_level": "Silent",
    },
}


def __getattr__(name):
    """`XGBOOST` is that framework's release, as (major, minor)."""
    if name != "XGBOOST":
        raise AttributeError(name)
    return tuple(int(part) for part in import_module("xgboost").__version__.split(".")[:2])


def make_data(kind="regression", seed=0, rows=(500, 300, 200), frame=False):
    """Training, validation and test rows, each with `X` and `y`."""
    rng = np.random.default_rng(seed)
    count = sum(rows)
    X = rng.normal(size=(count, 5)).astype(np.float32).astype(float)
    colour = rng.integers(4, size=count)
    signal = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] / 2 + frame * (colour % 2 - 0.5)
    z = signal + rng.normal(size=count) * 0.8
    y = {
        "regression": z,
        "binary": (z > 0).astype(int),
        "rare": (z > np.quantile(z, 0.99)).astype(int),
        "multiclass": np.digitize(z, [-0.6, 0.6]),
        "positive": np.exp(z / 2),
        "count": rng.poisson(np.exp(signal / 2)).astype(float),
        "probability": 1 / (1 + np.exp(-z)),
        "multioutput": np.column_stack([z, X[:, 4] - z]),
        "multilabel": np.column_stack([z > 0, X[:, 4] + z > 1, X[:, 1] > z]).astype(int),
        "relevance": np.digitize(z, [0, 1, 2]),
        "signed_time": np.exp(-z / 2) * rng.choice([1, 1, -1], count),
        "interval": np.exp(z / 2)[:, None] * rng.choice([[1, 1], [1, np.inf], [1, 2]], count),
    }[kind]
    if frame:
        X = pd.DataFrame(X, columns=["größe", "b c", "c", "d", "e"])
        X["colour"] = pd.Categorical(np.array(["red", "green", "blue", "grey"])[colour])
        X.loc[rng.random(count) < 0.05, "e"] = np.nan
    ends = np.cumsum(rows)
    train, valid, test = (
        SimpleNamespace(X=X[a:b], y=y[a:b], weight=None, offset=None, group=None)
        for a, b in zip(ends - rows, ends, strict=True)
    )
    return SimpleNamespace(train=train, valid=valid, test=test, kind=kind)


def parts(data):
    return data.train, data.valid, data.test


def native_data(framework, part, reference=None):
    """`group` is a list of sizes."""
    library = import_module(framework)
    by_group = getattr(part, "group_weight", None)
    by_row = None if by_group is None else np.repeat(by_group, part.group)
    if framework == "lightgbm":
        options = {
            "weight": part.weight if by_row is None else by_row,
            "init_score": part.offset,
            "group": part.group,
        }
        return library.Dataset(part.X, part.y, reference=reference, **options)
    if framework == "xgboost":
        labels = {"label": part.y}
        if np.isinf(part.y).any():
            labels = {"label_lower_bound": part.y[:, 0], "label_upper_bound": part.y[:, 1]}
        options = {
            "weight": part.weight if by_row is None else by_group,
            "base_margin": part.offset,
            "group": part.group,
        }
        return library.DMatrix(part.X, enable_categorical=True, **labels, **options)
    group = None if part.group is None else np.repeat(np.arange(len(part.group)), part.group)
    y = np.where(np.isinf(part.y), -1, part.y) if part.y.dtype.kind == "f" else part.y
    options = {
        "weight": part.weight,
        "baseline": part.offset,
        "group_id": group,
        "group_weight": by_row,
    }
    return library.Pool(part.X, y, cat_features=_categorical(part.X), **options)


def pairs(data):
    """`train` and `valid` as `refine` takes them."""
    return (data.train.X, data.train.y), (data.valid.X, data.valid.y)


def containers(framework, data):
    made = [native_data(framework, part) for part in (data.train, data.valid)]
    for each in made if framework == "lightgbm" else ():
        each.free_raw_data = False
    return made


def _categorical(X):
    return list(X.select_dtypes("category")) if isinstance(X, pd.DataFrame) else None


def make_callback(framework, valid, **options):
    if framework == "catboost":
        return esagg.CatBoostCallback(valid, **options)
    kind = esagg.LightGBMCallback if framework == "lightgbm" else esagg.XGBoostCallback
    return kind(**options)


def train(
    framework, data, params=None, rounds=40, *, callback=True, beside=list, fit=None, **options
):
    """Train with our callback, by default without stopping. `beside` arranges the callbacks."""
    library = import_module(framework)
    params = BASE[framework] | OBJECTIVES[framework].get(data.kind, {}) | (params or {})
    train_set = native_data(framework, data.train)
    valid = native_data(framework, data.valid, train_set)
    if callback is True:
        callback = make_callback(framework, valid, **{"stop": None} | options)
    callbacks, log, fit = beside([callback] if callback else []), {}, fit or {}
    if framework == "lightgbm":
        callbacks.append(library.record_evaluation(log))
        booster = library.train(
            params, train_set, rounds, [valid], ["valid"], callbacks=callbacks, **fit
        )
    elif framework == "xgboost":
        fit = {"evals": [(valid, "valid")], "evals_result": log, "verbose_eval": False} | fit
        booster = library.train(params, train_set, rounds, callbacks=callbacks, **fit)
    else:
        booster = library.CatBoost(params | {"iterations": rounds})
        booster.fit(train_set, eval_set=valid, callbacks=callbacks or None, **fit)
        log = {"valid": booster.evals_result_["validation"]}
    fitted = [booster] if framework == "catboost" else []
    return SimpleNamespace(
        booster=booster,
        callback=callback,
        log={name: np.array(values) for name, values in log.get("valid", {}).items()},
        aggregate=lambda **options: callback.aggregate(*fitted, **options),
    )


def learner(framework, task="regression", **params):
    kind = "Regressor" if task == "regression" else "Classifier"
    prefix = {"lightgbm": "LGBM", "xgboost": "XGB", "catboost": "CatBoost"}[framework]
    return getattr(import_module(framework), prefix + kind)(
        **{"n_estimators": 40, "learning_rate": 0.2, "max_depth": 3} | params
    )


def margins(model, X, rounds=0):
    """The framework's own margins after `rounds`, or from the whole model."""
    rounds, lgb, xgb = int(rounds), sys.modules.get("lightgbm"), sys.modules.get("xgboost")
    if lgb and isinstance(model, lgb.Booster):
        return model.predict(X, raw_score=True, num_iteration=rounds or None)
    if xgb and isinstance(model, xgb.Booster):
        data = X if isinstance(X, xgb.DMatrix) else xgb.DMatrix(X, enable_categorical=True)
        return model.predict(data, output_margin=True, iteration_range=(0, rounds))
    return model.predict(X, prediction_type="RawFormulaVal", ntree_end=rounds, thread_count=1)


def prefix_blend(model, booster, X):
    pairs = zip(model.rounds, model.weights, strict=True)
    return sum(weight * margins(booster, X, rounds) for rounds, weight in pairs if weight)


@contextmanager
def refused(message, kind=ValueError):
    """CatBoost wraps what a callback raises in an error of its own."""
    with pytest.raises(Exception) as caught:
        yield
    error, catboost = caught.value, sys.modules.get("catboost")
    if not isinstance(error, (kind, SystemError, catboost.CatBoostError if catboost else ())):
        raise error
    while isinstance(error, SystemError):
        error = error.__cause__
    assert re.search(message, str(error)), error


def assert_close(actual, expected, tolerance=2e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_keeps_what_was_weighted(model, X, offset=None):
    """The first invariant: the recording, `predict` and the native model agree."""
    ours = model.predict(X, raw=True, offset=offset)
    recorded = model.recording.blend(model.weights, raw=True)
    if model.recording.scoring.link.name == "softmax":
        recorded = recorded + (ours - recorded).mean(axis=1, keepdims=True)
    assert_close(ours, recorded)
    if offset is None:
        assert_close(margins(model.to_native(), X), ours)
