"""Opening what earlier releases wrote. Nothing else knows their layouts or their modules.

A pickle of format 1 names classes by modules that are gone. Importing one of those gives a stand-in
whose classes only hold their attributes, until a public one among them turns itself into today's.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..core import archive
from ..core.archive import VERSION
from ..core.checkpoints.recorder import Checkpoint
from ..core.checkpoints.stopping import AUTO, Progress
from ..core.loss import Link, Loss, Metric, Objective, Scoring, Targets
from ..recording.file import revived_metric
from ..recording.online import Average, OnlineRecording, OnlineStore
from ..recording.public import Recording
from ..trees import Prefix, Recipe, Rows, Schema, Trees
from ..trees.columns import Column
from ..trees.registry import plugin_named
from .run import Fold, Run

_PACKAGE = __name__.partition(".")[0]
_MODULES = {
    *("booster", "replay", "runs", "estimators.public", "estimators.features"),
    *("callbacks", "callbacks.public", "callbacks.history"),
    *(f"core.{name}" for name in ("links", "losses", "metrics", "online", "recorder", "recording")),
    *(f"core.{name}" for name in ("schedules", "scoring", "stopping", "targets", "weighting")),
    *(f"frameworks.{name}" for name in ("tables", "trees", "watcher", "lightgbm.text")),
    *(f"frameworks.{name}.model" for name in ("lightgbm", "xgboost", "catboost")),
    *(f"frameworks.{name}" for name in ("xgboost.objectives", "catboost.objectives")),
    "frameworks.catboost.callback",
}
_PLAIN = ("Geometric", "Every", "OnImprovement", "Patience", "Softmax", "EMA")
_TUPLES = ("Prefix", "Checkpoint", "Span", "FoldState", "Carried")
_OTHERS = (
    *("History", "Link", "Loss", "Metric", "RunningBlends", "Listed", "Objective", "Scoring"),
    *("Progress", "Targets", "Streaming", "Encoder", "CatBoostWatcher", "ModelText", "Columns"),
    *("LightGBMTrees", "XGBoostTrees", "CatBoostTrees", "Facts", "Transient", "Settings", "Fold"),
    *("Run", "OnlineRun", "_by_loss", "_by_order", "_by_user", "_by_scikit_learn", "_mistakes"),
    *("_hits", "_mean_over_folds", "_evaluated_by_xgboost", "_evaluated_by_catboost"),
    "_evaluated_by_object",
)


def upgrade_manifest(manifest: dict[str, Any], files: dict[str, bytes]) -> dict[str, Any]:
    """Before format 3 a member had some facts for a recipe, and in format 1 it had no schema."""
    if manifest["version"] > 2:
        return manifest
    added: dict[str, Any] = {"calendar": [], "label_type": None}
    members, schemas = [], [added | each for each in manifest.get("schemas", [])]
    for entry in manifest["members"]:
        facts = entry["facts"]
        trees = plugin_named(entry["framework"]).Trees.from_bytes(files[entry["file"]])
        if manifest["version"] == 1:
            entry = entry | {"schema": len(schemas)}
            schemas.append(trees.recipe.schema.to_json() | added | {"labels": facts["labels"]})
        loss = (saved := facts.get("loss")) and Loss.from_json(list(saved.values()))
        objective = Objective(facts["objective"], facts["task"], Link(**facts["link"]), loss)
        # Only a plain aggregate lists checkpoints without weight. Others may have new leaves.
        recipe = _recipe(trees.recipe, objective, facts).intact_until(int(0 in entry["weights"]))
        members.append(entry | {"recipe": recipe.to_json()})
    return manifest | {"members": members, "schemas": schemas}


def _recipe(own: Recipe, objective: Objective, facts: dict[str, Any]) -> Recipe:
    """From what the native model tells, whose trees may have been scaled or joined."""
    known = {"missing": facts.get("missing") and float(facts["missing"]), "n_rows": None}
    known |= {"needs_offset": True} if facts["needs_offset"] else {}
    if (text := facts.get("parameters")) is not None:
        aliases = "eta", "lambda", "alpha", "min_split_loss"
        known["parameters"] = {k: v for k, v in json.loads(text).items() if k not in aliases}
    if (text := facts.get("monotone")) is not None:
        known["monotone"] = list(map(int, re.findall(r"-?\d", text))) * ("1" in text)
    if own.framework == "lightgbm" and facts.get("boosting"):
        known["parameters"] = {**own.parameters, "boosting": facts["boosting"]}
    weights = objective.loss and objective.loss.class_weights
    is_told = not own.loss or own.loss.class_weights or own.parameters.get("is_unbalance") == "1"
    if weights and not is_told:
        known["class_weights"] = list(weights)
    loss = None if objective.name == "custom" else own.loss
    recipe = replace(own, objective=objective, loss=loss, outputs=facts["outputs"])
    return recipe.knowing(**known, schedules={}, inherited=0)


def old_module(name: str) -> ModuleSpec | None:
    loader: Any = SimpleNamespace(create_module=lambda spec: None, exec_module=_fill)
    return ModuleSpec(name, loader) if name.removeprefix(f"{_PACKAGE}.") in _MODULES else None


def _fill(module: ModuleType) -> None:
    def find(name: str) -> Any:
        if name not in (*_PLAIN, *_TUPLES, *_UPGRADES, *_OTHERS):
            raise AttributeError(f"No pickle of format 1 names {module.__name__}.{name}.")
        return _stand_in(name)

    vars(module).update(__getattr__=find, __path__=[])


class _Old:
    value = None  # of the one class that was pickled without its state

    def __init__(self, *arguments: Any) -> None:
        """It is also the stand-in for a function, which is pickled by its name alone."""

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)


@cache
def _stand_in(name: str) -> Any:
    if name in _PLAIN:
        return getattr(import_module(_PACKAGE), name)
    if name in _TUPLES:
        return type(name, (tuple,), {"__new__": lambda kind, *values: values})
    if (upgrade := _UPGRADES.get(name)) is None:
        return type(name, (_Old,), {})
    current = getattr(import_module(_PACKAGE), name)

    def become_current(self: Any, state: Any) -> None:
        self.__class__ = current
        attributes = (state := upgrade(state)).pop("attributes", {})  # that no pickle has today
        self.__setstate__({"version": VERSION} | state)
        vars(self).update(attributes)

    return type(name, (current,), {"__setstate__": become_current})


def _model(state: tuple[bytes, int | None]) -> dict[str, Any]:
    return {"content": state[0], "n_threads": state[1]}


def _estimator(state: dict[str, Any]) -> dict[str, Any]:
    """The estimator, and not its model, knew the columns' names and categories."""
    if (encoder := state.pop("_encoder", None)) is not None:
        columns = {
            place: Column("category", tuple(values.tolist()))
            for place, values in encoder.categories.items()
        }
        schema = Schema(encoder.columns.count, encoder.columns.names, columns)
        saved = state["booster_"].__getstate__()
        manifest, files = archive.from_bytes(saved["content"], "model")
        labels = (Schema.from_json(each).labels for each in manifest["schemas"])
        schemas = [replace(schema, labels=each).to_json() for each in labels]
        content = archive.to_bytes("model", manifest | {"schemas": schemas}, files)
        state["booster_"].__setstate__(saved | {"content": content})
    return state


