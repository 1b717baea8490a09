"""How a LightGBM model was trained. Nothing else reads LightGBM's frames or private attributes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...callback.inspection import DISTRIBUTED, caller_locals, training_locals
from ...core.checks import Array, flat_column
from ...core.loss import Targets
from ...core.loss.targets import encode_labels
from ...exceptions import UnsupportedError
from ...trees import Recipe, Rows
from ...trees.recipe import NOTE, OF_THE_ROWS
from ...trees.tables import as_table, is_pandas
from .features import categorical_places, schema_of
from .library import lgb
from .model_text import ModelText, field
from .scoring import as_trained, objective_of

# What tied a run to its validation set, its files or its cluster. All others are kept.
HARMLESS = (
    *("num_iterations", "early_stopping_round", "early_stopping_min_delta", "first_metric_only"),
    *("metric", "verbosity", "data", "valid", "label_column", "weight_column", "group_column"),
    *("ignore_column", "header"),
    *("machines", "machine_list_filename", "num_machines", "tree_learner"),
)
_UNWRITTEN = re.compile("sample_strategy|quant|stochastic")  # by LightGBM 4.0


def recipe_of(text: ModelText, fitted: Any = None) -> Recipe:
    """From the model's text, and from its booster or wrapper where that is at hand."""
    parameters: dict[str, Any] = {
        name: value for name, value in text.parameters.items() if value and name not in HARMLESS
    }
    unknown = OF_THE_ROWS | ({"parameters"} if "learning_rate" not in parameters else set())
    parameters["categorical_feature"] = categorical_places(text)
    if any(text.parameters.get(f"{name}_column") for name in ("ignore", "weight", "group")):
        # Only a file's columns can be left out by those.
        infos = text.header["feature_infos"].split(" ")
        parameters.setdefault("feature_contri", [int(info != "none") for info in infos])
    given = canonical(getattr(getattr(fitted, "booster_", fitted), "params", {}))
    given |= {"data_sample_strategy": "goss"} if given.get("boosting") == "goss" else {}
    for name in filter(_UNWRITTEN.search, given.keys() - text.parameters.keys()):
        parameters[name] = str(int(value) if isinstance(value := given[name], bool) else value)
    # The text has only six digits.
    parameters |= {k: v for k, v in given.items() if isinstance(v, float) and k in parameters}
    objective, rounds = objective_of(text), text.n_rounds
    loss, is_bagged = objective.loss, parameters.get("bagging_freq", "0") != "0"
    if loss is not None and objective.name == "binary" and is_bagged:
        loss = loss.times([float(parameters[f"{s}_bagging_fraction"]) for s in ("neg", "pos")])
    signs = list(map(int, text.header.get("monotone_constraints", "").split()))
    is_plain_sum = parameters.get("boosting") not in ("dart", "rf")
    is_sampled = is_bagged or parameters.get("data_sample_strategy") == "goss"
    counts = [] if is_sampled or not text.trees else field(text.trees[-1], "leaf_count")
    recipe = Recipe(
        "lightgbm",
        parameters,
        objective,
        text.trees_per_round,
        schema_of(text),
        loss,
        monotone=signs if any(signs) else (),
        schedules=_rates(text) if is_plain_sum else {},
        n_rows=sum(map(int, counts)) or None,
        inherited=max(rounds - int(text.parameters.get("num_iterations", rounds)), 0),
        intact=_intact(parameters),
        unknown=unknown,
    )
    note = text.parameters.get("data", "").partition(f"{NOTE}/")[2]
    recipe = _with_wrapper(recipe, fitted) if isinstance(fitted, lgb.LGBMModel) else recipe
    return recipe.corrected_by(note, rounds)


def _intact(parameters: dict[str, Any]) -> int | None:
    """GOSS draws rows by their gradients, but only after 1 / learning_rate rounds."""
    is_quantized = parameters.get("use_quantized_grad") == "1"
    is_smoothed = float(parameters.get("path_smooth", 0)) != 0
    if is_quantized or is_smoothed or parameters.get("boosting") in ("dart", "rf"):
        return 1
    is_goss = parameters.get("data_sample_strategy") == "goss"
    return int(1 / float(parameters["learning_rate"])) if is_goss else None


def _rates(text: ModelText) -> dict[str, list[float]]:
    """A tree that holds the intercept, or has no split, writes 1 instead of its rate."""
    rates = [float(field(tree, "shrinkage")[0]) for tree in text.trees[:: text.trees_per_round]]
    shown = np.flatnonzero(np.not_equal(rates, 1))
    filled = np.interp(range(len(rates)), shown, np.take(rates, shown)) if len(shown) else [1]
    return {"learning_rate": list(map(float, filled))} if np.ptp(filled) else {}


