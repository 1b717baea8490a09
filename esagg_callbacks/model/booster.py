"""The aggregated model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core import archive
from ..core.archive import VERSION, checked_state
from ..core.checks import Array, ArrayLike, Features, flat_column, positive_int, shares
from ..core.docstrings import documented
from ..core.loss.scoring import CLASSIFICATION
from ..core.options import MEMORY_LIMIT, Blend, Options
from ..exceptions import MissingRowsError, UnsupportedError, public, warn
from ..recording.public import Recording
from ..reporting.comparison import Weighted
from ..reporting.report import Report
from ..trees import Rows, Trees
from ..trees.fingerprint import newest
from ..trees.protocol import require_equal
from ..trees.registry import plugin_named, trees_of
from . import explaining
from .distillation import distilled
from .file import KIND, Contents, decode, encode, from_bytes, to_bytes
from .member import Member
from .out_of_fold import out_of_fold
from .run import Run
from .student import Teacher

NOT_RECORDED = (
    "needs the recorded validation margins, which this model lacks: they are not kept by saving, "
    "pickling, online=True, distill, refit, Dask or given weights."
)
_UNSORTED = (
    "The native model does not sort its quantiles as predict does, so they may cross. Apply "
    "np.sort(predictions, axis=1), or use to_sklearn()."
)
_UNLINKED = (
    "The native model of a custom objective gives margins, without the {} link that predict "
    "applies. Apply that yourself, or use to_sklearn()."
)


class Origin(NamedTuple):
    """Where a model came from. None of it is saved."""

    blends: Sequence[Weighted] = ()  # one for each recording that gave weights
    runs: Sequence[Run] = ()  # with the trees of each, unless the model no longer holds those
    recording: Recording | None = None
    test_blend: Array | None = None
    unrefined: AggregatedBooster | None = None  # what `refine` was given
    max_rounds: int | None = None  # that `refine` was given
    is_refitted: bool = False


@public
@documented
class AggregatedBooster:
    """A weighted blend of a model's checkpoints, or of those of several models.

    Usually made by a callback's `aggregate`, or by a function such as `aggregate` or `refine`.

    Parameters
    ----------
    booster
        A fitted LightGBM, XGBoost or CatBoost model, or its scikit-learn wrapper.
    rounds : array of shape (checkpoints,)
        Numbers of completed rounds, from 1. One that has no weight may be past the model's end.
    weights : array of shape (checkpoints,)
        Non-negative. They are scaled to sum to 1.

    Attributes
    ----------
    rounds, weights : arrays of shape (checkpoints,)
    members : tuple, one for each trained model that has weight
    feature_importances_ : array of shape (features,), which sums to 1
    recording : Recording or None. Never saved or pickled.
    test_predictions : what `predict(X_test)` gives, or None. Never saved or pickled.
    oof_predictions : after cross-validation, a prediction for each row, in the rows' order, by
        trees and weights from the other folds. NaN if no fold validated it. Never saved or pickled.
    fidelity : for a distilled model, how far it is from its teacher; otherwise None.

    Examples
    --------
    >>> esagg.AggregatedBooster(booster, [5, 10], [1, 3]).weights.tolist()
    [0.25, 0.75]
    """

    def __init__(
        self, booster: object, rounds: ArrayLike, weights: ArrayLike, *, blend: Blend = "margin"
    ) -> None:
        given = [positive_int("Each round", round) for round in flat_column(rounds).tolist()]
        distinct, places = np.unique(given, return_inverse=True)
        summed = np.bincount(places, shares("weights", weights, len(given)))
        trees = trees_of(booster)
        if trees.blended and summed[distinct < trees.n_rounds].any():
            raise UnsupportedError(
                "This model is a blend already (in_place=True), so these weights would taper it "
                "twice. Use it as it is, or call the callback's aggregate."
            )
        held = (summed > 0) | (distinct <= trees.n_rounds)
        member = Member(trees, list(map(trees.prefix, distinct[held].tolist())), summed[held])
        self._assemble(Contents([member], Options(blend=blend).blend, distinct, summed))

    def _assemble(self, contents: Contents, origin: Origin = Origin()) -> None:  # noqa: B008
        """The one way in which a model comes to be."""
        members, blend, rounds, weights, self.fidelity = contents
        if rounds is None:
            rounds = np.concatenate([member.rounds for member in members])
            weights = np.concatenate([member.weights for member in members])
        self.members, self.blend, self.origin = tuple(members), blend, origin
        self.rounds, self.weights = np.array(rounds), np.array(weights, dtype=float)
        self.rounds.flags.writeable = self.weights.flags.writeable = False
        recipes = [member.trees.recipe for member in members]
        self.recipe = next((each for each in recipes if each.labels is not None), recipes[0])
        objective = self.recipe.objective
        if blend == "vote" and objective.task not in CLASSIFICATION:
            raise ValueError(f"blend='vote' needs a classifier, not {objective.name!r}.")
        is_linear = blend == "response" and objective.link.name == "identity"
        self._is_one_sum = blend == "margin" or is_linear
        vars(self).pop("_native_parts", None)

    def contents(self) -> Contents:
        return Contents(self.members, self.blend, self.rounds, self.weights, self.fidelity)

    @property
    def recording(self) -> Recording | None:
        return self.origin.recording

    @property
    def n_trees(self) -> int:
        return sum(member.n_trees for member in self.members)

    @property
    def n_rounds(self) -> int:
        """Over all members, as `max_rounds` counts them."""
        return sum(member.n_rounds for member in self.members)

    @property
    def classes_(self) -> Array:
        if self.recipe.classes is None:
            raise AttributeError(f"The objective {self.recipe.objective.name!r} has no classes.")
        return self.recipe.classes

    @property
    def feature_importances_(self) -> Array:
        """Each member's importances under its weights, averaged by share."""
        return explaining.importances(self.members)

    @property
    def n_threads(self) -> int | None:
        """Threads for `predict`. None leaves the choice to the framework."""
        return self.members[0].trees.threads

    @n_threads.setter
    def n_threads(self, threads: int | None) -> None:
        threads = None if threads is None else positive_int("n_threads", threads)
        self.members = tuple(replace(m, trees=m.trees.with_threads(threads)) for m in self.members)
        vars(self).pop("_native_parts", None)

    @property
    def test_predictions(self) -> Array | None:
        blended = self.origin.test_blend
        return None if blended is None else self._output(blended, raw=False)

    @cached_property
    def _out_of_fold(self) -> Array | None:
        blends = self.origin.blends
        totals = {b.recording.fold_rows and b.recording.fold_rows.total for b in blends}
        if len(totals) != 1 or None in totals:
            return None
        return np.sum([b.share * out_of_fold(b, self.recipe.objective) for b in blends], axis=0)

    @property
    def oof_predictions(self) -> Array | None:
        if (blended := self._out_of_fold) is None:
            return None
        return np.where(np.isnan(blended), np.nan, self._output(blended, raw=False))

    def _output(self, blended: Array, raw: bool) -> Array:
        link = self.recipe.objective.link
        if self.blend == "margin":
            return blended if raw else link(blended)
        if raw and self.blend == "vote":
            raise ValueError("A vote has no margins. Use blend='margin' for raw=True.")
        return link.inverse(blended) if raw else blended

    @cached_property
    def _native_parts(self) -> list[tuple[Trees, float]]:
        """Tapered models and their shares: one for each framework, where its members merge."""
        parts = []
        for framework in dict.fromkeys(member.framework for member in self.members):
            members = [member for member in self.members if member.framework == framework]
            try:
                parts.append((_merge(members), sum(member.share for member in members)))
            except ValueError:
                parts += [(member.tapered, member.share) for member in members]
        return parts

    @documented
    def predict(self, X: Features, *, raw: bool = False, offset: ArrayLike | None = None) -> Array:
        """Predict with the blend. Safe in several threads.

        Parameters
        ----------
        raw
            Give margins, before the link.

        Returns
        -------
        Values, P(class 1) of shape (rows,), or probabilities of shape (rows, classes).

        Examples
        --------
        >>> model.predict(X_valid[:3]).shape
        (3,)
        """
        if not self._is_one_sum:
            pairs = ((member, member.trees.prepare(X, offset)) for member in self.members)
            parts = [member.share * member.replay(data, self.blend) for member, data in pairs]
        elif len(self._native_parts) == 1:
            return self._native_parts[0][0].predict(X, offset, raw)
        else:
            parts = [share * trees.predict(X, offset, True) for trees, share in self._native_parts]
        return self._output(sum(parts[1:], parts[0]), raw)

    def _require_classifier(self, method: str) -> None:
        if self.recipe.classes is None:
            name = self.recipe.objective.name
            raise ValueError(f"{method} needs a classifier, not {name!r}. Use predict.")

    @documented
    def predict_proba(self, X: Features, *, offset: ArrayLike | None = None) -> Array:
        """Predict each class's probability.

        Returns
        -------
        An array of shape (rows, classes), in the order of `classes_`.

        Examples
        --------
        >>> classifier = esagg.AggregatedClassifier().fit(X, y > 150).booster_
        >>> classifier.predict_proba(X_valid[:3]).shape
        (3, 2)
        """
        self._require_classifier("predict_proba")
        if self.recipe.objective.link.name == "step" and self.blend == "margin":
            raise ValueError("A hinge loss gives no probabilities. Use predict_label.")
        p = self.predict(X, offset=offset)
        return np.column_stack([1 - p, p]) if p.ndim == 1 else p

    @documented
    def predict_label(self, X: Features, *, offset: ArrayLike | None = None) -> Array:
        """Predict the most probable class.

        Returns
        -------
        One of `classes_` for each row; with several labels, a 0 or 1 for each.

        Examples
        --------
        >>> classifier = esagg.AggregatedClassifier().fit(X, y > 150).booster_
        >>> labels = classifier.predict_label(X_valid)
        """
        self._require_classifier("predict_label")
        p = self.predict(X, offset=offset)
        if self.recipe.objective.task == "multilabel":
            return (p > 0.5).astype(int)
        return self.classes_[(p > 0.5).astype(int) if p.ndim == 1 else p.argmax(axis=1)]

    def _require_one_sum(self) -> None:
        if not self._is_one_sum:
            raise UnsupportedError(
                f"blend={self.blend!r} averages after the link, which no sum of trees can do. "
                "Aggregate with blend='margin', or use distill."
            )

    @documented
    def shap_values(self, X: Features) -> Array:
        """Explain each row's margin with the frameworks' own Tree SHAP, mixed frameworks too.

        Returns
        -------
        An array of shape (rows, features + 1), or (rows, outputs, features + 1). The last column
        is the expected margin, so the values add up to `predict(X, raw=True)` less any offset.

        Examples
        --------
        >>> model.shap_values(X_valid[:3]).shape
        (3, 11)
        """
        self._require_one_sum()
        return explaining.shap_values([(m.tapered, m.share) for m in self.members], X)

    def to_native(self) -> Any:
        """Convert to one plain model that predicts the same and needs nothing of ours.

        Returns
        -------
        An `lgb.Booster`, an `xgb.Booster` or a CatBoost model. A warning names any last step of
        `predict` that it cannot take, such as sorting several quantiles.

        Examples
        --------
        >>> native = model.to_native().save_model("model.txt")
        """
        trees = self._folded()
        if not trees.exports_its_link():
            link = trees.recipe.objective.link.name
            warn(_UNSORTED if link == "sorted" else _UNLINKED.format(link))
        return trees.export(trees.recipe.note(trees.n_rounds))

    def to_sklearn(self) -> Any:
        """Convert to the framework's own fitted wrapper, with class labels and feature names.

        Returns
        -------
        An `LGBMClassifier`, an `XGBRegressor`, a `CatBoostRanker` or the like. It takes the rows
        that the model from `to_native` takes. A clone of it trains an ordinary model.

        Examples
        --------
        >>> type(model.to_sklearn()).__name__
        'LGBMRegressor'
        """
        trees = self._folded().with_labels(self.recipe.labels)
        return plugin_named(trees.framework).wrapper_of(trees)

    def _folded(self) -> Trees:
        self._require_one_sum()
        if len(self._native_parts) == 1:
            return self._native_parts[0][0]
        try:
            return _merge(self.members)
        except ValueError as error:
            raise UnsupportedError(
                f"The members cannot be merged into one native model: {error}. "
                "Use save, or distill them into one model."
            ) from error

    @documented
    def native_input(self, X: Features) -> Features:
        """Prepare rows for the model from `to_native`.

        Returns
        -------
        An array or a pandas frame, which that model reads as this one reads `X`.

        Examples
        --------
        >>> predictions = model.to_native().predict(model.native_input(X_valid))
        """
        if len({member.framework for member in self.members}) > 1:
            raise ValueError("Members of several frameworks have no one native model.")
        return self.members[0].trees.native_input(X)

    @documented
    def distill(
        self,
        X: Features,
        *,
        max_rounds: int = 100,
        max_leaves: int | None = None,
        memory_limit: int = MEMORY_LIMIT,
        random_state: int = 0,
        verbose: bool = False,
    ) -> AggregatedBooster:
        """Compress this model into one small one, with the help of rows that need no labels.

        Parameters
        ----------
        X
            Rows like those that it will predict. A Rows may give them weights and offsets.
        max_leaves
            Of each tree. By default 31, or as many as this model's trees have if that is more.
        memory_limit
            Bytes for the rows that are made from `X`. Beyond it, there are fewer.
        random_state
            For those rows, and for the tenth of `X` that is held out to measure `fidelity`.
        verbose
            Show a progress bar.

        Returns
        -------
        An `AggregatedBooster`, of the framework that has the largest share.

        Examples
        --------
        >>> model.distill(X, max_rounds=10).n_trees
        10
        """
        options = Options.parse(memory_limit=memory_limit)
        options = options.for_paths(positive_int("max_rounds", max_rounds), random_state, verbose)
        if max_leaves is not None and positive_int("max_leaves", max_leaves) < 2:
            raise ValueError("max_leaves must be at least 2.")
        member, fidelity = distilled(self.as_teacher(), Rows(X), max_leaves, options)
        return assemble(Contents([member], fidelity=fidelity))

    def as_teacher(self) -> Teacher:
        return Teacher(self.members, lambda X, offset: self.predict(X, raw=True, offset=offset))

    @documented
    def report(
        self,
        y_test: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        group: ArrayLike | None = None,
    ) -> Report:
        """Compare and diagnose the aggregate.

        Parameters
        ----------
        y_test
            The labels of `X_test`, which `sample_weight` and `group` describe too.

        Returns
        -------
        Report

        Examples
        --------
        >>> model.report().comparison[0]["model"]
        'aggregate'
        """
        if self.origin.is_refitted:
            raise MissingRowsError(
                "A refitted model has learned from its validation rows, so no score on them is "
                "honest. Score it on test rows, or see the report of the model before the refit."
            )
        if not self.origin.blends:
            raise MissingRowsError(f"report {NOT_RECORDED}")
        return Report(self.origin.blends, y_test, sample_weight, group)

    def save(self, path: archive.PathLike) -> None:
        """Write one file of native models and JSON, which holds no rows.

        Parameters
        ----------
        path
            An older file there is replaced in one step, or else left as it was.

        Examples
        --------
        >>> model.save("model.esagg")
        """
        archive.save(path, KIND, *encode(self.contents()))

    @classmethod
    @documented
    def load(
        cls, path: archive.PathLike, *, max_bytes: int = archive.MAX_BYTES
    ) -> AggregatedBooster:
        """Read a saved model. No code from the file is run.

        Parameters
        ----------
        path
            What `save` wrote.

        Returns
        -------
        AggregatedBooster

        Examples
        --------
        >>> model.save("model.esagg")
        >>> model = esagg.AggregatedBooster.load("model.esagg")
        """
        return archive.load(path, KIND, max_bytes, lambda *parts: assemble(decode(*parts)))

    def __getstate__(self) -> dict[str, Any]:
        content = to_bytes(self.contents())
        return {"version": VERSION, "content": content, "n_threads": self.n_threads}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._assemble(from_bytes(checked_state(state)["content"]))
        if state["n_threads"] is not None:
            self.n_threads = state["n_threads"]

    def __repr__(self) -> str:
        frameworks = "+".join(dict.fromkeys(member.framework for member in self.members))
        parts = [frameworks, self.recipe.objective.name, f"{self.n_trees} trees"]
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


