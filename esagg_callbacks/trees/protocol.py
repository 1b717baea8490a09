"""What the rest of the package needs from a trained model, whatever its framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from ..core.checks import Array
from ..core.loss import Loss, Metric, Objective
from ..core.loss.links import link_between
from ..exceptions import UnsupportedError
from .leaves import Leaves
from .reader import Converted, Reader
from .recipe import Recipe
from .schema import Schema

T = TypeVar("T", bound="Trees")


class Prefix(NamedTuple):
    """The model of one checkpoint: `gain * sum(scales[j] * round j)` over the first `rounds`."""

    rounds: int
    gain: float = 1.0
    scales: Array | None = None  # DART: one for each round, or a row of one for each tree

    def factors(self) -> Array:
        return self.gain * (np.ones(self.rounds) if self.scales is None else self.scales)


class Trees(Reader, ABC):
    """A trained model that nothing changes any more. Margins have shape (rows[, outputs])."""

    framework: ClassVar[str]
    file_suffix: ClassVar[str]
    n_rounds: int
    threads: int | None = None
    extrapolates = False  # linear leaves, which are not bounded by the training labels
    cut_short = False  # early stopping has removed the rounds after the best
    rescales_rounds = False  # DART: a prefix of the final model is not an earlier model
    stores_weights = False  # a leaf's mass is its rows' weight, and not their curvature
    plain_steps = True  # a leaf's value is one Newton step, but for penalties and clipping
    places_exactly = True  # a training row is predicted through the leaves that it trained
    blended: Mapping[int, float] = {}  # the checkpoints' weights that `in_place` has applied

    @classmethod
    @abstractmethod
    def from_fitted(cls: type[T], fitted: Any) -> T:
        """From the framework's booster or its scikit-learn wrapper."""

    @classmethod
    @abstractmethod
    def from_bytes(cls: type[T], content: bytes, recipe: Recipe | None = None) -> T:
        """Without a recipe, it has what the native model itself records."""

    @abstractmethod
    def export(self, note: str = "") -> Any:
        """A new native model, which the caller owns, and which carries the `note` of a recipe."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """The framework's own file."""

    @abstractmethod
    def cumulative(self, data: Converted, rounds: Sequence[int]) -> Iterator[Array]:
        """The sum of the first rounds, offset included, walking each tree once."""

    @abstractmethod
    def scaled(self: T, factors: Array) -> T:
        """An ordinary model of the first `len(factors)` rounds, each multiplied by its factor."""

    @abstractmethod
    def lifted(self: T, constant: float, needs_offset: bool) -> T:
        """With a constant in its margins, which its offsets or its labels held in training."""

    @abstractmethod
    def adopting(self: T, other: T) -> T:
        """The margins of another scaled model, with this one's link, columns and classes."""

    @abstractmethod
    def leaves(self, rounds: int) -> Leaves[Trees]:
        """Of the first `rounds`."""

    @abstractmethod
    def importances(self, by_round: Array) -> Array:
        """Of each feature in a scaled model, in any unit. `by_round` is what each round counts."""

    @abstractmethod
    def shap_values(self, data: Converted) -> Array:
        """For each row and output, one value for each feature and then the expected margin."""

    # What follows has a default, which a plug-in replaces where its framework offers more.

    def n_trees(self, rounds: int) -> int:
        """Trees in the model that `scaled` makes of the first `rounds`."""
        return rounds * self.recipe.outputs

    def in_units(self: T, factor: float) -> T:
        """With all of its margin multiplied, any intercept included."""
        return self.scaled(np.full(self.n_rounds, factor))

    def trained_metric(self) -> Metric | None:
        """The metric that the user gave the framework, unless it is the objective's own."""
        return None

    def reference_metric(self, X: Any) -> Metric | None:
        """That metric, or else the objective's own, as the framework itself computes it."""
        return None

    def own_output(self, data: Converted) -> tuple[Array, Array] | None:
        """Some margins, and what the framework makes of them where it applies a link."""
        return None

    def predict(self, X: Any, offset: Any, raw: bool) -> Array:
        """The whole of a scaled model, by the fastest route. Safe in several threads."""
        margins = next(self.cumulative(self.prepare(X, offset), [self.n_rounds]))
        return margins if raw else self.recipe.objective.link(margins)

    def own_predict(self, X: Any) -> Callable[[], Any]:
        """The framework's own call, on these rows converted beforehand, for timing it."""
        return partial(self.predict, X, 0 if self.recipe.needs_offset else None, False)

    def exports_its_link(self) -> bool:
        """Whether the model from `export` turns margins into predictions as this one does."""
        name, link = self.recipe.objective.name, self.recipe.objective.link.name
        return link == "identity" or (name != "custom" and link != "sorted")

    def join(self: T, others: Sequence[T], shares: Array) -> T:
        """One model for the weighted mean of scaled models, this one first, or a ValueError."""
        raise UnsupportedError(f"{self.framework} cannot add up models")

    def averaged_with(self: T, retrained: T) -> T:
        """One model for the mean of two scaled ones, or a ValueError."""
        return self.join([retrained], np.full(2, 0.5))

    def prefix(self, rounds: int) -> Prefix:
        """The model as it stood after `rounds`."""
        if rounds > self.n_rounds:
            raise ValueError(
                f"Round {rounds} is past the end of the model, which holds {self.n_rounds}. "
                "Early stopping may have cut off the later trees."
            )
        if self.rescales_rounds and rounds < self.n_rounds:
            raise UnsupportedError(
                "DART rescales earlier trees as it trains, so the finished model no longer holds "
                "its checkpoints. Train with the callback, which records them."
            )
        return Prefix(rounds)

    @classmethod
    def logs_loss(cls, loss: Loss | None) -> bool:
        """Whether the framework's default metric is this loss. It mostly lacks class weights."""
        return loss is not None and not loss.is_weighted

    def starts_like(self, other: Trees) -> bool:
        """Whether the rounds that both models hold are the same."""
        shapes = {(t.framework, t.recipe.schema.count, t.recipe.outputs) for t in (self, other)}
        if len(shapes) > 1:
            return False
        rounds = [min(self.n_rounds, other.n_rounds)]
        a, b = (next(trees.cumulative(trees.blank_rows(), rounds)) for trees in (self, other))
        return bool(np.allclose(a, b, rtol=1e-6, atol=0, equal_nan=True))

    def monotone(self) -> Sequence[int]:
        """Each column's constraint. Where the recipe lacks them, what the trees show."""
        return self.recipe.monotone

    def class_weighted(self, loss: Loss, counts: Callable[[], Array]) -> Loss:
        """With the class weights of training, some of which only the classes' counts can tell."""
        return loss.times(self.recipe.class_factors(counts))

    def with_schema(self: T, schema: Schema) -> T:
        """For a model that was trained on the framework's `native_input` of that schema."""
        return self.having(schema=replace(schema, labels=self.recipe.labels))

    def with_labels(self: T, labels: Array | None) -> T:
        return self.having(schema=replace(self.recipe.schema, labels=labels))

    def in_class_order(self: T, order: Array) -> T:
        """The model whose class k is this one's class `order[k]`."""
        raise NotImplementedError(f"{self.framework} always sorts its classes.")

    def with_threads(self: T, threads: int | None) -> T:
        changed = self.having()
        changed.threads = threads
        return changed

    def staged(
        self,
        data: Any,
        prefixes: Sequence[Prefix],
        cumulative: Callable[[Converted, Sequence[int]], Iterator[Array]] | None = None,
    ) -> Iterator[Array]:
        """The margins of each checkpoint. `cumulative` may stand in for our own method."""
        if prefixes[0].scales is not None:
            for prefix in prefixes:
                scaled = self.scaled(prefix.factors()).with_threads(self.threads)
                yield from scaled.cumulative(data, [prefix.rounds])
            return
        totals = (cumulative or self.cumulative)(data, [prefix.rounds for prefix in prefixes])
        for prefix, total in zip(prefixes, totals, strict=True):
            if prefix.gain != 1:  # an offset is no part of what a gain multiplies
                total = prefix.gain * total + (1 - prefix.gain) * data.offset
            yield total


def checked_link(objective: Objective, sample: tuple[Array, Array] | None) -> Objective:
    """The framework's own output decides, so that a release newer than ours cannot mislead us."""
    link = objective.link if sample is None else link_between(*sample, objective.link)
    if link is None:
        raise UnsupportedError(
            f"The objective {objective.name!r} is not supported: the framework turns its margins "
            "into predictions in a way that we do not know."
        )
    return replace(objective, link=link)


def require_equal(what: str, values: Sequence[Any]) -> None:
    if any(value != values[0] for value in values):
        raise ValueError(f"their {what} differ")