def _with_wrapper(recipe: Recipe, wrapper: Any) -> Recipe:
    if callable(wrapper.objective):
        recipe = replace(recipe, function=lgb.sklearn._ObjectiveFunctionWrapper(wrapper.objective))
    if not isinstance(wrapper, lgb.LGBMClassifier):
        return recipe
    labels, weights = wrapper._classes, wrapper.class_weight  # `classes_` raises during `fit`
    if isinstance(weights, dict):
        weights = [float(weights.get(label, 1)) for label in labels]
    return replace(recipe, schema=replace(recipe.schema, labels=labels), class_weights=weights)


@cache
def _aliases() -> dict[str, str]:
    listed = lgb.basic._ConfigAliases._get_all_param_aliases()
    return {alias: name for name, aliases in listed.items() for alias in aliases}


def canonical(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Under their main names, which win over any alias."""
    named = {_aliases().get(name, name): value for name, value in parameters.items()}
    return named | {name: value for name, value in parameters.items() if name in named}


@cache
def defaults() -> dict[str, Any]:
    """With their types, which the model's text does not tell."""
    quiet = {"verbose": -1}
    blank = lgb.Booster(quiet, lgb.Dataset(np.zeros((2, 1)), np.zeros(2), params=quiet))
    blank.update()  # a text without trees loses its parameters
    return dict(lgb.Booster(model_str=blank.model_to_string())._get_loaded_param())


def typed(recipe: Recipe) -> dict[str, Any]:
    """The text has 0 and 1 for the booleans, which LightGBM reads only as words."""
    params = dict(recipe.parameters) | {name: each[0] for name, each in recipe.schedules.items()}
    for name, value in params.items():
        if isinstance(value, str) and (kind := type(defaults().get(name))) in (bool, int, float):
            params[name] = kind(float(value))
    return params


def schedules_of(rounds: Sequence[Mapping[str, Any]], inherited: int) -> dict[str, list[Any]]:
    """The parameters that changed, from a booster's `params` in each round."""
    rounds = [rounds[0]] * inherited + list(rounds)
    by_name = {name: [each.get(name, last) for each in rounds] for name, last in rounds[-1].items()}
    numbers = {name: v for name, v in by_name.items() if np.isscalar(v[0]) and len(set(v)) > 1}
    return canonical({name: np.array(values).tolist() for name, values in numbers.items()})


def contents_of(dataset: lgb.Dataset) -> Rows:
    # After training with init_model, init_score holds the inherited trees, and is no offset.
    label, offset = dataset.get_label(), None if dataset._predictor else dataset.get_init_score()
    if offset is not None and np.ndim(offset) == 1 and len(offset) > len(label):
        offset = np.reshape(offset, (len(label), -1), order="F")
    sizes = dataset.get_group()
    group = None if sizes is None else np.repeat(np.arange(len(sizes)), np.asarray(sizes, int))
    return Rows(dataset, label, dataset.get_weight(), offset, group)


def carried_by(X: Any) -> Rows:
    if not isinstance(X, lgb.Dataset):
        return Rows(X)
    if X._handle is not None:  # it has been constructed
        return contents_of(X)
    if X.used_indices is not None:
        whole = carried_by(X.reference)
        return replace(replace(whole, X=whole.y).take(np.asarray(X.used_indices)), X=X)
    # Constructing it would free its features, so construct a stand-in.
    from_file = isinstance(X.data, str | Path)
    blank = None if from_file else np.zeros(np.shape(X.data)[0])
    stand_in = lgb.Dataset(
        X.data if blank is None else blank[:, None],
        blank if X.label is None else X.label,
        weight=X.weight,
        group=X.group,
        init_score=X.init_score,
        params={"verbose": -1} | ((X.params or {}) if from_file else {}),
    )
    rows = contents_of(stand_in.construct())
    ones = X.weight is not None and rows.sample_weight is None  # which LightGBM drops
    return replace(rows, X=X, sample_weight=np.ones(len(rows.y)) if ones else rows.sample_weight)


def refused_in(rows: Any) -> list[str]:
    has_position = isinstance(rows, lgb.Dataset) and getattr(rows, "position", None) is not None
    return ["position"] if has_position else []


def cached_scores(booster: lgb.Booster, place: int) -> Array:
    """The scores of a validation set (-1: the training set), in a buffer that LightGBM reuses.

    The public route, `eval_valid`, computes every metric again, which would double their cost.
    """
    return booster._Booster__inner_predict(data_idx=place + 1)


class Call:
    """The call of `train` or `cv` that is running, and the wrapper's `fit` that made it."""

    def __init__(self, booster: lgb.Booster, outline: ModelText, is_cv: bool) -> None:
        if booster._network or int(outline.parameters["num_machines"]) > 1:
            booster.free_network()  # left open, it would hang this worker's next training run
            raise UnsupportedError(DISTRIBUTED)
        names = "train_set feval callbacks_after_iter" + " keep_training_booster" * (not is_cv)
        call = training_locals("lightgbm.engine", "train cv", names)
        fit = caller_locals("lightgbm.sklearn", "fit", "self X train_set") or {}
        # Otherwise a callback of that wrapper's runs this training.
        self._fit = fit if fit.get("train_set") is booster.train_set else {}
        self._booster, self._outline, self._function = booster, outline, call.get("fobj")
        self.all_rows, self.feval = call["train_set"], call["feval"]
        self.callbacks, self.training_name = call["callbacks_after_iter"], booster._train_data_name
        self.cuts = not is_cv and not call["keep_training_booster"]  # the booster, if it is stopped

    def features(self, dataset: lgb.Dataset) -> Any:
        """Those that the wrapper was given, or else the Dataset. A file is not read again."""
        given = zip(self._fit.get("valid_sets", ()), self._fit.get("eval_set") or (), strict=False)
        if self._fit and dataset is self._booster.train_set:
            return self._fit["X"]
        is_file = isinstance(dataset.data, str | Path) or isinstance(self.all_rows.data, str | Path)
        return next(
            (pair[0] for each, pair in given if each is dataset), None if is_file else dataset
        )

    def labels_of(self, dataset: lgb.Dataset) -> Array:
        """Numbered as in training. LightGBM 4.7 hands `eval_y` on without encoding it."""
        labels, wrapper, given = dataset.get_label(), self._fit.get("self"), self._fit.get("eval_y")
        if isinstance(wrapper, lgb.LGBMClassifier) and given is not None:
            classes = wrapper._classes
            for each in map(flat_column, given if isinstance(given, tuple) else (given,)):
                numeric = each.dtype.kind in "biuf" and classes.dtype.kind in "biuf"
                is_it = numeric and np.array_equal(each.astype("f"), labels)
                if is_it and np.isin(each, classes).all():
                    return encode_labels(each, classes)
        return labels

    def recipe(self, valid: Targets, inherited: int) -> tuple[Recipe, Targets]:
        """And the labels that it is trained on."""
        training, recipe = self._booster.train_set, recipe_of(self._outline, self._booster)
        rows, wrapper = contents_of(training), self._fit.get("self")
        # The training rows are LightGBM's to check: it takes negative weights, for one.
        trained = as_trained(Targets(rows.y, rows.sample_weight), recipe.objective)
        if recipe.schema.unplaced and is_pandas(X := self._fit.get("X", training.data)):
            recipe = replace(recipe, schema=recipe.schema.settled_by(as_table(X)))
        recipe = recipe if wrapper is None else _with_wrapper(recipe, wrapper)
        if recipe.class_weights is not None:
            weighted = _varies_within_classes(trained)
        else:
            recipe = replace(recipe, class_weights=_implied_class_weights(recipe, trained, valid))
            weighted = trained.weight is not None and recipe.class_weights is None
        return recipe.knowing(
            weighted=weighted,
            needs_offset=bool(np.any(rows.offset)),  # init_model leaves an offset of zeros
            n_rows=len(trained),
            inherited=inherited,
            refused=refused_in(training),
            function=self._function,
        ), trained


def _varies_within_classes(rows: Targets) -> bool:
    classes = (rows.weight_or_ones[rows.y == label] for label in np.unique(rows.y))
    return not all(np.allclose(weights, weights[0]) for weights in classes)


def _implied_class_weights(recipe: Recipe, training: Targets, valid: Targets) -> list[float] | None:
    """Training weights that depend on the class alone, where the validation rows have none.

    Weights that undo a downsampling look the same, but leave the weighted training rows, and not
    the unweighted ones, in the validation set's proportions.
    """
    if recipe.objective.name not in ("binary", "multiclass", "multiclassova"):
        return None
    if training.weight is None or valid.weight is not None or _varies_within_classes(training):
        return None
    counts = training.class_counts(classes := max(recipe.outputs, 2))
    totals = np.bincount(training.y.astype(int), training.weight, classes)
    seen = valid.class_counts(classes) / len(valid)
    plain, weighted = (np.abs(n / n.sum() - seen).sum() for n in (counts, totals))
    means = np.where(counts > 0, totals / np.maximum(counts, 1), 1)
    return means.tolist() if plain < weighted else None