def assemble(contents: Contents, origin: Origin = Origin()) -> AggregatedBooster:  # noqa: B008
    model = AggregatedBooster.__new__(AggregatedBooster)
    model._assemble(contents, origin)
    return model


def from_run(run: Run, options: Options, weights: Array | None = None) -> AggregatedBooster:
    if weights is None and options.max_rounds is not None:
        run = run.with_affordable_folds(options.max_rounds)
    recording = run.recording
    weights = options.weights(recording) if weights is None else weights
    shown = options.eligible(recording.rounds, recording.costs)
    shown &= np.isin(recording.paths, recording.paths[weights > 0])
    parts = run.members(weights, shown)
    tests = [m.share * m.mix(fold.test, options.blend) for m, fold in parts if fold.test]
    complete = len(tests) == len(parts) and len({test.shape for test in tests}) == 1
    origin = Origin(test_blend=np.sum(tests, axis=0) if complete else None)
    if (visible := recording.public()) is not None:
        blends = [Weighted(recording, weights, options, 1.0, run.trees_used)]
        origin = Origin(blends, [run], visible.select(np.flatnonzero(shown)), origin.test_blend)
    members, rounds = [member for member, _ in parts], recording.rounds[shown]
    return assemble(Contents(members, options.blend, rounds, weights[shown]), origin)


def _merge(members: Sequence[Member]) -> Trees:
    first, *others = (member.tapered for member in members)
    if not others:
        return first
    require_equal("frameworks", [member.framework for member in members])
    schemas = [member.trees.recipe.schema for member in members]
    require_equal("features", [(schema.count, schema.names) for schema in schemas])
    if not any(schema.unplaced for schema in schemas):  # those are the framework's to compare
        codings = [{p: c for p, c in s.columns.items() if c.complete} for s in schemas]
        require_equal("column kinds or category orders", codings)
    weights = np.array([member.share for member in members])
    learned = (each for trees in others for each in trees.recipe.for_other_trees().learned)
    learned_by_all = newest([*first.recipe.learned, *learned])
    first = first.having(first.recipe.intact_until(1), learned=learned_by_all)
    return first.join(others, weights / weights.sum()).with_threads(first.threads)
