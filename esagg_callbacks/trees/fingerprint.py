"""Whether some rows are among those that a model has learned from. See docs/validation.md.

Rows may repeat by nature, so finding one in both sets proves nothing. But a new row has a twin
among the learned rows no more often than a learned row has one among the others.
"""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core.checks import Array
from .hashing import row_hashes
from .tables import is_sparse, stacked

_BITS_PER_ROW = 8  # so that one stranger in nine looks learned, and no row can be confirmed
_MOST_BITS = 2**15
_MOST_KEPT = 3  # fingerprints of a model that has learned again and again
_LARGEST = np.finfo(np.float32).max  # which stands for infinity in some containers
_SAMPLE, _SAMPLED_COLUMNS = 2000, 500
# Twins may be this much more frequent than the learned rows' own, since no split is quite even.
_FACTOR, _ALLOWANCE = 1.5, 0.02
_SURPRISE = 14  # minus the log of the chance that new rows are refused, at most


class View(NamedTuple):
    """What tells rows apart: their features, or else their leaves in the first `rounds`."""

    rounds: int = 0
    leaf_values: bytes = b""  # where only the sum of these was to be had, and not each leaf


@dataclass(frozen=True, eq=False)
class Marks:
    """Rows as hashes, with a sample of the numbers that those were made from."""

    hashes: Array
    sample: Any

    @classmethod
    def of(cls, blocks: Iterable[Any]) -> Marks:
        hashes, samples = [], []
        for block in blocks:
            hashes.append(row_hashes(block))
            samples.append(block[:: block.shape[0] // _SAMPLE + 1].copy())
        return cls(np.concatenate(hashes), stacked(samples)[:: len(samples)])

    @classmethod
    def of_features(cls, blocks: Iterable[Any], missing: float | None = None) -> Marks:
        """A zero and a missing value are alike here, since a sparse matrix may mean either."""

        def plain(block: Any) -> Any:
            with np.errstate(over="ignore"):
                block, marker = block.astype(np.float32), np.float32(missing or 0)
            values = block.data if is_sparse(block) else block
            values[~(np.abs(values) < _LARGEST) | (values == marker)] = 0
            return block

        return cls.of(map(plain, blocks))

    @classmethod
    def joined(cls, parts: Sequence[Marks]) -> Marks:
        return cls(np.concatenate([part.hashes for part in parts]), parts[0].sample)

    def labelled(self, y: Array) -> Labelled:
        with np.errstate(over="ignore"):
            labels = row_hashes(y.astype(np.float32).reshape(len(y), -1))  # as frameworks hold them
        some_labels, hashes = labels[:: len(y) // _SAMPLE + 1].copy(), labels
        hashes += self.hashes * np.uint64(3)
        hashes ^= hashes >> np.uint64(32)
        return Labelled(hashes, self.sample, some_labels)


@dataclass(frozen=True, eq=False)
class Labelled:
    """The same features with another label are another row."""

    hashes: Array
    sample: Any
    some_labels: Array

    @cached_property
    def _sorted(self) -> tuple[Array, float]:
        hashes = np.sort(self.hashes)
        differs = np.concatenate([[True], hashes[1:] != hashes[:-1], [True]])
        return hashes[differs[:-1]], float(1 - np.mean(differs[:-1] & differs[1:]))

    @property
    def distinct(self) -> Array:
        return self._sorted[0]

    @property
    def twins(self) -> float:
        """The share of the rows that are equal to another."""
        return self._sorted[1]

    @cached_property
    def natural_share(self) -> float:
        """How many of other rows of this kind would have a twin among these."""
        rows, sample = len(self.hashes), self.sample
        if is_sparse(sample):
            sample = sample[:, np.unique(sample.indices)[:_SAMPLED_COLUMNS]].toarray()
        # Twins may have been dropped, so also ask how likely each row is, column by column.
        # A label may follow from the features, so only one that never recurs makes it unlikely.
        expected = np.full(len(sample), rows * np.mean(_others_alike(self.some_labels) > 0))
        for column in sample.T:
            if expected.max() < 1e-3:
                break
            expected *= _others_alike(column)
        return max(self.twins, float(-np.expm1(-expected).mean())) + 3 / rows

    def holds(self, others: Labelled) -> bool:
        if np.array_equal(self.hashes, others.hashes):
            return True
        places = np.searchsorted(self.distinct, others.distinct).clip(max=len(self.distinct) - 1)
        return _too_many(self.distinct[places] == others.distinct, 0, self.natural_share, others)


@dataclass(frozen=True, repr=False)
class Fingerprint:
    """A bit is set for each learned row, or for each of a sample that is drawn by its hash."""

    bits: bytes
    sampled: float
    natural_share: float
    view: View

    @classmethod
    def of(cls, rows: Labelled, view: View) -> Fingerprint:
        count = len(rows.distinct)
        bits = np.zeros(min(_BITS_PER_ROW * count, _MOST_BITS), bool)
        sampled = min(len(bits) / 2 / count, 1.0)
        bits[_slots(rows.distinct, len(bits), sampled)] = True
        return cls(np.packbits(bits).tobytes(), sampled, rows.natural_share, view)

    def holds(self, rows: Labelled) -> bool:
        bits = np.unpackbits(np.frombuffer(self.bits, np.uint8))
        found = bits[_slots(rows.distinct, len(bits), self.sampled)]
        return _too_many(found, bits.mean(), self.natural_share, rows)

    def to_json(self) -> dict[str, Any]:
        bits, values = (base64.b64encode(each).decode() for each in (self.bits, self.view[1]))
        return asdict(self) | {"bits": bits, "view": [self.view.rounds, values]}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Fingerprint:
        view = View(int(saved["view"][0]), base64.b64decode(saved["view"][1]))
        return cls(base64.b64decode(saved["bits"]), saved["sampled"], saved["natural_share"], view)


def newest(fingerprints: Iterable[Fingerprint]) -> tuple[Fingerprint, ...]:
    """And the first, which is of the rows that grew the trees."""
    listed = list(dict.fromkeys(fingerprints))
    return (*listed[:1], *listed[1:][1 - _MOST_KEPT :])


def _others_alike(values: Array) -> Array:
    """For each value, the share of the others that are equal to it."""
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts[kinds] - 1) / max(len(values) - 1, 1)


def _slots(hashes: Array, bits: int, sampled: float) -> Array:
    return hashes[(hashes >> np.uint64(32)) < sampled * 2**32].astype(np.uint32) % bits


def _too_many(found: Array, false_share: float, natural_share: float, rows: Labelled) -> bool:
    """By Chernoff's bound on the number that are `found`, of rows that are new."""
    natural = _FACTOR * max(natural_share, rows.twins) + _ALLOWANCE
    expected, share = natural + (1 - natural) * false_share, found.sum() / max(len(found), 1)
    if natural >= 1 or share <= expected:
        return False
    rest = (1 - share) * np.log(max(1 - share, 1e-300) / (1 - expected))
    return bool(len(found) * (share * np.log(share / expected) + rest) > _SURPRISE)
