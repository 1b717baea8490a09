"""A trained LightGBM model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import pairwise
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...core.checks import Array, flat_column
from ...core.loss import Loss, Metric, Targets
from ...core.threads import in_another_thread
from ...exceptions import UnsupportedError
from ...trees import Converted, Leaves, Prefix, Recipe, Rows, Schema, Table, Trees, blend_mark
from ...trees.hashing import row_blocks
from ...trees.protocol import require_equal
from ...trees.tables import as_table, dense, is_sparse
from .blocks import MIN_ROWS, Blocks
from .capture import carried_by, recipe_of, refused_in
from .datasets import dataset_features
from .features import native_input, stored_categories, to_matrix
from .leaves import read_sums, read_tree, shift_tree, write_sums, write_tree
from .library import lgb
from .model_text import ModelText, field, scale_tree
from .scoring import as_trained, balanced, evaluated_by_lightgbm, first_metric_name, metric_of

_LOOKUP_TREES = 16
# For each booster, a lock and the copies of it that no thread is using.
_USES: WeakKeyDictionary[lgb.Booster, tuple[Lock, list[lgb.Booster]]] = WeakKeyDictionary()


def outline_of(booster: lgb.Booster) -> ModelText:
    """The header and parameters, at the cost of a single round's text."""
    return ModelText.parse(booster.model_to_string(num_iteration=1))


