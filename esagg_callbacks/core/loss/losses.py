"""Losses on raw margins: the named ones and the user's own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..checks import Array
from .formulas import FORMULAS, Formula
from .links import Link
from .targets import Targets

LossLike: TypeAlias = str | Callable[..., Any]
_OF_FUNCTIONS = Formula(np.zeros_like, None, gaps=True)  # the traits of a loss of the user's


def split_name(text: str) -> tuple[str, tuple[float, ...]]:
    """`"quantile@0.1,0.9"` is the name `quantile` with two parameters."""
    name, _, parameters = text.lower().partition("@")
    try:
        numbers = tuple(float(number) for number in parameters.split(",") if number)
    except ValueError:
        raise ValueError(f"In {text!r}, what follows '@' must be numbers.") from None
    aliased = (key for key, formula in FORMULAS.items() if name in formula.aliases.split())
    return next(aliased, name), numbers


def call_with_weights(function: Callable[..., Any], values: Array, targets: Targets) -> Any:
    if targets.weight is not None and "sample_weight" in inspect.signature(function).parameters:
        return function(targets.y, values, sample_weight=targets.weight)
    return function(targets.y, values)


@dataclass(frozen=True)
class Loss:
    name: str
    parameters: tuple[float, ...] = ()
    class_weights: tuple[float, ...] | None = None
    function: Callable[..., Any] | None = None  # the user's: (y, margins) -> rows or their mean
    # Where each output is a yes or no of its own: the weights of (no, yes), for each or for all.
    output_weights: tuple[tuple[float, ...], ...] | None = None

    def __str__(self) -> str:
        return "@".join([self.name, ",".join(f"{p:g}" for p in self.parameters)]).rstrip("@")

    def to_json(self) -> list[Any] | None:
        """A function is not saved."""
        saved = [self.name, self.parameters, self.class_weights, self.output_weights]
        return None if self.function else saved

    @classmethod
    def from_json(cls, saved: Sequence[Any]) -> Loss:
        name, parameters, by_class, by_output = saved
        by_class = by_class and tuple(by_class)
        by_output = by_output and tuple(map(tuple, by_output))
        return cls(parse_loss(name).name, tuple(parameters), by_class, None, by_output)

    def times(self, class_weights: Any) -> Loss:
        if class_weights is None or not self.traits.on_classes:
            return self
        product = np.multiply(class_weights, self.class_weights or 1.0)
        return replace(self, class_weights=tuple(product.tolist()) if np.ptp(product) else None)

    @property
    def traits(self) -> Formula:
        return _OF_FUNCTIONS if self.function else FORMULAS[self.name]

    @property
    def link(self) -> str | None:
        return self.traits.link

    def for_classes(self, several: bool) -> Loss:
        """`"log_loss"` also names the loss over several classes."""
        name = self.traits.several if several else None
        return self if name is None else Loss(name, (), self.class_weights)

    def is_rowwise(self, margins: Array, targets: Targets) -> bool:
        if self.function is None:
            return self.traits.rowwise
        return np.ndim(self.function(targets.y, margins)) > 0

    def in_class_order(self, order: Array) -> Loss:
        """The same loss, where class k is what was class `order[k]`."""
        weights = self.class_weights and tuple(self.class_weights[k] for k in order)
        if (swapped := self.traits.swapped) is not None:
            parameters = swapped(*(self.parameters or self.traits.defaults))
            return replace(self, parameters=parameters, class_weights=weights)
        return replace(self, class_weights=weights)

    @property
    def is_weighted(self) -> bool:
        return bool(self.class_weights or self.output_weights)

    def _cell_weights(self, margins: Array, targets: Targets) -> Array | float:
        if self.output_weights is None:
            return 1.0
        y = targets.y if targets.y.ndim == 2 else targets.y[:, None] == np.arange(margins.shape[1])
        no, yes = np.array(self.output_weights).T
        return no + (yes - no) * y

    def row_weights(self, targets: Targets) -> Array | None:
        if self.class_weights is None:
            return targets.weight
        weights = np.array(self.class_weights)
        by_class = np.interp(targets.y, np.arange(len(weights)), weights)
        return targets.weight_or_ones * (by_class if by_class.ndim == 1 else 1)

    def rows(self, margins: Array, targets: Targets, link: Link) -> Array:
        """One loss per row. A function that returns a mean gives it to every row."""
        if self.function is None:
            formula = FORMULAS[self.name]
            z = link.convert(margins, formula.link) if formula.link else margins
            values = formula.rows(z, targets, *(self.parameters or formula.defaults))
            if self.output_weights is not None:
                values = values * self._cell_weights(z, targets)
        else:
            values = np.asarray(call_with_weights(self.function, margins, targets), dtype=float)
            if values.ndim == 0:
                return np.full(len(targets), values)
            if len(values) != len(targets):
                raise ValueError("A loss function must return one number, or one for each row.")
        return values if values.ndim == 1 else values.mean(axis=1)

    def has_derivatives(self, link: Link) -> bool:
        return self.link == link.name and self.traits.derivatives is not None

    def derivatives(self, margins: Array, targets: Targets, link: Link) -> tuple[Array, Array]:
        """First and second derivative of `rows` in each margin."""
        formula = FORMULAS[self.name]
        assert formula.derivatives is not None
        z = link.convert(margins, link.name)
        first, second = formula.derivatives(z, targets, *(self.parameters or formula.defaults))
        if link.name == "softmax":
            return first, second
        if z.ndim > 1 or link.scale != 1 or self.output_weights:  # else the factor is 1
            factor = link.scale / (z.size // len(z)) * self._cell_weights(z, targets)
            first, second = first * factor, second * factor * link.scale
        return first, second if np.ndim(second) == z.ndim else np.broadcast_to(second, z.shape)


def parse_loss(loss: Any) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if callable(loss):
        return Loss(f"{getattr(loss, '__name__', 'loss')}()", function=loss)
    name, parameters = split_name(loss) if isinstance(loss, str) else (None, ())
    if name is None or name not in FORMULAS:
        raise ValueError(f"Unknown loss {loss!r}. Use a function or one of {sorted(FORMULAS)}.")
    if FORMULAS[name].levels:
        if not all(0 < level < 1 for level in parameters):
            raise ValueError(f"The levels in {loss!r} must lie between 0 and 1.")
    elif parameters and len(parameters) != len(FORMULAS[name].defaults):
        raise ValueError(f"{name} takes {len(FORMULAS[name].defaults)} parameters, got {loss!r}.")
    return Loss(name, parameters)
