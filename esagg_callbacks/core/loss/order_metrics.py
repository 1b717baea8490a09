"""Metrics that depend on the order of the margins.

Greedy selection calls these hundreds of times, which scikit-learn's input checks make too slow,
and its NDCG takes only queries of equal size.
"""

from itertools import combinations

import numpy as np

from ..checks import Array
from .targets import Targets


def _class_weights_by_score(scores: Array, y: Array, weight: Array) -> tuple[Array, Array]:
    """Positive and negative weight at each distinct score, from the highest down."""
    order = np.argsort(-scores)
    starts = np.flatnonzero(np.diff(scores[order], prepend=np.inf))
    positive = ((y > 0) * weight)[order]
    return np.add.reduceat(positive, starts), np.add.reduceat(weight[order] - positive, starts)


def _binary_auc(scores: Array, y: Array, weight: Array) -> float:
    positive, negative = _class_weights_by_score(scores, y, weight)
    return float(negative @ (positive.cumsum() - positive / 2) / (positive.sum() * negative.sum()))


def _binary_average_precision(scores: Array, y: Array, weight: Array) -> float:
    positive, negative = _class_weights_by_score(scores, y, weight)
    precision = positive.cumsum() / np.maximum((positive + negative).cumsum(), 1e-300)
    return float(positive @ precision / positive.sum())


def _binary_problems(scores: Array, t: Targets) -> list[tuple[Array, Array]]:
    """The problem itself, or each class against the rest."""
    if scores.ndim == 1:
        return [(scores, t.y)]
    labels = t.y if t.y.ndim == 2 else t.y[:, None] == np.arange(scores.shape[1])
    return [(s, y) for s, y in zip(scores.T, labels.T, strict=True) if y.any() and not y.all()]


def auc(scores: Array, t: Targets) -> float:
    problems = _binary_problems(scores, t)
    return float(np.mean([_binary_auc(s, y, t.weight_or_ones) for s, y in problems]))


def average_precision(scores: Array, t: Targets) -> float:
    problems = _binary_problems(scores, t)
    return float(np.mean([_binary_average_precision(s, y, t.weight_or_ones) for s, y in problems]))


def auc_mu(margins: Array, t: Targets) -> float:
    """The mean AUC of each pair of classes, on the difference of their margins."""
    values = []
    for a, b in combinations(np.unique(t.y).astype(int), 2):
        rows = (t.y == a) | (t.y == b)
        scores = (margins[rows, a] - margins[rows, b]).round(12)  # rounding must not break ties
        values.append(_binary_auc(scores, t.y[rows] == a, t.weight_or_ones[rows]))
    return float(np.mean(values))


def _ranked(scores: Array, t: Targets) -> tuple[Array, Array, Array]:
    """Row order by query and falling score, with each row's query and its rank from 0."""
    order = np.lexsort((-scores, t.queries))
    sizes = np.bincount(t.queries)
    rank = np.arange(len(t)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return order, t.queries[order], rank


def _mean_over_queries(achieved: Array, possible: Array, t: Targets) -> float:
    """A query with nothing relevant scores 1, as it does in all three frameworks."""
    ratio = np.divide(achieved, possible, out=np.ones(len(possible)), where=possible > 0)
    weights = np.bincount(t.queries, t.weight_or_ones) / np.bincount(t.queries)
    return float(np.average(ratio, weights=weights))


def ndcg(scores: Array, t: Targets, cutoff: float = np.inf, *label_gains: float) -> float:
    y = t.relevance
    gain = np.array(label_gains)[y.astype(int)] if label_gains else np.exp2(y) - 1

    def discounted_gain(by: Array) -> Array:
        order, query, rank = _ranked(by, t)
        return np.bincount(query, gain[order] * (rank < cutoff) / np.log2(rank + 2))

    return _mean_over_queries(discounted_gain(scores), discounted_gain(y), t)


def mean_average_precision(scores: Array, t: Targets, cutoff: float = np.inf) -> float:
    order, query, rank = _ranked(scores, t)
    relevant = t.y[order] > 0.5
    counts = np.bincount(query, relevant)
    hits = relevant.cumsum() - (counts.cumsum() - counts)[query]
    precision = np.bincount(query, relevant * (rank < cutoff) * hits / (rank + 1))
    return _mean_over_queries(precision, np.minimum(counts, cutoff), t)
