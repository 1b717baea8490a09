"""What each feature adds to a model: over all of its training, and to single rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.checks import Array
from ..exceptions import FeatureError, UnsupportedError
from ..trees import Schema, Trees
from .member import Member


def widest(schemas: Sequence[Schema]) -> Schema:
    return max(schemas, key=lambda schema: schema.given.count)


def _places(schemas: Sequence[Schema]) -> list[Array]:
    """Where each member's features lie among those of the first member that has them all."""
    try:
        return list(map(widest(schemas).places_of, schemas))
    except FeatureError as error:
        raise UnsupportedError(f"No one member has the features of all others: {error}") from error


def importances(members: Sequence[Member]) -> Array:
    places = _places([member.trees.recipe.schema for member in members])
    total = np.zeros(max(map(max, places)) + 1)
    for member, own in zip(members, places, strict=True):
        # Under DART and in a forest too, a round counts as much as the checkpoints that hold it.
        by_round = np.bincount(member.rounds, member.weights)[::-1].cumsum()[-2::-1]
        values = np.maximum(member.tapered.importances(by_round[: member.n_rounds]), 0)
        np.add.at(total, own, member.share * values / (values.sum() or 1))
    return total / (total.sum() or 1)


def has_widest(members: Sequence[Member]) -> bool:
    try:
        return bool(_places([member.trees.recipe.schema for member in members]))
    except UnsupportedError:
        return False


def unused_columns(members: Sequence[Member], schema: Schema) -> list[int]:
    """Those of one member's `schema` on which no member splits."""
    if not has_widest(members):
        return []
    places = _places([*(member.trees.recipe.schema for member in members), schema])[-1]
    return np.flatnonzero(importances(members)[places] == 0).tolist()


def shap_values(parts: Sequence[tuple[Trees, float]], X: Any) -> Array:
    """Of tapered models and their shares, whose margins add up, and so whose SHAP values do."""
    places = _places([trees.recipe.schema for trees, _ in parts])
    width, outputs = max(map(max, places)) + 2, parts[0][0].recipe.outputs
    total = None
    for (trees, share), own in zip(parts, places, strict=True):
        unexplained = trees.recipe.needs_offset and trees.carried(X).offset is None
        values = trees.shap_values(trees.prepare(X, 0 if unexplained else None))
        values = values.reshape(-1, outputs, len(own) + 1)
        total = np.zeros((len(values), outputs, width)) if total is None else total
        np.add.at(total.T, np.r_[own, -1], share * values.T)
    assert total is not None
    return total[:, 0] if outputs == 1 else total
