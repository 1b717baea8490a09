"""How a model was trained. All that makes more of a model reads this, and nothing else guesses."""

from __future__ import annotations

import base64
import json
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np

from ..core.checks import Array
from ..core.loss import Link, Loss, Objective
from ..core.loss.scoring import CLASSIFICATION
from .fingerprint import Fingerprint
from .schema import Schema

# What only a run's rows show. No framework writes it into a model.
OF_THE_ROWS = frozenset({"weighted", "needs_offset"})
NOTE = "training_recipe"  # the name under which a native model carries its recipe
_LONGEST_NOTE = 2**26  # in bytes, so that a damaged one cannot unpack without end
_NOT_SAVED = ("schema", "function", "wrapper")


@dataclass(frozen=True)
class Recipe:
    """It holds no rows. A field that is named in `unknown` has only its default."""

    framework: str
    # Under the framework's canonical names, with its constraints and its excluded features.
    parameters: Mapping[str, Any] = field(default_factory=dict)
    objective: Objective = Objective("custom")  # noqa: RUF009  # with the loss that judges it
    outputs: int = 1
    schema: Schema = Schema(0)  # noqa: RUF009
    loss: Loss | None = None  # that the trees were grown on, if the framework tells
    weighted: bool = False  # by sample weights
    needs_offset: bool = False
    # Those that reach the framework as the rows' weights, and not as a parameter.
    class_weights: Sequence[float] | Literal["balanced"] | None = None
    missing: float | None = None  # the value that stands for a missing one, besides NaN
    sparse: bool | None = None  # XGBoost's rows, if known: it takes zeros left out for missing
    monotone: Sequence[int] = ()  # for each column, if any is constrained
    schedules: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # parameters, by round
    centre: float = 0.0  # taken off the labels, which the frameworks hold as float32
    unit: float = 1.0  # by which the labels were then divided, for penalties assume one
    lift: float | None = None  # added to the offsets, with which no framework starts from the mean
    rounds: int | None = None  # at most
    n_rows: int | None = None
    inherited: int = 0  # the first rounds, which another run has grown on other rows
    intact: int | None = None  # the first rounds that still show how they grew, if not all do
    learned: tuple[Fingerprint, ...] = ()  # of the rows that have gone into its trees or leaves
    refused: Sequence[str] = ()  # what the run had that neither new leaves nor new trees can keep
    unknown: frozenset[str] = frozenset()
    function: Any = None  # a custom objective, for as long as it is in memory
    wrapper: Any = None  # the user's unfitted estimator, whose `fit` is to do the training

    @property
    def labels(self) -> Array | None:
        return self.schema.labels

    @property
    def classes(self) -> Array | None:
        if self.objective.task not in CLASSIFICATION:
            return None
        return np.arange(max(self.outputs, 2)) if self.labels is None else self.labels

    @property
    def levels(self) -> tuple[float, ...]:
        """The parameters of its loss: quantiles, a threshold or a power."""
        return self.loss.parameters if self.loss else ()

    @property
    def to_users_margins(self) -> tuple[float, float]:
        """The factor on the margins of training, and then the constant, that undo those two."""
        is_log = (self.loss.link if self.loss else self.objective.link.name) == "exp"
        return (1.0, math.log(self.unit)) if is_log else (self.unit, self.centre)

    @property
    def loss_as_trained(self) -> Loss | None:
        """Of the losses that a preset takes, only Huber's has a parameter in the labels' units."""
        if self.loss is None or self.loss.name != "huber":
            return self.loss
        return replace(self.loss, parameters=(self.levels[0] / self.unit,))

    def knowing(self, **facts: Any) -> Recipe:
        return replace(self, unknown=self.unknown - facts.keys(), **facts)

    def with_parameters(self, **changes: Any) -> Recipe:
        return replace(self, parameters={**self.parameters, **changes})

    def with_rate_times(self, factor: float) -> Recipe:
        if factor == 1:
            return self
        return self.with_parameters(learning_rate=factor * float(self.parameters["learning_rate"]))

    def intact_until(self, rounds: int) -> Recipe:
        return replace(self, intact=rounds if self.intact is None else min(self.intact, rounds))

    def for_other_trees(self) -> Recipe:
        """Without what only the present trees can show of its rows."""
        by_features = tuple(each for each in self.learned if not each.view.rounds)
        return replace(self, learned=by_features, intact=0)

    def class_factors(self, counts: Callable[[], Array]) -> Array | None:
        """What each class's rows are multiplied by."""
        if self.class_weights == "balanced":
            return (known := np.maximum(counts(), 1)).mean() / known
        return None if self.class_weights is None else np.array(self.class_weights)

    def to_json(self) -> dict[str, Any]:
        saved = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _NOT_SAVED}
        name, task, link, loss = vars(self.objective).values()
        return saved | {
            "objective": [name, task, asdict(link), loss and loss.to_json()],
            "loss": self.loss and self.loss.to_json(),
            "missing": None if self.missing is None else repr(self.missing),  # it may be infinite
            "unknown": sorted(self.unknown),
            "learned": [each.to_json() for each in self.learned],
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any], schema: Schema) -> Recipe:
        name, task, link, loss = saved["objective"]
        read: dict[str, Any] = {
            "objective": Objective(name, task, Link(**link), loss and Loss.from_json(loss)),
            "loss": saved["loss"] and Loss.from_json(saved["loss"]),
            "missing": saved["missing"] and float(saved["missing"]),
            "unknown": frozenset(saved["unknown"]),
            "learned": tuple(map(Fingerprint.from_json, saved["learned"])),
        }
        return cls(**saved | read, schema=schema, function=None, wrapper=None)

    def note(self, n_rounds: int) -> str:
        """For a native model to carry, in letters that every framework leaves alone."""
        content = zlib.compress(json.dumps([n_rounds, self.to_json()]).encode())
        return base64.urlsafe_b64encode(content).decode().rstrip("=")

    def corrected_by(self, note: str | None, n_rounds: int) -> Recipe:
        """A note outlives further training, and then only tells which rounds were inherited."""
        if not note:
            return self
        rounds, saved = json.loads(
            zlib.decompressobj().decompress(base64.urlsafe_b64decode(note + "=="), _LONGEST_NOTE)
        )
        if rounds < n_rounds:
            return self.knowing(inherited=rounds)
        noted = Recipe.from_json(saved, self.schema)
        objective = noted.objective if noted.objective.name == "custom" else self.objective
        return replace(noted, objective=objective)