class LightGBMTrees(Trees):
    """Holds the model as text or as a booster, and makes the other when it is needed."""

    framework = "lightgbm"
    file_suffix = "txt"

    def __init__(self, model: ModelText | lgb.Booster, recipe: Recipe | None = None) -> None:
        if isinstance(model, ModelText):
            self.text = self.outline = model
            self.n_rounds = model.n_rounds
        else:
            self.native, self.outline = model, outline_of(model)
            self.n_rounds = model.current_iteration()
        self.recipe = recipe or recipe_of(self.outline)
        self.rescales_rounds = self.outline.parameters.get("boosting") == "dart"
        self.extrapolates = self.outline.parameters.get("linear_tree") == "1"
        params = self.recipe.parameters
        self.stores_weights = params.get("objective") in ("regression_l1", "huber", "quantile")
        self.plain_steps = not params.get("categorical_feature")  # they have their own penalties

    @cached_property
    def text(self) -> ModelText:
        return ModelText.parse(self.native.model_to_string(num_iteration=self.n_rounds))

    @cached_property
    def native(self) -> lgb.Booster:
        return self.export()

    @classmethod
    def from_fitted(cls, fitted: Any) -> LightGBMTrees:
        booster = fitted.booster_ if isinstance(fitted, lgb.LGBMModel) else fitted
        if not isinstance(booster, lgb.Booster):
            raise TypeError(
                f"Expected a LightGBM Booster or estimator, got {type(fitted).__name__}."
            )
        text = ModelText.parse(booster.model_to_string(num_iteration=-1))
        trees = cls(text, recipe_of(text, fitted))
        is_short = trees.n_rounds < int(text.parameters.get("num_iterations", 0))
        trees.cut_short = is_short and booster.best_iteration in (trees.n_rounds, -1)
        trees.blended = blend_mark.read(text.parameters.get("valid"), trees.n_rounds)
        return trees

    @classmethod
    def from_bytes(cls, content: bytes, recipe: Recipe | None = None) -> LightGBMTrees:
        trees = cls(ModelText.parse(content.decode()), recipe)
        trees.native = trees.export()  # so that a fault shows on loading
        return trees

    def to_bytes(self) -> bytes:
        return str(self.text).encode()

    def export(self, note: str = "") -> lgb.Booster:
        return lgb.Booster(model_str=str(self.text.noted(note)))

    def __getstate__(self) -> dict[str, Any]:
        held = {name: v for name, v in vars(self).items() if name not in ("native", "_blocks")}
        return held | {"text": self.text}

    def with_schema(self, schema: Schema) -> LightGBMTrees:
        changed = super().with_schema(schema)
        if not any(column.converted for column in schema.columns.values()):
            return changed
        return LightGBMTrees(self.text.with_categories(stored_categories(schema)), changed.recipe)

    def adapted_to(self, X: Any) -> LightGBMTrees:
        schema = self.recipe.schema
        if schema.unplaced and (rows := dataset_features(X, schema.count)) is not None:
            schema = schema.settled_by(schema.match(rows))
        return self.having(schema=schema, refused=self.recipe.refused or refused_in(X))

    def native_input(self, X: Any) -> Any:
        return native_input(self.recipe.schema, X)

    @classmethod
    def logs_loss(cls, loss: Loss | None) -> bool:
        # For one-vs-all it logs the loss of each row's own class alone.
        is_one_vs_all = loss is not None and loss.traits.per_class and loss.link == "sigmoid"
        return super().logs_loss(loss) and not is_one_vs_all

    def trained_metric(self) -> Metric | None:
        name = first_metric_name(self.outline)
        return metric_of(name, self.outline) if name else None

    def reference_metric(self, X: Any) -> Metric | None:
        name = first_metric_name(self.outline)
        return evaluated_by_lightgbm(name, self.outline) if name else None

    def own_output(self, data: Any) -> tuple[Array, Array] | None:
        def outputs() -> tuple[Array, Array]:
            # One round, since a forest's raw score is the sum of its trees and not their mean.
            text = self.text.with_trees(self.text.trees[: self.recipe.outputs])
            first, rows = lgb.Booster(model_str=str(text)), self.blank_rows().features
            return self._call(first, rows, raw_score=True), self._call(first, rows)

        return in_another_thread(outputs)  # in LightGBM 4.0, predicting resets a thread's verbosity

    def class_weighted(self, loss: Loss, counts: Callable[[], Array]) -> Loss:
        loss = super().class_weighted(loss, counts)
        return balanced(loss, self.recipe.objective.name, self.outline, counts)

    def prefix(self, rounds: int) -> Prefix:
        # Raw scores of a random forest are the sum of its trees, and its margins their mean.
        gain = 1 / rounds if "average_output" in self.outline.header else 1.0
        return super().prefix(rounds)._replace(gain=gain)

    def carried(self, X: Any) -> Rows:
        return carried_by(X)

    def table(self, X: Any) -> Table | None:
        X = dataset_features(X, self.recipe.schema.count)
        return None if X is None else as_table(X)

    def recoded(self, schema: Schema, rows: Table) -> LightGBMTrees:
        changed = self.having(schema=schema)
        if self.text.categories:
            vars(changed).pop("native", None)
            changed.text = changed.outline = self.text.with_categories(stored_categories(schema))
        return changed

    def targets(self, rows: Rows) -> Targets:
        targets = super().targets(rows)
        # Labels such as 1 and 2 are more likely a mistake than one class, so they are refused.
        meant = targets.y.max() <= 1 or targets.group is not None
        return as_trained(targets, self.recipe.objective) if meant else targets

    def _convert(self, X: Any, offset: Any) -> tuple[Any, Array | None]:
        carried = None
        if isinstance(X, lgb.Dataset):
            carried, X = self.carried(X).offset, dataset_features(X, self.recipe.schema.count)
            if X is None:
                raise ValueError(
                    "This Dataset has freed its features. Pass the array or frame itself, or "
                    "build the Dataset with free_raw_data=False."
                )
        matrix = to_matrix(self.recipe.schema, X)
        return matrix, self.offset_for(matrix.shape[0], offset, carried)

    def prepare(self, X: Any, offset: Any) -> Converted:
        matrix, offsets = self._convert(X, offset)
        features = matrix if is_sparse(matrix) else np.ascontiguousarray(matrix)
        return Converted(features, 0.0 if offsets is None else offsets, cells=features.size)

    def _call(self, booster: lgb.Booster, matrix: Any, **options: Any) -> Array:
        if not matrix.shape[0]:
            return np.empty((0, self.recipe.outputs) if self.recipe.outputs > 1 else 0)
        if self.threads is not None:
            options["num_threads"] = self.threads
        return booster.predict(matrix, **options)

    @contextmanager
    def _exclusive(self) -> Iterator[lgb.Booster]:
        """The booster, or a copy while another thread has it: it keeps its range as state."""
        lock, spares = _USES.setdefault(booster := self.native, (Lock(), []))
        if lock.acquire(blocking=False):
            try:
                yield booster
            finally:
                lock.release()
            return
        try:
            spare = spares.pop()
        except IndexError:
            spare = self.export()
        yield spare
        spares.append(spare)

    def _call_range(self, data: Converted, start: int, stop: int, **options: Any) -> Array:
        with self._exclusive() as booster:
            options |= {"start_iteration": start, "num_iteration": stop - start}
            return self._call(booster, data.features, **options)

    def cumulative(self, data: Converted, rounds: Sequence[int]) -> Iterator[Array]:
        total: Any = data.offset
        for start, stop in pairwise([0, *rounds]):
            if stop > start:
                total = total + self._call_range(data, start, stop, raw_score=True)
            yield total

    @cached_property
    def _blocks(self) -> Blocks | None:
        return Blocks.of(self.text, self.recipe.schema.count)

    def predict(self, X: Any, offset: Any, raw: bool) -> Array:
        matrix, offsets = self._convert(X, offset)
        if matrix.shape[0] >= MIN_ROWS and self._blocks:
            margins = flat_column(self._blocks.margins(matrix, partial(self._call, raw_score=True)))
        elif offsets is None and (raw or "objective" in self.outline.header):
            return self._call(self.native, matrix, raw_score=raw)
        else:
            margins = self._call(self.native, matrix, raw_score=True)
        if offsets is not None:
            margins += offsets
        return margins if raw else self.recipe.objective.link(margins)

    def own_predict(self, X: Any) -> Callable[[], Any]:
        return partial(self._call, self.native, self.prepare(X, 0).features)

    def scaled(self, factors: Array) -> LightGBMTrees:
        return LightGBMTrees(self.text.scaled(factors), self.recipe)

    def join(self, others: Sequence[LightGBMTrees], shares: Array) -> LightGBMTrees:
        texts = [model.text for model in (self, *others)]
        require_equal("pandas category orders", [text.categories for text in texts])
        pairs = zip(texts, shares.tolist(), strict=True)
        trees = (scale_tree(tree, share) for text, share in pairs for tree in text.trees)
        return LightGBMTrees(self.text.with_trees(trees), self.recipe)

    def lifted(self, constant: float, needs_offset: bool) -> LightGBMTrees:
        changed = self.having(needs_offset=needs_offset)
        if not constant:
            return changed
        trees, first = self.text.trees, self.recipe.outputs
        shifted = (*(shift_tree(tree, constant) for tree in trees[:first]), *trees[first:])
        return LightGBMTrees(self.text.with_trees(shifted), changed.recipe)

    def adopting(self, other: LightGBMTrees) -> LightGBMTrees:
        return LightGBMTrees(self.text.scaled(np.ones(0)).with_trees(other.text.trees), self.recipe)

    def importances(self, by_round: Array) -> Array:
        total = np.zeros(self.recipe.schema.count)
        for tree, weight in zip(self.text.trees, by_round.repeat(self.recipe.outputs), strict=True):
            gains = np.array(field(tree, "split_gain"), float)
            np.add.at(total, np.array(field(tree, "split_feature"), int), weight * gains)
        return total

    def shap_values(self, data: Converted) -> Array:
        if self.extrapolates:
            raise UnsupportedError("LightGBM has no SHAP values for linear trees (linear_tree).")
        return self._call(self.native, dense(data.features), pred_contrib=True)

    def leaves(self, rounds: int) -> Leaves[Trees]:
        text = self.text.scaled(np.ones(rounds))
        shapes = list(map(read_tree, text.trees))
        most_leaves = max(shape.root for shape in shapes)

        def look_up(data: Converted, start: int, stop: int) -> Array:
            # A few trees at a time stay in the processor's cache.
            size = max(_LOOKUP_TREES // self.recipe.outputs, data.features.shape[1] // 4, 1)
            outputs, count = self.recipe.outputs, data.features.shape[0]
            found = np.empty((count, (stop - start) * outputs), np.min_scalar_type(most_leaves))
            for rows in row_blocks(count, size * outputs):  # LightGBM takes 12 bytes for each
                part = Converted(data.features[rows])
                for first in range(start, stop, size):
                    last = min(first + size, stop)
                    columns = slice((first - start) * outputs, (last - start) * outputs)
                    numbers = self._call_range(part, first, last, pred_leaf=True)
                    found[rows, columns] = numbers.reshape(len(numbers), -1)
            return found

        def build(values: Array, sums: Array | None) -> Trees:
            trees: Any = text.trees if sums is None else map(write_sums, text.trees, shapes, sums)
            trees = map(write_tree, trees, shapes, values)
            return LightGBMTrees(text.with_trees(trees), self.recipe)

        def stored() -> list[Array]:
            return list(map(read_sums, text.trees))

        return Leaves(shapes, rounds, np.zeros(self.recipe.outputs), look_up, build, stored)
