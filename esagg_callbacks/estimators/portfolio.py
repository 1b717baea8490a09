"""Which runs an estimator trains. docs/estimators.md says how the presets were chosen."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from ..core.checkpoints.schedules import Geometric, Schedule
from ..core.checkpoints.stopping import AUTO, Patience
from ..core.checks import Array
from ..core.tuning import TUNED
from ..exceptions import UnsupportedError
from ..operations.refitting import stretch_for
from ..trees import Recipe, Schema, Table
from ..trees.registry import framework_of_model, trainer_of
from ..trees.trainer import MAX_ROUNDS

_TUNED_ROWS = 6400  # the presets were chosen on sets of up to this many rows
_MANY_ROWS = 10_000
_MOST_ROUNDS = 4000  # of a refit, that slowing and going on may lead to
_FEWEST_BAGGED = 20
_TAIL_ROWS = 2  # of a leaf, beyond the outermost quantile

_GROUPED = {"min_data_per_group": 10, "cat_smooth": 5, "cat_l2": 5}
_ONE_HOT = {"max_cat_to_onehot": 32}
_BAGGED = {"bagging_fraction": 0.7, "bagging_freq": 1}
_RANDOM_SPLITS = {"extra_trees": True}


def _lightgbm(
    rate: float, leaves: int, leaf_rows: int, l2: float, bins: int, **more: Any
) -> Recipe:
    sizes = {"num_leaves": leaves, "min_data_in_leaf": leaf_rows, "max_bin": bins}
    return Recipe("lightgbm", {"learning_rate": rate, "lambda_l2": l2} | sizes | more)


def _catboost(rate: float, depth: int, bins: int, **more: Any) -> Recipe:
    cheap_categories = {"one_hot_max_size": 32, "max_ctr_complexity": 1}
    sizes = {"depth": depth, "border_count": bins}
    return Recipe("catboost", {"learning_rate": rate} | sizes | cheap_categories | more)


_FINE = _lightgbm(0.12, 20, 3, 0.1, 1023, feature_fraction_bynode=0.5, **_GROUPED)
_RANDOM_LARGE = _lightgbm(0.1, 32, 2, 0.01, 63, **_RANDOM_SPLITS, **_ONE_HOT)
_RANDOM_MEDIUM = _lightgbm(0.2, 16, 2, 0.01, 255, **_RANDOM_SPLITS, **_ONE_HOT)
_RANDOM_SMALL = _lightgbm(0.17, 6, 7, 0.35, 255, **_RANDOM_SPLITS)
_COARSE = _lightgbm(0.13, 12, 40, 0.01, 255, **_BAGGED, **_ONE_HOT)
_SAMPLED = _lightgbm(0.15, 12, 2, 1, 255, feature_fraction=0.7, **_BAGGED, **_GROUPED)
_SAMPLED_FINE = _lightgbm(0.11, 24, 3, 2, 1023, feature_fraction=0.7, **_BAGGED, **_GROUPED)
_DEEP = _lightgbm(0.08, 64, 8, 1, 255, feature_fraction_bynode=0.4, **_BAGGED, **_GROUPED)

# The most useful first, since a time budget cuts off the end.
_FAST = [_FINE, _RANDOM_LARGE, _SAMPLED, _RANDOM_MEDIUM, _COARSE]
_FAST_ON_MANY_ROWS = [_SAMPLED_FINE, _DEEP, _FINE, _RANDOM_MEDIUM]
_BEST = [
    _catboost(0.08, 6, 128),
    *(_FINE, _RANDOM_LARGE, _COARSE, _RANDOM_SMALL, _RANDOM_MEDIUM),
    _catboost(0.1, 8, 32, rsm=0.5, l2_leaf_reg=1),
    _lightgbm(0.2, 6, 3, 0.1, 255, path_smooth=10, **_ONE_HOT),
    Recipe(
        "xgboost",
        {"learning_rate": 0.08, "max_depth": 10, "max_bin": 64, "min_child_weight": 0.5}
        | {"subsample": 0.6, "colsample_bylevel": 0.4},
    ),
    _SAMPLED,
    _lightgbm(0.07, 47, 6, 0.03, 63, path_smooth=10, **_RANDOM_SPLITS, **_GROUPED),
]


class _Effort(NamedTuple):
    rounds: int  # at most, of a member that is kept as it was validated
    haste: float  # times the rate, for one that is refitted
    hasty_rounds: int
    slowing: float


_EFFORTS = {"fast": _Effort(1200, 1.7, 350, 4), "best": _Effort(MAX_ROUNDS, 1, 1600, 3)}


class Portfolio(NamedTuple):
    members: list[Recipe]
    patience: Patience = AUTO
    schedule: Schedule = Geometric()
    stretch: float = 1.0  # a refit's rounds over the validated ones, for its extra rows
    slowing: float = 0.0  # a member with all the weight takes this many more steps for each one
    onward: float = 1.0  # how much further a member goes that was still gaining at its end

    def refit_pace(
        self, rounds: int, share: float, is_gaining: bool, affordable: float
    ) -> tuple[float, float]:
        """The factor on a member's rounds, and the divisor of its rate.

        The time left would allow `affordable` times the stretched rounds, if it were all its own.
        """
        limit = max(min(affordable * share, _MOST_ROUNDS / (self.stretch * rounds)), 1)
        onward = min(self.onward if is_gaining else 1, limit)
        divisor = min(1 + self.slowing * share, limit / onward)
        return self.stretch * onward * divisor, divisor


def of_preset(preset: str, job: Recipe, rows: int, refit_rows: int | None, seed: int) -> Portfolio:
    """`refit_rows` is None unless a refit follows that is free to take more rounds."""
    if preset == "fast":
        members = _FAST_ON_MANY_ROWS if rows >= _MANY_ROWS else _FAST
    else:
        members = _BEST + [_DEEP, _SAMPLED_FINE] * (rows >= _MANY_ROWS)
    effort = _EFFORTS[preset]
    # Before a refit, large steps tell nearly as well which members suit the data, and for how long.
    haste, rounds = (effort.haste, effort.hasty_rounds) if refit_rows else (1, effort.rounds)
    stretch = stretch_for(refit_rows or rows, rows, TUNED.preset_stretch)
    pace = (stretch, effort.slowing, TUNED.onward) if refit_rows else (1, 0, 1)
    planned: list[Recipe] = []
    for each in members:
        member = replace(job, framework=each.framework, parameters=each.parameters)
        member = _suited(replace(member, rounds=each.rounds or rounds), rows).with_rate_times(haste)
        with suppress(UnsupportedError):  # a preset does without those that cannot train the job
            planned.append(trainer_of(each.framework).planned(member, seed + len(planned)))
    # Other members make up for what a run would gain from going far past its best round.
    return Portfolio(planned, Patience(25, growth=0.4), Geometric(1.4), *pace)


def of_given(given: list[Recipe], job: Recipe, labels: Array | None, seed: int) -> Portfolio:
    planned = []
    for place, each in enumerate(given):
        schema = replace(each.schema, labels=labels)  # they see the user's own
        member = replace(job, framework=each.framework, schema=schema, wrapper=each.wrapper)
        try:
            planned.append(trainer_of(each.framework).planned(member, seed + place))
        except UnsupportedError as lack:
            message = f"A {each.framework} member cannot be trained: {lack}."
            raise UnsupportedError(message) from None
    return Portfolio(planned)


def _suited(member: Recipe, rows: int) -> Recipe:
    """More rows support larger trees. A leaf needs rows on both sides of a quantile."""
    growth, params = min(max(rows / _TUNED_ROWS, 1) ** 0.5, 8), dict(member.parameters)
    if member.framework == "lightgbm":
        if rows < _FEWEST_BAGGED:  # a bag could be empty
            params.pop("bagging_freq", None)
        params["num_leaves"] = round(params["num_leaves"] * growth)
        if member.loss is not None and member.loss.name == "quantile":
            least = min(_TAIL_ROWS / min(member.levels[0], 1 - member.levels[-1]), rows / 8)
            params["min_data_in_leaf"] = max(params["min_data_in_leaf"], round(least))
    elif member.framework == "catboost":
        params["depth"] = min(params["depth"] + int(math.log2(growth)), 10)
    return replace(member, parameters=params)


def given_members(
    estimator: Any, classes: int, X: Table, learn: Callable[..., Schema]
) -> list[Recipe]:
    """The user's estimators, each with the way in which it reads the columns."""
    if estimator is None:
        return []
    estimators = list(estimator) if isinstance(estimator, list | tuple) else [estimator]
    if not estimators:
        raise ValueError("estimator must be an estimator or a list of them, got an empty list.")
    learn = cache(partial(learn, as_listed=True))
    members, kind = [], "Classifier" if classes else "Regressor"
    for each in estimators:
        framework = framework_of_model(each)
        if not any(base.__name__.endswith(kind) for base in type(each).__mro__):
            raise TypeError(f"estimator must be a {kind.lower()}, got {type(each).__name__}.")
        kinds = trainer_of(framework).declared_kinds(each, X.names)
        if any(not 0 <= place < X.shape[1] for place in kinds):
            raise ValueError(f"A member lists the columns {sorted(kinds)}, but X has {X.shape[1]}.")
        members.append(Recipe(framework, schema=learn(tuple(kinds.items())), wrapper=each))
    return members
