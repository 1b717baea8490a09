"""Growing a student's trees with CatBoost, several rounds at a time.

It takes no gradients from us at any useful speed. But those of its squared error are the label
less the baseline, so the baseline can stand for any.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...core.checks import Array
from ...trees.tables import is_pandas
from ...trees.trainer import Grown, Habits, Plan
from .capture import serialized
from .features import pool_arguments
from .library import catboost
from .trees import CatBoostTrees

# What a student must keep: how columns are read, and which may be used.
_OF_THE_JOB = (
    *("nan_mode", "monotone_constraints", "feature_weights"),
    *("text_processing", "tokenizers", "dictionaries", "feature_calcers"),
)
_SETTINGS = {"random_strength": 0, "bootstrap_type": "No", "model_shrink_rate": 0}
_SETTINGS |= {"boost_from_average": False, "allow_const_label": True, "score_function": "L2"}
_SETTINGS |= {"allow_writing_files": False, "logging_level": "Silent", "boosting_type": "Plain"}
# Statistics of combined categories would take most of the time and of the file.
_SETTINGS |= {"one_hot_max_size": 10, "max_ctr_complexity": 1, "model_size_reg": 0}
_DEEPEST, _LONGEST_STEP = 10, 8


class CatBoostGrower:
    # Symmetric trees learn slowly. Each call costs much, and each row little.
    habits = Habits(pace=3, thirst=2.5, most_batches=4)

    def __init__(self, teacher: CatBoostTrees, X: Any, plan: Plan) -> None:
        own, schema = teacher.recipe.parameters, teacher.recipe.schema
        depth = min(plan.leaves.bit_length() - 1, _DEEPEST)
        self._params = {name: own[name] for name in _OF_THE_JOB if name in own} | _SETTINGS
        self._params |= {
            "loss_function": "RMSE" if len(plan.goal) == 1 else "MultiRMSE",
            "depth": depth,
            "l2_leaf_reg": 1,
            "ignored_features": list(plan.unused)[: schema.count - 1] or None,
            "random_seed": plan.seed,
            "thread_count": teacher.threads or -1,
        }
        options: dict[str, Any] = {"thread_count": teacher.threads or -1} | pool_arguments(schema)
        options["feature_names"] = None if is_pandas(X) else schema.names and list(schema.names)
        self._pool_of = partial(catboost.Pool, X, **options)
        # Batches can be added up only if their statistics of categories are the same. So one output
        # keeps its labels, and several, which take no baseline, do without any that read labels.
        self._labels = plan.goal[0].astype(np.float32)
        self._pool = self._pool_of(self._labels) if len(plan.goal) == 1 else None
        if self._pool is None:
            self._params |= {"simple_ctr": ["Counter"], "combinations_ctr": ["Counter"]}
            self._params["one_hot_max_size"] = 255
        has_words = schema.places("text") or schema.places("embedding")  # whose models do not add
        if has_words:
            self.habits = self.habits._replace(most_batches=1)
        self._teacher, self.nodes = teacher, 2**depth

    def grow(self, gradient: Array, curvature: Array, rounds: int, rate: float) -> Grown:
        weight = curvature.mean(axis=0) + 1e-12  # all outputs share one
        steps = gradient / weight
        if np.ptp(weight):
            longest = _LONGEST_STEP * np.sqrt(np.average(steps**2, weights=weight, axis=1).sum())
            weight = np.maximum(weight, np.abs(gradient).max(axis=0) / (longest + 1e-300))
        if (pool := self._pool) is None:
            pool = self._pool_of(-(gradient / weight).T)
        else:
            pool.set_baseline((self._labels + gradient / weight).T)
        pool.set_weight(weight)
        params: dict[str, Any] = {
            "iterations": rounds,
            "learning_rate": rate,
            "metric_period": rounds,
        }
        params |= {name: value for name, value in self._params.items() if value is not None}
        model = catboost.CatBoost(params).fit(pool)
        counts, outputs = model.get_tree_leaf_counts().astype(int), len(gradient)
        values = np.zeros((len(counts), self.nodes, outputs))
        values[np.arange(self.nodes) < counts[:, None]] = model.get_leaf_values().reshape(
            -1, outputs
        )
        numbers = model.calc_leaf_indexes(pool, thread_count=params["thread_count"])
        numbers = np.ascontiguousarray(numbers.T, np.min_scalar_type(self.nodes - 1))
        return Grown(numbers[:, None], values.transpose(0, 2, 1), model)

    def trees(self, kept: Sequence[Grown]) -> CatBoostTrees:
        models = [grown.handle for grown in kept]
        if len(models) > 1:
            models = [catboost.sum_models(models, ctr_merge_policy="LeaveMostDiversifiedTable")]
        return self._teacher.adopting(CatBoostTrees(serialized(models[0]), self._teacher.recipe))
