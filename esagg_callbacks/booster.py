"""The aggregated model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from . import storage
from .core import archive
from .core.checks import Array, flat_column, positive_int, shares
from .core.recording import Recording
from .core.scoring import CLASSIFICATION
from .core.weighting import Recipe
from .distillation import Fidelity, train_student
from .frameworks import trees_of
from .frameworks.trees import Prefix, Trees, require_equal
from .member import Member
from .trees.tables import as_table

if TYPE_CHECKING:
    from .reporting.report import Report
    from .runs import Fitted


class AggregatedBooster:
    """A weighted blend of a model's checkpoints, or of those of several models.

    Usually made by a callback's `aggregate`, or by `aggregate`, `combine` or `average`.

    Parameters
    ----------
    booster
        A fitted LightGBM, XGBoost or CatBoost model, or its scikit-learn wrapper.
    rounds : array of shape (checkpoints,)
        Numbers of completed rounds, from 1.
    weights : array of shape (checkpoints,)
        Non-negative. They are scaled to sum to 1.
    blend : {"margin", "response", "vote"}
        What is averaged. Only "margin" folds into a native model.

    Attributes
    ----------
    rounds, weights : arrays of shape (checkpoints,)
    members : tuple, one for each trained model that has weight
    recording : Recording or None. Never saved or pickled.
    test_predictions : what `predict(X_test)` gives, or None. Never saved or pickled.
    fidelity : for a distilled model, how far it is from its teacher; otherwise None.
    """

    recording: Recording | None = None
    fidelity: Fidelity | None = None
    _fits: Sequence[Fitted] = ()
    _test_blend: Array | None = None
    _refitted = False  # the recordings in `_fits` are of the members from before their refit

    def __init__(self, booster: Any, rounds: Any, weights: Any, *, blend: str = "margin") -> None:
        given = [positive_int("Each round", round) for round in flat_column(rounds).tolist()]
        rounds, places = np.unique(given, return_inverse=True)
        weights = np.bincount(places, shares("weights", weights, len(given)))
        trees = trees_of(booster)
        member = Member(trees, [trees.prefix(round) for round in rounds.tolist()], weights)
        self._set([member], rounds, weights, Recipe(blend=blend).blend)

    def _set(self, members: Sequence[Member], rounds: Any, weights: Any, blend: str) -> None:
        self.members, self.blend = tuple(members), blend
        self.rounds, self.weights = np.array(rounds), np.array(weights, dtype=float)
        self.rounds.flags.writeable = self.weights.flags.writeable = False
        facts = [member.trees.facts for member in members]
        self._facts = next((f for f in facts if f.labels is not None), facts[0])
        objective = self._facts.objective
        if blend == "vote" and objective.task not in CLASSIFICATION:
            raise ValueError(
                f"blend='vote' needs a classifier, not the objective {objective.name!r}."
            )
        self._folds = blend == "margin" or (blend, objective.link.name) == ("response", "identity")

    @classmethod
    def _of(
        cls, members: Sequence[Member], blend: str, rounds: Any = None, weights: Any = None
    ) -> AggregatedBooster:
        if rounds is None:
            rounds = np.concatenate([member.rounds for member in members])
            weights = np.concatenate([member.weights for member in members])
        model = cls.__new__(cls)
        model._set(members, rounds, weights, blend)
        return model

    @property
    def n_trees(self) -> int:
        return sum(member.n_trees for member in self.members)

    @property
    def classes_(self) -> Array:
        if self._facts.classes is None:
            raise AttributeError(f"The objective {self._facts.objective.name!r} has no classes.")
        return self._facts.classes

    @property
    def n_threads(self) -> int | None:
        """Threads for `predict`. None leaves the choice to the framework."""
        return self.members[0].trees.threads

    @n_threads.setter
    def n_threads(self, threads: int | None) -> None:
        threads = None if threads is None else positive_int("n_threads", threads)
        self.members = tuple(replace(m, trees=m.trees.with_threads(threads)) for m in self.members)
        vars(self).pop("_folded", None)

    @property
    def test_predictions(self) -> Array | None:
        return None if self._test_blend is None else self._output(self._test_blend, raw=False)

    def _output(self, blended: Array, raw: bool) -> Array:
        link = self._facts.objective.link
        if self.blend == "margin":
            return blended if raw else link(blended)
        if raw and self.blend == "vote":
            raise ValueError("A vote has no margins. Use blend='margin' for raw=True.")
        return link.inverse(blended) if raw else blended

    @cached_property
    def _folded(self) -> list[tuple[Trees, float]]:
        """Folded models and their shares: one for each framework, where its members merge."""
        parts = []
        for framework in dict.fromkeys(member.framework for member in self.members):
            members = [member for member in self.members if member.framework == framework]
            try:
                parts.append((_merge(members), sum(member.share for member in members)))
            except ValueError:
                parts += [(member.folded, member.share) for member in members]
        return parts

    def predict(self, X: Any, *, raw: bool = False, offset: Any = None) -> Array:
        """Values, P(class 1) of shape (rows,), or probabilities of shape (rows, classes).

        `raw=True` gives margins. `offset` is needed if training had one that `X` does not carry.
        """
        if not self._folds:
            parts = [
                m.share * m.replay(m.trees.prepare(X, offset), self.blend) for m in self.members
            ]
        elif len(self._folded) == 1:
            return self._folded[0][0].predict(X, offset, raw)
        else:
            parts = [share * trees.predict(X, offset, True) for trees, share in self._folded]
        return self._output(sum(parts[1:], parts[0]), raw)

    def _require_classifier(self, method: str) -> None:
        if self._facts.classes is None:
            name = self._facts.objective.name
            raise ValueError(
                f"{method} needs a classifier, not the objective {name!r}. Use predict."
            )

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Probabilities of shape (rows, classes), in the order of `classes_`."""
        self._require_classifier("predict_proba")
        if self._facts.objective.link.name == "step" and self.blend == "margin":
            raise ValueError("A hinge loss gives no probabilities. Use predict_label.")
        p = self.predict(X, offset=offset)
        return np.column_stack([1 - p, p]) if p.ndim == 1 else p

    def predict_label(self, X: Any, *, offset: Any = None) -> Array:
        """The most probable class; with several labels, a 0 or 1 for each."""
        self._require_classifier("predict_label")
        p = self.predict(X, offset=offset)
        if self._facts.objective.task == "multilabel":
            return (p > 0.5).astype(int)
        return self.classes_[(p > 0.5).astype(int) if p.ndim == 1 else p.argmax(axis=1)]

    def to_native(self) -> Any:
        """One plain model of the framework that predicts the same and needs nothing of ours."""
        if not self._folds:
            raise ValueError(
                f"blend={self.blend!r} averages after the link, which no sum of trees can do. "
                "Aggregate with blend='margin', or use distill."
            )
        try:
            return (self._folded[0][0] if len(self._folded) == 1 else _merge(self.members)).export()
        except ValueError as error:
            raise ValueError(
                f"The members cannot be merged into one native model: {error}. "
                "Use save, or distill them into one model."
            ) from error

    def native_input(self, X: Any) -> Any:
        """`X` in a form that the model from `to_native` reads as this one reads `X`."""
        if len({member.framework for member in self.members}) > 1:
            raise ValueError("Members of several frameworks have no one native model.")
        return self.members[0].trees.native_input(X)

    def distill(self, X: Any, *, max_rounds: int = 100, random_state: int = 0) -> AggregatedBooster:
        """Train one small model on this one's margins for the rows `X`, which need no labels.

        A tenth of the rows is held out to measure the result's `fidelity`. The student is of the
        framework of the member with the largest share.
        """
        template = max(self.members, key=lambda member: member.share).folded
        template = template.with_labels(self._facts.labels)
        X, offset = as_table(X), 0 if self._facts.needs_offset else None
        trees, fidelity = train_student(
            template, X, self.predict(X, raw=True, offset=offset), max_rounds, random_state
        )
        member = Member(trees, [Prefix(trees.n_rounds)], np.ones(1), is_folded=True)
        student = self._of([member], "margin")
        student.fidelity = fidelity
        return student

    def report(self, y_test: Any = None, *, sample_weight: Any = None, group: Any = None) -> Report:
        """Compare and diagnose the aggregate. The arguments describe the rows of `X_test`."""
        from .reporting.comparison import Fit
        from .reporting.report import Report

        fits = []
        for run, weights, recipe, share in self._recorded("report"):
            assert isinstance(run.recording, Recording)
            fits.append(Fit(run.recording, weights, recipe, share, run.trees_used))
        return Report(fits, y_test, sample_weight, group)

    def _recorded(self, purpose: str) -> Sequence[Fitted]:
        if self._refitted and purpose != "report":
            raise ValueError(
                f"{purpose} needs validation margins, and a model that was refitted on all rows "
                "has none. Fit the estimator with refit=False or with its own max_rounds, or give "
                "the refitted models equal shares with average(models)."
            )
        if not self._fits:
            raise ValueError(
                f"{purpose} needs the recorded validation margins, which this model lacks: they "
                "are not kept by saving, pickling, online=True, distill, Dask or given weights."
            )
        return self._fits

    def _contents(self) -> storage.Contents:
        return storage.Contents(self.members, self.rounds, self.weights, self.blend, self.fidelity)

    def _restore(self, contents: storage.Contents) -> AggregatedBooster:
        self._set(contents.members, contents.rounds, contents.weights, contents.blend)
        self.fidelity = contents.fidelity
        return self

    def save(self, path: archive.PathLike) -> None:
        """Write one file of native models and JSON. A failure leaves an older file as it was."""
        storage.save(self._contents(), path)

    @classmethod
    def load(
        cls, path: archive.PathLike, *, max_bytes: int = archive.MAX_BYTES
    ) -> AggregatedBooster:
        """Read a saved model, refusing one that unpacks to more than `max_bytes`."""
        return storage.load(path, max_bytes, cls.__new__(cls)._restore)

    def __getstate__(self) -> tuple[bytes, int | None]:
        return storage.to_bytes(self._contents()), self.n_threads

    def __setstate__(self, state: tuple[bytes, int | None]) -> None:
        self._restore(storage.from_bytes(state[0]))
        if state[1] is not None:
            self.n_threads = state[1]

    def __repr__(self) -> str:
        frameworks = "+".join(dict.fromkeys(member.framework for member in self.members))
        parts = [frameworks, self._facts.objective.name, f"{self.n_trees} trees"]
        if len(self.members) > 1:
            parts.append(f"{len(self.members)} members")
        if self.fidelity is not None:
            parts.append(f"distilled: {self.fidelity}")
        else:
            used = self.rounds[self.weights > 0]
            parts.append(f"{len(used)} of {len(self.rounds)} checkpoints weighted")
            parts.append(f"rounds {used.min()} to {used.max()}")
        if self.blend != "margin":
            parts.append(f"blend={self.blend!r}")
        return f"AggregatedBooster({', '.join(parts)})"


def _merge(members: Sequence[Member]) -> Trees:
    first, *others = (member.folded for member in members)
    if not others:
        return first
    require_equal("frameworks", [member.framework for member in members])
    schemas = [member.trees.facts.schema for member in members]
    require_equal("features", [(schema.count, schema.names) for schema in schemas])
    if not any(schema.unplaced for schema in schemas):  # those are the framework's to compare
        codings = [{p: c for p, c in s.columns.items() if c.complete} for s in schemas]
        require_equal("column kinds or category orders", codings)
    weights = np.array([member.share for member in members])
    return first.join(others, weights / weights.sum()).with_threads(first.threads)
