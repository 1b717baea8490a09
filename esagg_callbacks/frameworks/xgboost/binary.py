"""XGBoost's binary model, in Universal Binary JSON, with each tree left as its bytes.

Trees are nearly all of a model. Their arrays are read and replaced where they lie, which is many
times quicker than parsing and printing every number.
"""

from __future__ import annotations

import re
import struct
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...core.checks import Array

_FORMATS = {"i": ">b", "U": ">B", "I": ">h", "l": ">i", "L": ">q", "d": ">f", "D": ">d"}
_NUMBERS = {ord(marker): struct.Struct(form) for marker, form in _FORMATS.items()}
_DTYPES = {ord(marker): np.dtype(form) for marker, form in _FORMATS.items()}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}
_LENGTH = struct.Struct(">xq")  # after its marker, which XGBoost makes an L


def _integer(value: int) -> bytes:
    return b"L" + value.to_bytes(8, "big", signed=True)


def _text(text: str) -> bytes:
    return _integer(len(content := text.encode())) + content


@cache
def _array_key(name: str) -> bytes:
    return _text(name) + b"[$"


_ID = re.compile(re.escape(_text("id")) + b"(?:[iU].|I..|l.{4}|L.{8})", re.DOTALL)
_LEAF_SIZE = _text("size_leaf_vector") + b"S"


class Packed(NamedTuple):
    """An array of one type."""

    marker: int
    content: bytes

    def tolist(self) -> list[Any]:
        return list(np.frombuffer(self.content, _DTYPES[self.marker]).tolist())


class Tree:
    """`tree[name]` is one of its arrays."""

    __slots__ = ("content",)

    def __init__(self, content: bytes) -> None:
        self.content = content

    def __contains__(self, name: str) -> bool:
        return _array_key(name) in self.content

    def _locate(self, name: str) -> tuple[np.dtype[Any], int, int]:
        at = self.content.index(key := _array_key(name)) + len(key)
        (count,) = _LENGTH.unpack_from(self.content, at + 2)
        return _DTYPES[self.content[at]], count, at + 2 + _LENGTH.size

    def __getitem__(self, name: str) -> Array:
        return np.frombuffer(self.content, *self._locate(name))

    def having(self, **arrays: Array) -> Tree:
        """With other values in arrays of the same sizes."""
        content = bytearray(self.content)
        for name, values in arrays.items():
            np.frombuffer(content, *self._locate(name))[:] = values.ravel()
        return Tree(bytes(content))

    def numbered(self, number: int) -> Tree:
        return Tree(_ID.sub(lambda _: _text("id") + _integer(number), self.content, count=1))

    @property
    def leaf_size(self) -> int:
        at = self.content.rindex(_LEAF_SIZE) + len(_LEAF_SIZE)
        return max(int(_read_text(self.content, at)[0]), 1)


def loads(content: bytes) -> dict[str, Any]:
    try:
        return dict(_read(content, 0)[0])
    except (LookupError, ValueError, struct.error) as error:
        raise ValueError("it does not hold a whole XGBoost model") from error


def _read_text(content: bytes, at: int) -> tuple[str, int]:
    start = at + _LENGTH.size
    end = start + _read_length(content, at)
    return content[start:end].decode(), end


def _read_length(content: bytes, at: int) -> int:
    (length,) = _LENGTH.unpack_from(content, at)
    if not 0 <= length <= len(content) - at:
        raise ValueError(f"a length of {length} at byte {at}")
    return int(length)


def _read(content: bytes, at: int) -> tuple[Any, int]:
    """The value that starts there, and where it ends."""
    if number := _NUMBERS.get(content[at]):
        return number.unpack_from(content, at + 1)[0], at + 1 + number.size
    marker, at = content[at : at + 1], at + 1
    if marker == b"S":
        return _read_text(content, at)
    if marker == b"{":
        entries = {}
        while content[at] != ord("}"):
            key, at = _read_text(content, at)
            is_forest = key == "trees" and content.startswith(b"[#", at)
            entries[key], at = (_read_trees if is_forest else _read)(content, at)
        return entries, at + 1
    if marker != b"[":
        return _CONSTANTS[marker], at
    if content[at] == ord("$"):
        kind, start = content[at + 1], at + 3 + _LENGTH.size
        end = start + _read_length(content, at + 3) * _DTYPES[kind].itemsize
        return Packed(kind, content[start:end]), end
    count, at, items = _read_length(content, at + 1), at + 1 + _LENGTH.size, []
    for _ in range(count):
        item, at = _read(content, at)
        items.append(item)
    return items, at


def _read_trees(content: bytes, at: int) -> tuple[list[Tree], int]:
    """A tree holds nothing but numbers, so its first key shows where the next one starts."""
    count, at, trees = _read_length(content, at + 2), at + 2 + _LENGTH.size, []
    opening = content[at : _read_text(content, at + 1)[1]] if count else b""
    for left in reversed(range(count)):
        end = content.index(opening, at + 1) if left else _read(content, at)[1]
        trees.append(Tree(content[at:end]))
        at = end
    return trees, at


def dumps(value: Any) -> bytes:
    parts: list[bytes] = []
    _write(value, parts)
    return b"".join(parts)


def _write(value: Any, parts: list[bytes]) -> None:
    if isinstance(value, Tree):
        parts.append(value.content)
    elif isinstance(value, Packed):
        count = len(value.content) // _DTYPES[value.marker].itemsize
        parts += b"[$%c#" % value.marker, _integer(count), value.content
    elif isinstance(value, dict):
        parts.append(b"{")
        for key, item in value.items():
            parts.append(_text(key))
            _write(item, parts)
        parts.append(b"}")
    elif isinstance(value, list):
        parts.append(b"[#" + _integer(len(value)))
        for item in value:
            _write(item, parts)
    elif isinstance(value, str):
        parts.append(b"S" + _text(value))
    elif value is None or isinstance(value, bool):
        parts.append(next(marker for marker, each in _CONSTANTS.items() if each is value))
    else:
        parts.append(b"d" + struct.pack(">f", value) if type(value) is float else _integer(value))
