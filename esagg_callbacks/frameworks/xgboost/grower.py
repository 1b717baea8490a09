"""Growing a student's trees with XGBoost, a round at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.checks import Array
from ...trees.trainer import Grown, Habits, Plan, blanked
from . import binary, document
from .boosters import predicted
from .library import xgb
from .scoring import config_of, release
from .trees import XGBoostTrees

_USUAL_DEPTH = 6


class XGBoostGrower:
    habits = Habits()

    def __init__(self, teacher: XGBoostTrees, X: Any, plan: Plan) -> None:
        recipe, own = teacher.recipe, teacher.recipe.parameters
        params = {name: own[name] for name in ("interaction_constraints",) if name in own}
        params |= {"monotone_constraints": tuple(signs)} if any(signs := teacher.monotone()) else {}
        # Deeper trees would gain little, and XGBoost's time to predict follows the depth.
        depth = max(int(own.get("max_depth", 0)) or _USUAL_DEPTH, (plan.leaves - 1).bit_length())
        params |= {"max_depth": depth, "max_leaves": plan.leaves}
        params |= {"grow_policy": "lossguide", "tree_method": "hist", "learning_rate": 1}
        params |= {"reg_lambda": plan.damping, "min_child_weight": plan.damping}
        params |= {"max_cat_to_onehot": 4, "base_score": 0}
        params |= {"seed": plan.seed, "nthread": teacher.threads or 0}
        places = recipe.schema.places("category")
        types = ["qc"[place in places] for place in range(recipe.schema.count)]
        options = {"feature_types": types, "enable_categorical": True, "nthread": teacher.threads}
        self._data = xgb.DMatrix(blanked(X, plan.unused), np.zeros(plan.goal.T.shape), **options)
        self._booster = xgb.Booster(params, [self._data])
        self._teacher, self.nodes = teacher, 2 * plan.leaves

    def grow(self, gradient: Array, curvature: Array, rounds: int, rate: float) -> Grown:
        slopes = [np.ascontiguousarray(each.T, np.float32) for each in (gradient, curvature)]
        slopes = [each.ravel() for each in slopes] if release() < (2, 1) else slopes
        done = self._booster.num_boosted_rounds()
        self._booster.update(self._data, done, lambda *_: slopes)
        newest = self._booster[done : done + 1]
        numbers = predicted(newest, self._data, pred_leaf=True).reshape(gradient.T.shape).T
        trees = document.forest(document.read(document.content_of(newest)))["trees"]
        values = np.zeros((len(trees), self.nodes))
        for row, tree in zip(values, trees, strict=True):
            is_leaf = tree["left_children"] < 0
            row[: len(is_leaf)] = np.where(is_leaf, tree["split_conditions"], 0)
        return Grown(numbers.astype(np.min_scalar_type(self.nodes))[None], values[None], trees)

    def trees(self, kept: Sequence[Grown]) -> XGBoostTrees:
        model = document.read(document.content_of(self._booster))
        model = document.with_trees(model, [tree for grown in kept for tree in grown.handle])
        recipe = self._teacher.recipe
        grown = XGBoostTrees(binary.dumps(model), len(kept), recipe, config_of(self._booster))
        return self._teacher.adopting(grown)