def _loss(old: Any) -> Loss:
    return Loss(old.name, old.parameters, old.class_weights, old.function)


def _metric(old: Any) -> Metric | None:
    if old is None:
        return None
    kind, arguments = old.function.func.__name__, old.function.args
    source: Any = None
    if old.named:
        source = old.name
    elif kind == "_by_user":
        source = arguments[0]
    elif kind.startswith("_evaluated_by_"):
        source = kind.removeprefix("_evaluated_by_").replace("object", "catboost"), arguments
    # Format 1 searched on every metric as it does on a loss, so its runs keep their weights.
    return revived_metric(old.name, old.maximize, source, stands_for_loss=True)


def _scoring(old: Any) -> Scoring:
    return Scoring(_loss(old.loss), Link(**vars(old.link)), _metric(old.metric), old.rowwise)


def _targets(old: Any) -> Targets:
    return Targets(old.y, old.weight, old.group)


def _recording(state: dict[str, Any]) -> dict[str, Any]:
    old = SimpleNamespace(**state)
    recording = Recording.of(old.margins, old.steps, _targets(old.targets), _scoring(old.scoring))
    recording.rounds, recording.costs, recording.paths = old.rounds, old.costs, old.paths
    recording.tests, recording.classes = old.test_margins, old.classes
    recording.raw, recording.progress = old._raw, Progress(old._progress.patience)
    return recording.__getstate__()


