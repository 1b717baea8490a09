"""A number for each row, which is equal where rows are, whatever holds them."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.checks import Array
from .columns import NUMBER
from .schema import Schema
from .tables import as_table, is_sparse

_READ_CELLS = 2**19
_BLOCK_CELLS = 2**15  # that stay in the processor's cache


def comparable(schema: Schema, X: Any) -> Any:
    """A matrix of numbers whose rows are equal where those of `X` are."""
    if not schema.places("text") and not schema.places("embedding"):
        return schema.matrix(X)
    table = schema.match(X)

    def numbers(place: int) -> Any:
        column = schema.columns.get(place, NUMBER)
        if column.kind == "embedding":
            return row_hashes(np.array(list(table.values(place)), float))
        if column.kind != "text":
            return column.numbers(table, place)
        rows, texts = table.distinct(place)
        return np.array([*(zlib.crc32(ascii(text).encode()) for text in texts), np.nan])[rows]

    return np.column_stack([numbers(place) for place in range(schema.count)])


def row_blocks(rows: int, columns: int) -> list[slice]:
    size = _READ_CELLS // columns + 1
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def table_blocks(schema: Schema, X: Any) -> Iterator[Any]:
    """`comparable`, some rows at a time."""
    rows, columns = (table := as_table(X)).shape
    columns = table.native.nnz // rows + 1 if is_sparse(table.native) else columns
    return (comparable(schema, table.take(block)) for block in row_blocks(rows, columns))


def row_hashes(matrix: Any) -> Array:
    """64 bits for each row. Saved models rely on them, so they must never change."""
    rows, columns = matrix.shape
    salts = np.random.PCG64(0).random_raw(columns) >> np.uint64(1)
    if is_sparse(matrix):
        zeros = mixed(np.zeros(columns), salts)
        changes = mixed(matrix.data, salts[matrix.indices]) - zeros[matrix.indices]
        return np.diff(np.append(np.uint64(0), changes.cumsum())[matrix.indptr]) + zeros.sum()
    hashes, size = np.empty(rows, np.uint64), _BLOCK_CELLS // columns + 1
    for start in range(0, rows, size):
        hashes[start : start + size] = mixed(matrix[start : start + size], salts).sum(axis=1)
    return hashes


def mixed(values: Array, salts: Any) -> Array:
    numbers = np.add(values, 0.0, dtype=np.float64)  # which leaves one kind of 0
    numbers[np.isnan(numbers)] = np.nan
    bits = numbers.view(np.uint64) ^ salts
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(31)
        bits *= np.uint64(multiplier)
    return bits
