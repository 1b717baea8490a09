"""Opening what earlier releases wrote. Nothing else knows their layouts."""

from __future__ import annotations

import sys
from dataclasses import replace
from types import ModuleType, SimpleNamespace
from typing import Any

# Classes that pickles of format 1 name, and that are gone.
_GONE = {"frameworks.tables": "Columns", "estimators.features": "Encoder"}


class _Record(SimpleNamespace):
    """The attributes of an object whose class is gone."""


def install() -> None:
    for path, name in _GONE.items():
        module = sys.modules[f"{__package__}.{path}"] = ModuleType(f"{__package__}.{path}")
        setattr(module, name, _Record)


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["version"] > 1:
        return manifest
    facts = [entry["facts"] for entry in manifest["members"]]
    schemas = [f["columns"] | {"labels": f["labels"], "columns": [], "unplaced": []} for f in facts]
    members = [entry | {"schema": number} for number, entry in enumerate(manifest["members"])]
    return manifest | {"members": members, "schemas": schemas}


def with_own_columns(trees: Any) -> Any:
    """Format 1 left the categories to the native model."""
    return trees.with_schema(trees.own_schema())


def upgrade_trees(trees: Any) -> None:
    if "columns" in (old := dict(vars(trees.facts))):
        schema = replace(trees.own_schema(), labels=old.pop("labels"))
        del old["columns"]
        trees.facts = type(trees.facts)(schema=schema, **old)


def upgrade_run(state: dict[str, Any]) -> dict[str, Any]:
    """In format 1 the folds of a path had equal shares."""

    def shared(folds: list[Any]) -> list[Any]:
        return [f if "share" in vars(f) else replace(f, share=1 / len(folds)) for f in folds]

    if "folds" in state:
        return state | {"folds": shared(state["folds"])}
    return state | {"paths": list(map(shared, state["paths"]))}


def upgrade_estimator(state: dict[str, Any]) -> dict[str, Any]:
    """In format 1 the estimator, and not its model, knew the columns' names and categories."""
    from .trees.columns import Column
    from .trees.schema import Schema

    state = {"loss": None} | state
    if (encoder := state.pop("_encoder", None)) is not None:
        columns = {
            place: Column("category", tuple(values.tolist()))
            for place, values in encoder.categories.items()
        }
        schema, model = (
            Schema(encoder.columns.count, encoder.columns.names, columns),
            state["booster_"],
        )
        members = [replace(m, trees=m.trees.with_schema(schema)) for m in model.members]
        model._set(members, model.rounds, model.weights, model.blend)
    return state