def _trees(old: Any) -> Trees:
    held, name = vars(old), type(old).__name__.removesuffix("Trees").lower()
    content = held.get("_content")
    if content is None:
        head, trees, tail = old.text.head, enumerate(old.text.trees), old.text.tail
        body = "".join(f"\nTree={number}\n{tree}" for number, tree in trees)
        content = f"{head}{body}\nend of trees\n{tail}".encode()
    facts, own = old.facts, old.facts.objective
    objective = Objective(own.name, own.task, Link(**vars(own.link)), own.loss and _loss(own.loss))
    trees = plugin_named(name).Trees.from_bytes(content)
    recipe = _recipe(trees.recipe, objective, vars(facts))
    return trees.having(recipe).with_labels(facts.labels)


def _fold(old: Any, share: float) -> Fold:
    prefixes = [Prefix(*values) for values in old.prefixes]
    margins = dict(zip(map(id, prefixes), old.test_margins or [], strict=False))
    test = (lambda wanted: [margins[id(prefix)] for prefix in wanted]) if margins else None
    return Fold(_trees(old.trees), prefixes, test, share)


def _run(old: Any) -> Run:
    if hasattr(old, "recording"):
        (folds,), recording = old.paths, old.recording
        if old.further_out is not None:  # it differs where the margins were only bounds
            pairs = zip(recording.margins, old.further_out.margins, strict=True)
            recording.inexact = np.array([not np.array_equal(a, b) for a, b in pairs])
    else:
        blends, folds = old.blends, old.folds
        store = OnlineStore(_targets(blends.targets), _scoring(blends.scoring), blends.weighting)
        store.losses, store.running_losses = blends.losses, blends.blend_losses
        store.averages = [Average(*each) for each in blends._spans]
        recording = OnlineRecording(store, [Checkpoint(*each[:2]) for each in old.extras])
    return Run.of(recording, [_fold(fold, 1 / len(folds)) for fold in folds])


def _callback(state: dict[str, Any]) -> dict[str, Any]:
    settings, stop = state["_settings"], state["_patience"]
    rows = {name: state.get(name) for name in ("valid", "X_test", "test_offset")}
    arguments = {name: None if isinstance(v, _Old) else v for name, v in rows.items()}
    arguments |= {name: state[name] for name in ("weighting", "valid_name", "online", "verbose")}
    metric = _metric(settings.metric)
    arguments |= {
        "schedule": getattr(settings.schedule, "rounds", settings.schedule),
        "stop": "auto" if stop == AUTO else stop,
        "loss": settings.loss and (settings.loss.function or str(_loss(settings.loss))),
        "metric": metric and metric.source,
        "maximize": state["_maximize"],
        "memory_limit": settings.memory_limit,
        "in_place": False,
    }
    upgraded = {"arguments": arguments, "summary": None}
    if state["_live"] is not None:  # CatBoost's, which is replayed once it is given its model
        seen = state["_live"][0]
        y, weight, group, offset = seen._contents
        attributes = {
            "_started": True,
            "_follows_log": False,
            "_round": seen.inherited + seen.iteration,
            "_facts": {"needs_offset": seen.needs_offset, "inherited": seen.inherited},
            "_contents": Rows(None, y, weight, offset, group),
            "_metric": _metric(seen.metric),
        }
        return upgraded | {"attributes": attributes}
    return upgraded | {"attributes": {"_finished": state["_finished"] and _run(state["_finished"])}}


_UPGRADES: dict[str, Callable[[Any], dict[str, Any]]] = {
    "AggregatedBooster": _model,
    "AggregatedRegressor": _estimator,
    "AggregatedClassifier": _estimator,
    "Recording": _recording,
    **dict.fromkeys(("LightGBMCallback", "XGBoostCallback", "CatBoostCallback"), _callback),
}
