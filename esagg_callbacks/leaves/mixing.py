"""Making rows that lie among the user's, for a teacher to label.

A made row is one of the user's, with some of its features taken from a similar row.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.checks import Array
from ..core.tuning import TUNED
from ..trees import Schema, Table
from ..trees.hashing import mixed, row_blocks
from ..trees.tables import as_table, dense, is_sparse, stacked


def pooled(schema: Schema, tables: Sequence[Table]) -> Table:
    """One table of the schema's columns, in which the container no longer shows."""
    tables = [schema.match(table) for table in tables]
    if not schema.columns or all(table.is_numeric_array for table in tables):
        parts = [each.native if schema.columns else schema.matrix(each) for each in tables]
        parts = parts if all(map(is_sparse, parts)) else list(map(dense, parts))
        return Table(parts[0] if len(parts) == 1 else stacked(parts), tables[0].names)
    read = (schema.read(table)[1] for table in tables)
    frames = [_frame(each, [slice(None)] * schema.count, schema.names) for each in read]
    return as_table(stacked(frames))


def partners(numbers: Array, rows: Array, rng: np.random.Generator) -> Array:
    """For each of `rows`, another that shares its leaf in one or two of these (trees, rows)."""
    trees = rng.choice(len(numbers), rng.integers(1, 3))
    cells = np.zeros(numbers.shape[1], np.int64)
    for tree in trees:
        cells = cells * 2**16 + numbers[tree]
    _, cells, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    order, own = np.argsort(cells, kind="stable"), cells[rows]
    return order[(sizes.cumsum() - sizes)[own] + rng.integers(sizes[own])]


def mixed_rows(table: Table, rows: Array, others: Array, rng: np.random.Generator) -> Table:
    salt, X, width = rng.integers(2**63, dtype=np.uint64), table.native, table.shape[1]

    def is_taken(row: Array, column: Any) -> Array:
        """A hash of the cell's place, so that empty cells cost nothing."""
        return mixed(row * float(width) + column, salt) < TUNED.mixed_share * 2.0**64

    if is_sparse(X):
        from scipy.sparse import csr_matrix

        parts = []
        for cells, is_other in (X[rows].tocoo(), False), (X[others].tocoo(), True):
            kept = is_taken(cells.row, cells.col) == is_other
            parts.append((cells.data[kept], cells.row[kept], cells.col[kept]))
        values, *places = map(np.concatenate, zip(*parts, strict=True))
        return Table(csr_matrix((values, places), (len(rows), width)), table.names)
    numbers = np.arange(len(rows))
    if type(table) is Table:
        made = X[rows]
        for block in row_blocks(*made.shape):
            taken = is_taken(numbers[block, None], np.arange(width))
            np.copyto(made[block], X[others[block]], where=taken)
        return Table(made, table.names)
    sources = (np.where(is_taken(numbers, place), others, rows) for place in range(width))
    return as_table(_frame(table, sources, table.names))


def _frame(table: Table, rows_by_column: Any, names: Any) -> Any:
    import pandas as pd

    columns = {place: table.column_at(place, rows) for place, rows in enumerate(rows_by_column)}
    frame = pd.DataFrame(columns, copy=False)
    return frame if names is None else frame.set_axis(list(names), axis=1)
