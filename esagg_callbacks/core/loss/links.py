"""Links: from raw margins to the values that users see, and back."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..checks import Array

_TINY = 1e-305


def softplus(z: Array) -> Array:
    # Several times faster than np.logaddexp, which is not vectorised.
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


def sigmoid(z: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-z, 88 if z.dtype == np.float32 else 709)))


def softmax(z: Array) -> Array:
    # Reducing over a short last axis is slow, so work with the classes first.
    exp = np.array(z.T, order="C")
    exp -= exp.max(axis=0)
    np.exp(exp, out=exp)
    exp /= exp.sum(axis=0)
    return exp.T


def _log(values: Array) -> Array:
    return np.log(np.maximum(values, _TINY))


def _logit(p: Array) -> Array:
    return _log(p / np.maximum(1 - p, np.finfo(float).epsneg))


def _softplus_inverse(values: Array) -> Array:
    return values + _log(-np.expm1(-values))


def _same(values: Array) -> Array:
    return values


def _softplus_steps(z: Array) -> Array:
    return np.column_stack([z[:, 0], softplus(z[:, 1:]) + 1e-6]).cumsum(axis=1)


def _softplus_steps_inverse(values: Array) -> Array:
    return np.column_stack([values[:, 0], _softplus_inverse(np.diff(values, axis=1) - 1e-6)])


_PAIRS: dict[str, tuple[Callable[..., Array], Callable[..., Array]]] = {
    "identity": (_same, _same),
    "exp": (np.exp, _log),
    "expm1": (np.expm1, lambda v: _log(1 + v)),
    "sigmoid": (sigmoid, _logit),
    "softmax": (softmax, _log),
    "softplus": (softplus, _softplus_inverse),
    "signed_square": (lambda z: z * np.abs(z), lambda v: np.sign(v) * np.sqrt(np.abs(v))),
    "step": (lambda z: (z > 0).astype(float), lambda v: 2 * v - 1),
    "sorted": (lambda z: np.sort(z, axis=1), _same),
    "softplus_steps": (_softplus_steps, _softplus_steps_inverse),
    "mean_and_variance": (
        lambda z: np.column_stack([z[:, 0], np.exp(2 * z[:, 1])]),
        lambda v: np.column_stack([v[:, 0], _log(v[:, 1]) / 2]),
    ),
}


@dataclass(frozen=True)
class Link:
    """`response = function(scale * margin)`."""

    name: str = "identity"
    scale: float = 1.0

    def __post_init__(self) -> None:
        if self.name not in _PAIRS:
            raise ValueError(f"Unknown link {self.name!r}.")

    def __call__(self, margins: Array) -> Array:
        return _PAIRS[self.name][0](margins if self.scale == 1 else self.scale * margins)

    def inverse(self, responses: Array) -> Array:
        margins = _PAIRS[self.name][1](responses)
        return margins if self.scale == 1 else margins / self.scale

    def convert(self, margins: Array, other: str) -> Array:
        """The margins that give the same responses under the link named `other`."""
        if other != self.name:
            return Link(other).inverse(self(margins))
        return margins if self.scale == 1 else self.scale * margins

    def __str__(self) -> str:
        return self.name if self.scale == 1 else f"{self.name}({self.scale:g} z)"


IDENTITY = Link()


def link_between(margins: Array, responses: Array, expected: Link) -> Link | None:
    """The link that turns a model's margins into its own output: `expected`, if that does."""
    for link in (expected, *map(Link, _PAIRS)):
        with np.errstate(all="ignore"), suppress(IndexError, ValueError):  # some need columns
            ours = link(margins.astype(float))
            if ours.shape == responses.shape and np.allclose(ours, responses, 1e-4, 1e-6, True):
                return link
    return None
