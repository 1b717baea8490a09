"""The schema that a CatBoost model implies, and rows in the form that it takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...trees import Schema, Table
from ...trees.categories import MISSING, UNSEEN, as_text, is_missing, meaning, plain
from ...trees.columns import Column, Kind
from ...trees.hashing import row_blocks, table_blocks
from .library import catboost

# The argument of a Pool that lists the columns of each kind.
ARGUMENTS: dict[Kind, str] = {
    "category": "cat_features",
    "text": "text_features",
    "embedding": "embedding_features",
}
_MISSING = "nan"  # CatBoost refuses a missing category, and this is what `astype(str)` makes of it
_UNSEEN = "\0unseen"
_WIDEST_POOL = 5000  # whose features are read back, which makes them dense


def schema_of(source: catboost.CatBoost | catboost.Pool) -> Schema:
    """A model keeps only hashes of its categories' text, so their values are not known."""
    is_pool = isinstance(source, catboost.Pool)
    names = tuple(source.get_feature_names() if is_pool else source.feature_names_)
    columns = {
        place: Column(kind, () if kind == "category" else None, complete=kind != "category")
        for kind, argument in ARGUMENTS.items()
        for place in getattr(source, f"get_{argument[:-1]}_indices")()
    }
    names = tuple(name or str(place) for place, name in enumerate(names))
    return Schema(len(names), names, columns)


def with_spellings_of(schema: Schema, X: Any) -> Schema:
    """Note the categories that spell a number in a way of their own, such as "007" or "10.0"."""
    table, columns = schema.match(X), dict(schema.columns)
    for place in schema.places("category"):
        if not columns[place].complete:
            with schema.reading(place):
                texts = [value for value in table.distinct(place)[1] if isinstance(value, str)]
            odd = {text for text in texts if not isinstance(meaning(text), str)}
            odd -= {as_text(meaning(text)) for text in odd if as_text(meaning(text)) == text}
            known = sorted({*map(str, columns[place].categories or ()), *odd})
            columns[place] = replace(columns[place], categories=tuple(known))
    return replace(schema, columns=columns)


def pool_arguments(schema: Schema) -> dict[str, list[int] | None]:
    return {argument: schema.places(kind) or None for kind, argument in ARGUMENTS.items()}


def _converted(column: Column, table: Table, place: int) -> Any:
    import pandas as pd

    if column.kind == "embedding":
        return pd.Series(list(table.values(place)), dtype=object)
    if column.kind == "text":
        rows, values = table.distinct(place)
        texts = [_MISSING if is_missing(value) else str(plain(value)) for value in values]
        return pd.Series(np.array([*texts, _MISSING], object)[rows], dtype=object)
    rows, codes, values = column.codes(table, place)
    known = column.categories or ()

    def text(code: int, value: Any) -> str:
        if code == UNSEEN and not column.complete:
            return as_text(plain(value))
        if code == UNSEEN and column.codebook.code(_MISSING) != UNSEEN:
            return _UNSEEN  # there "nan" is a category of the user's own
        return _MISSING if code in (MISSING, UNSEEN) else as_text(known[code])

    places, texts = pd.factorize(np.array(list(map(text, codes, [*values, None])), object))
    return pd.Categorical.from_codes(places[rows], pd.Index(texts, dtype=object))


def native_input(schema: Schema, X: Any, training: bool = False) -> Any:
    table = schema.match(X)
    if not schema.columns and (table.is_numeric_array or not training):
        return schema.matrix(table)
    return schema.frame(table, schema.accepted_names("^$", "{}"), _converted)


def pool_features(pool: catboost.Pool) -> Table:
    """With their names, if they have any, by which CatBoost too matches them."""
    names = pool.get_feature_names()
    is_named = any(name not in ("", str(place)) for place, name in enumerate(names))
    return Table(pool.get_features(), names if is_named else None)


def feature_blocks(schema: Schema, X: Any) -> Iterator[Any] | None:
    """A Pool hides its categories. Such a model tells rows apart by their leaves, in any form."""
    if schema.columns:
        return None
    if not isinstance(X, catboost.Pool):
        return table_blocks(schema, X)
    if X.is_quantized() or X.num_col() > _WIDEST_POOL:
        return None
    is_whole = X.get_group_id_hash() is not None or X.num_pairs()  # a slice cannot cut those
    parts = [X] if is_whole else (X.slice(np.r_[rows]) for rows in row_blocks(*X.shape))
    return (schema.matrix(pool_features(part)) for part in parts)
