"""Growing a student's trees with LightGBM, a round at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.checks import Array
from ...trees.trainer import Grown, Habits, Plan, blanked
from .capture import cached_scores, typed
from .library import lgb
from .model_text import ModelText, field
from .trees import LightGBMTrees

# What a student must keep: how columns are read, and which may be used, alone or together.
_OF_THE_JOB = (
    *("zero_as_missing", "use_missing"),
    *("monotone_constraints", "interaction_constraints", "feature_contri"),
)
_SETTINGS = {"objective": "none", "metric": "None", "learning_rate": 1, "verbosity": -1}
# The margins have no noise, so that small groups of categories can be trusted.
_SETTINGS |= {"min_data_per_group": 10, "cat_smooth": 1, "cat_l2": 1, "max_cat_threshold": 64}
_SETTINGS |= {"deterministic": True, "force_col_wise": True}


class LightGBMGrower:
    habits = Habits()

    def __init__(self, teacher: LightGBMTrees, X: Any, plan: Plan) -> None:
        own = typed(teacher.recipe)
        params = {name: own[name] for name in _OF_THE_JOB if name in own} | _SETTINGS
        params |= {"num_leaves": plan.leaves, "num_class": len(plan.goal), "seed": plan.seed}
        params |= {"min_data_in_leaf": 10, "lambda_l2": plan.damping}
        params |= {"num_threads": teacher.threads or 0}
        options = {"categorical_feature": own.get("categorical_feature") or "auto"}
        data = lgb.Dataset(blanked(X, plan.unused), np.zeros(X.shape[0]), params=params, **options)
        self._booster = lgb.Booster(params, data)
        # Or `update` would reset the objective, which in older releases turns the log back on.
        self._booster._Booster__set_objective_to_none = True
        ranges = field(self._booster.model_to_string(), "feature_infos")
        self._can_split = set(ranges) != {"none"}
        self._teacher, self._X, self.nodes = teacher, X, plan.leaves

    def grow(self, gradient: Array, curvature: Array, rounds: int, rate: float) -> Grown:
        booster, outputs = self._booster, len(gradient)
        before, done = self._scores().copy(), booster.current_iteration()
        if self._can_split:
            booster.update(fobj=lambda *_: (gradient.T.squeeze(), curvature.T.squeeze()))
        numbers = np.zeros(gradient.shape, np.min_scalar_type(self.nodes - 1))
        values = np.zeros((outputs, self.nodes))
        if booster.current_iteration() == done:  # it has found no split
            return Grown(numbers[None], values[None], (_NO_SPLIT,) * outputs)
        trees = ModelText.parse(booster.model_to_string(1, done)).trees
        for output, (tree, steps) in enumerate(zip(trees, self._scores() - before, strict=True)):
            own = np.array(field(tree, "leaf_value"), float)
            values[output, : len(own)], order = own, own.argsort()
            # The scores' change names each row's leaf, which is far quicker than looking it up.
            if len(own) > 1 and np.diff(own[order]).min() < 1e-12 * (np.abs(before).max() + 1):
                found = booster.predict(self._X, done, 1, pred_leaf=True, verbosity=-1)
                numbers[output] = found.reshape(len(found), -1)[:, output]
            else:
                middles = (own[order][1:] + own[order][:-1]) / 2
                numbers[output] = order[np.searchsorted(middles, steps)]
        return Grown(numbers[None], values[None], trees)

    def _scores(self) -> Array:
        return np.atleast_2d(cached_scores(self._booster, -1).T)

    def trees(self, kept: Sequence[Grown]) -> LightGBMTrees:
        text = self._teacher.text.with_trees(tree for grown in kept for tree in grown.handle)
        return self._teacher.adopting(LightGBMTrees(text, self._teacher.recipe))


_NO_SPLIT = (
    "num_leaves=1\nnum_cat=0\nsplit_feature=\nsplit_gain=\nthreshold=\ndecision_type=\n"
    "left_child=\nright_child=\nleaf_value=0\nleaf_weight=\nleaf_count=\ninternal_value=\n"
    "internal_weight=\ninternal_count=\nis_linear=0\nshrinkage=1\n\n"
)
