"""What a user would do instead of compressing, in as many rounds. Each gives test predictions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import lightgbm as lgb
import numpy as np
import xgboost as xgb
from protocol import Rows, Split
from training import (
    catboost_model,
    dmatrix,
    features,
    lightgbm_params,
    native_predictions,
    pool,
    xgboost_params,
)

RATES = (0.1, 0.2, 0.3, 0.5, 0.8)


def _predictions(framework: str, split: Split, seed: int, rounds: int, rate: float) -> np.ndarray:
    """For the test rows of `split`, from its training rows."""
    rows, params = split.train, {"learning_rate": rate}
    if framework == "lightgbm":
        model = lgb.train(
            lightgbm_params(split, seed) | params, lgb.Dataset(rows.X, rows.y), rounds
        )
    elif framework == "xgboost":
        model = xgb.train(xgboost_params(split, seed) | params, dmatrix(rows), rounds)
    else:
        params |= {"loss_function": "MultiRMSE"} if rows.y.ndim > 1 else {}
        model = catboost_model(split, seed, params | {"iterations": rounds}).fit(pool(rows))
    return native_predictions(framework, model, split)


def _at_the_best_rate(split: Split, predict: Any) -> np.ndarray:
    """The rate that is best on validation, and then on all rows."""
    validated = replace(split, test=split.valid)
    rate = min(RATES, key=lambda rate: validated.test_loss(predict(validated, rate)))
    return predict(replace(split, train=split.train_and_valid), rate)


def higher_rate(framework: str, split: Split, seed: int, rounds: int, _: Any) -> np.ndarray:
    return _at_the_best_rate(
        split, lambda part, rate: _predictions(framework, part, seed, rounds, rate)
    )


def plain_student(framework: str, split: Split, seed: int, rounds: int, teacher: Any) -> np.ndarray:
    """A regression on the teacher's margins for the user's own rows."""

    def predict(part: Split, rate: float) -> np.ndarray:
        margins = teacher.predict(features(framework, part.train), raw=True).astype(float)
        margins = margins - margins.mean(axis=1, keepdims=True) if margins.ndim > 1 else margins

        def fitted(y: np.ndarray) -> np.ndarray:
            regression = replace(part, task="regression", train=Rows(part.train.X, y))
            return _predictions(framework, regression, seed, rounds, rate).astype(float)

        by_column = framework == "lightgbm" and margins.ndim > 1
        found = np.column_stack(list(map(fitted, margins.T))) if by_column else fitted(margins)
        return teacher.recipe.objective.link(found)

    return _at_the_best_rate(split, predict)
