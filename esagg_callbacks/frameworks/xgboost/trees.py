"""A trained XGBoost model."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...core.checks import Array
from ...core.loss import Metric
from ...exceptions import FeatureError, UnsupportedError
from ...trees import Converted, Leaves, Recipe, Rows, Schema, Table, Trees, blend_mark
from ...trees.hashing import row_blocks
from ...trees.protocol import require_equal
from ...trees.recipe import NOTE
from ...trees.tables import as_table, is_sparse
from . import binary, document, scoring
from .boosters import load_booster, predicted
from .capture import contents_of, recipe_of_fitted, told_by, tree_settings, with_rates
from .features import finite, native_input, stays_sparse, table_of
from .leaves import read_tree, signs_shown, step_order, write_sums, write_tree
from .library import xgb
from .scoring import Config


def own_output(booster: xgb.Booster, outputs: int) -> tuple[Array, Array] | None:
    """Rows without features, spread out by their base_margin."""
    if not scoring.applies_link(scoring.config_of(booster)["objective"]["name"]):
        return None
    spread = np.sin(np.arange(4 * outputs)).reshape(4, -1) * 2
    data = xgb.DMatrix(np.full((4, booster.num_features()), np.nan), base_margin=spread, nthread=1)
    return predicted(booster, data, 1, output_margin=True), predicted(booster, data, 1)


class XGBoostTrees(Trees):
    """Holds the model's bytes, and loads a booster of its own when one is needed."""

    framework = "xgboost"
    file_suffix = "ubj"
    _is_foreign = False  # the bytes come from a file, which another release may have written

    def __init__(self, content: bytes, n_rounds: int, recipe: Recipe, config: Config) -> None:
        self._content, self.n_rounds, self.recipe, self._config = content, n_rounds, recipe, config

    @classmethod
    def from_fitted(cls, fitted: Any, recipe: Recipe | None = None) -> XGBoostTrees:
        booster = fitted.get_booster() if isinstance(fitted, xgb.XGBModel) else fitted
        if not isinstance(booster, xgb.Booster):
            raise TypeError(
                f"Expected an XGBoost Booster or estimator, got {type(fitted).__name__}."
            )
        config = scoring.config_of(booster)
        content = document.content_of(booster)
        recipe = with_rates(recipe or recipe_of_fitted(fitted, booster, config), content)
        trees = cls(content, booster.num_boosted_rounds(), recipe, config)
        planned = getattr(fitted, "n_estimators", None) or np.inf
        ends_at_best = booster.attr("best_iteration") == str(trees.n_rounds - 1)
        trees.cut_short = ends_at_best and trees.n_rounds < planned
        trees.blended = blend_mark.read(booster.attr(document.BLEND_MARK), trees.n_rounds)
        if b"weight_drop" in content:  # a loaded model's configuration does not tell
            weights = document.dart_weights(content)
            trees.rescales_rounds = weights is not None and bool((weights != 1).any())
            trees.recipe = recipe.intact_until(1) if trees.rescales_rounds else recipe
        labels = booster.attr(document.LABELS)
        return trees.with_labels(np.array(json.loads(labels))) if labels else trees

    @classmethod
    def from_bytes(cls, content: bytes, recipe: Recipe | None = None) -> XGBoostTrees:
        # XGBoost's parsers can crash on what is not of their format.
        (json.loads if content.startswith(b'{"') else binary.loads)(content)
        config = scoring.config_of(booster := load_booster(content))
        recipe = recipe or recipe_of_fitted(booster, booster, config)
        trees = cls(content, booster.num_boosted_rounds(), recipe, config)
        trees.native, trees._is_foreign = booster, True
        return trees

    def to_bytes(self) -> bytes:
        return document.content_of(self.native) if self._is_foreign else self._content

    def _document(self) -> document.Document:
        return document.read(self.to_bytes())

    def export(self, note: str = "") -> xgb.Booster:
        booster = load_booster(self._content)
        booster.set_attr(**{NOTE: note or None})
        return booster

    @cached_property
    def native(self) -> xgb.Booster:
        booster = self.export()
        booster.set_param("nthread", self.threads or self._config["generic_param"]["nthread"])
        return booster

    def with_threads(self, threads: int | None) -> XGBoostTrees:
        changed = super().with_threads(threads)
        vars(changed).pop("native", None)
        return changed

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "native"}

    def n_trees(self, rounds: int) -> int:
        counts = tree_settings(self._config)["gbtree_model_param"]
        return rounds * int(counts["num_trees"]) // self.n_rounds

    def trained_metric(self) -> Metric | None:
        metrics = self._config["metrics"]
        return scoring.metric_of(metrics[-1]["name"], self._config) if metrics else None

    def reference_metric(self, X: Any) -> Metric | None:
        metrics, logs_loss = self._config["metrics"], scoring.logs_its_loss(self._config, None)
        if not metrics or (self.trained_metric() is None and not logs_loss):
            return None
        return scoring.evaluated_by_xgboost(metrics[-1]["name"], self._config)

    def own_output(self, data: Any) -> tuple[Array, Array] | None:
        return own_output(self.native, self.recipe.outputs)

    def carried(self, X: Any) -> Rows:
        return contents_of(X) if isinstance(X, xgb.DMatrix) else Rows(X)

    def table(self, X: Any) -> Table | None:
        return None if isinstance(X, xgb.DMatrix) else as_table(X)

    def readable(self, X: Any) -> Table | None:
        if not isinstance(X, xgb.DMatrix):
            return as_table(X)
        if self.recipe.schema.calendar:
            return None
        unset = 0 if self.recipe.needs_offset and contents_of(X).offset is None else None
        return table_of(self.recipe.schema, self.training_input(X, self.prepare(X, unset)))

    def own_predict(self, X: Any) -> Callable[[], Any]:
        matrix = self.recipe.schema.matrix(X)
        matrix = matrix if is_sparse(matrix) else np.ascontiguousarray(matrix, np.float32)
        return partial(self.native.inplace_predict, matrix, validate_features=False)

    def recoded(self, schema: Schema, rows: Table) -> XGBoostTrees:
        """A model of one round shows how XGBoost writes the categories down."""
        changed, model = self.having(schema=schema), self._document()
        if not document.forest(model).get("cats", {}).get("enc"):
            return changed
        data = xgb.DMatrix(native_input(schema, rows.take(slice(1))), [0], enable_categorical=True)
        blank = document.read(document.content_of(xgb.training.train({"nthread": 1}, data, 1)))
        document.forest(model)["cats"] = document.forest(blank)["cats"]
        return changed._from_document(model).with_threads(self.threads)

    def trained_on(self, tables: Sequence[Table]) -> XGBoostTrees:
        changed = self.having(sparse=stays_sparse(tables[0].native))
        is_filled = is_sparse(tables[0].native) and not changed.recipe.sparse
        if not is_filled or self.recipe.missing is not None:
            return changed
        matrices = (self.recipe.schema.matrix(table) for table in tables)
        if any(np.isnan(each.data if is_sparse(each) else each).any() for each in matrices):
            return changed
        # So that the native model, too, reads sparse rows as these were read.
        document.send_missing_with_zeros(document.forest(model := self._document()))
        return changed._from_document(model).with_threads(self.threads)

    def feature_blocks(self, X: Any) -> Iterator[Any] | None:
        if not isinstance(X, xgb.DMatrix):
            return super().feature_blocks(X)
        try:  # one that is binned, or in external memory, cannot be sliced
            X.slice([0], allow_groups=True)
        except (xgb.core.XGBoostError, TypeError):
            return None
        X = self._in_order(X)
        blocks = row_blocks(X.num_row(), X.num_nonmissing() // X.num_row() + 1)
        return (X.slice(np.r_[rows], allow_groups=True).get_data() for rows in blocks)

    def adapted_to(self, X: Any) -> XGBoostTrees:
        return self.having(told_by(self.recipe, [X])) if isinstance(X, xgb.DMatrix) else self

    def training_input(self, X: Any, data: Converted) -> Any:
        """What `get_data` leaves out is missing, whatever stood for that in the user's rows."""
        matrix = data.features.get_data()
        if self.recipe.schema.columns and isinstance(X, xgb.DMatrix):
            coded = xgb.DMatrix(matrix, base_margin=contents_of(X).offset)
            a, b = (next(self.cumulative(Converted(each), [self.n_rounds])) for each in (coded, X))
            if not np.array_equal(a, b):
                raise FeatureError(
                    "A DMatrix numbers its categories in another order than the model. Pass train "
                    "and valid as (X, y)."
                )
        return matrix

    def native_input(self, X: Any) -> Any:
        if is_sparse((table := as_table(X)).native) and self._fills_zeros(table):
            table = Table(table.native.toarray(), table.names)
        return native_input(self.recipe.schema, table, missing=self.missing)

    @property
    def missing(self) -> float:
        if self.recipe.missing is None:
            return 0.0 if self.recipe.sparse else np.nan
        return self.recipe.missing

    def _fills_zeros(self, X: Any) -> bool:
        """Whether what these sparse rows leave out is a number, as it is in any frame."""
        is_number = self.recipe.sparse is False or as_table(X).names is not None
        return is_number and self.missing != 0

    def _in_order(self, X: xgb.DMatrix) -> xgb.DMatrix:
        """With the model's columns in the model's order."""
        schema, names = self.recipe.schema, self.native.feature_names
        if not names or not X.feature_names or X.feature_names == names:
            schema.check_count(X.num_col())
            return X
        if "c" in (X.feature_types or ()) or isinstance(X, xgb.QuantileDMatrix):
            raise FeatureError(
                f"The DMatrix has the features {X.feature_names}, but the model expects "
                f"{names}. Pass the frame itself to have them matched by name."
            )
        features = schema.match(Table(X.get_data(), X.feature_names)).native
        return xgb.DMatrix(features, base_margin=contents_of(X).offset, nthread=self.threads)

    def prepare(self, X: Any, offset: Any) -> Converted:
        if not isinstance(X, xgb.DMatrix):
            if is_sparse(matrix := self.recipe.schema.matrix(X)) and self._fills_zeros(X):
                matrix = finite(matrix).astype(np.float32).toarray()
            X = finite(matrix, self.missing)
            offset = self.offset_for(X.shape[0], offset)
            data = xgb.DMatrix(X, base_margin=offset, missing=self.missing, nthread=self.threads)
            return Converted(data, cells=data.num_nonmissing())
        carried = (X := self._in_order(X)).get_base_margin()
        carried = carried.reshape(X.num_row(), -1) if carried.size else None
        base_margin = self.offset_for(X.num_row(), offset, carried)
        if offset is not None and isinstance(X, xgb.QuantileDMatrix):  # which cannot be copied
            return Converted(X, base_margin - self._intercept)
        if offset is not None:
            X = X.slice(np.arange(X.num_row()), allow_groups=True)  # the user's stays as it is
            X.set_base_margin(base_margin)
        return Converted(X, cells=X.num_nonmissing())

    def _shaped(self, values: Array) -> Array:
        return values.reshape((-1, self.recipe.outputs) if self.recipe.outputs > 1 else -1)

    def cumulative(self, data: Converted, rounds: Sequence[int]) -> Iterator[Array]:
        # XGBoost caches the last prefix of a DMatrix, and walks only the trees after it.
        for stop in rounds:
            margins = predicted(self.native, data.features, int(stop), output_margin=True)
            margins = self._shaped(margins)
            yield margins + data.offset if np.ndim(data.offset) else margins

    def predict(self, X: Any, offset: Any, raw: bool) -> Array:
        objective = self.recipe.objective
        # Older releases do not sort quantiles.
        is_theirs = objective.name != "custom" and objective.link.name != "sorted"
        linked = not raw and is_theirs and scoring.applies_link(self._config["objective"]["name"])
        if isinstance(X, xgb.DMatrix):
            values, linked = next(self.cumulative(self.prepare(X, offset), [0])), False
        elif not (rows := (matrix := self.recipe.schema.matrix(X)).shape[0]):
            values = np.empty(0, np.float32)
        elif is_sparse(matrix) and self._fills_zeros(X):
            offsets, blocks = self.offset_for(rows, offset), row_blocks(*matrix.shape)
            parts = ((matrix[k].toarray(), None if offsets is None else offsets[k]) for k in blocks)
            return np.concatenate([self.predict(*part, raw) for part in parts])
        else:
            values = self.native.inplace_predict(
                matrix,
                predict_type="value" if linked else "margin",
                base_margin=self.offset_for(rows, offset),
                missing=self.missing,
                validate_features=False,
            )
        values = self._shaped(values)
        return values if raw or linked else objective.link(values)

    def _from_document(self, model: document.Document) -> XGBoostTrees:
        forest = document.forest(model)
        settings = tree_settings(self._config)
        settings["gbtree_model_param"] = forest["gbtree_model_param"]
        rounds = len(forest["iteration_indptr"]) - 1
        config = self._config | {"gradient_booster": settings}
        return XGBoostTrees(binary.dumps(model), rounds, self.recipe, config)

    def scaled(self, factors: Array) -> XGBoostTrees:
        model = self._document()
        document.scale(document.forest(model), factors)
        return self._from_document(model)

    def in_units(self, factor: float) -> XGBoostTrees:
        model = self._document()
        document.scale(document.forest(model), np.full(self.n_rounds, factor))
        document.scale_intercept(model, factor)
        return self._from_document(model)

    @cached_property
    def _intercept(self) -> Array:
        """On the scale of the margins. An offset takes its place."""
        return self.scaled(np.zeros(1))._blank_margins

    @property
    def _blank_margins(self) -> Array:
        row = np.full((1, self.recipe.schema.count), np.nan)
        margins = self.native.inplace_predict(row, predict_type="margin", validate_features=False)
        return np.ravel(margins)

    def join(self, others: Sequence[XGBoostTrees], shares: Array) -> XGBoostTrees:
        members = (self, *others)
        models = [member._document() for member in members]
        first, *rest = forests = [document.forest(model) for model in models]
        require_equal("category encodings", [forest.get("cats") for forest in forests])
        require_equal("num_parallel_tree or multi_strategy", list(map(document.layout, forests)))
        require_equal("missing= values", [repr(member.recipe.missing) for member in members])
        told = [each.recipe.sparse for each in members if each.recipe.sparse is not None]
        require_equal("readings of zeros, from sparse and dense training rows,", told)
        for forest, member, share in zip(forests, members, shares, strict=True):
            document.scale(forest, np.full(member.n_rounds, share))
        intercepts = np.array([member._intercept for member in members], dtype=float)
        if not self.recipe.needs_offset:
            document.shift(first, shares @ intercepts - intercepts[0])
        for forest in rest:
            document.extend(first, forest)
        return self._from_document(models[0])

    def exports_its_link(self) -> bool:
        return self.recipe.objective.link == scoring.objective_of(self._config).link

    def applying_link(self) -> XGBoostTrees:
        """The same margins, in a model that turns them into predictions as we do."""
        link, own = self.recipe.objective.link.name, scoring.objective_of(self._config)
        is_applied = link == own.link.name and own.name != "binary:logitraw"
        if is_applied or link not in ("sigmoid", "softmax", "exp"):
            return self
        model = self._document()
        document.set_link(model, link, self.recipe.outputs)
        if not self.recipe.needs_offset:
            moved = self._from_document(model)._intercept
            document.shift(document.forest(model), self._intercept - moved)
        return self._from_document(model)

    def lifted(self, constant: float, needs_offset: bool) -> XGBoostTrees:
        amounts = np.full(self.recipe.outputs, constant)
        if self.recipe.needs_offset and not needs_offset:  # the intercept then comes into use
            amounts -= self._intercept
        changed = self.having(needs_offset=needs_offset)
        if not amounts.any():
            return changed
        model = self._document()
        document.shift(document.forest(model), amounts)
        return changed._from_document(model)

    def importances(self, by_round: Array) -> Array:
        forest, total = document.forest(self._document()), np.zeros(self.recipe.schema.count)
        weights = by_round.repeat(np.diff(forest["iteration_indptr"]))
        for tree, weight in zip(forest["trees"], weights, strict=True):
            splits = tree["left_children"] >= 0
            # Older releases store no gains for a multi-output tree, so its splits count alike.
            gains = tree["loss_changes"][splits] if "loss_changes" in tree else 1
            np.add.at(total, tree["split_indices"][splits], weight * gains)
        return total

    def shap_values(self, data: Converted) -> Array:
        if not (rows := data.features.num_row()):
            return np.empty(0)
        values = predicted(self.native, data.features, pred_contribs=True)
        values = values.reshape(rows, self.recipe.outputs, -1).astype(float)
        if (offset := data.features.get_base_margin()).size:  # XGBoost counts it as expected
            values[..., -1] -= offset.reshape(rows, -1)
        return values

    def leaves(self, rounds: int) -> Leaves[Trees]:
        model = self._document()
        forest = document.forest(model)
        trees = forest["trees"][: forest["iteration_indptr"][rounds]]
        per_round = len(trees) // rounds

        def made_of(trees: list[binary.Tree]) -> XGBoostTrees:
            return self._from_document(document.with_trees(model, trees))

        def look_up(data: Converted, start: int, stop: int) -> Array:
            part = self
            if start:  # XGBoost looks up only from the first round on
                part = made_of(trees[start * per_round : stop * per_round])
                part.threads = self.threads
            try:
                return predicted(part.native, data.features, stop - start, pred_leaf=True)
            except xgb.core.XGBoostError as error:
                if not isinstance(data.features, xgb.QuantileDMatrix):
                    raise
                raise UnsupportedError(
                    "This release of XGBoost gives no leaves for a QuantileDMatrix. Pass a "
                    "DMatrix, or the rows themselves."
                ) from error

        def build(values: Array, sums: Array | None) -> Trees:
            written = list(map(write_tree, trees, values))
            return made_of(written if sums is None else list(map(write_sums, written, sums)))

        intercept = np.zeros(self.recipe.outputs)
        if not self.recipe.needs_offset:
            zeros = (np.zeros((len(tree["parents"]), tree.leaf_size)) for tree in trees[:per_round])
            intercept += made_of(list(map(write_tree, trees, zeros)))._blank_margins

        def stored() -> list[Array]:
            name = "sum_hessian"  # which older releases leave out of trees with vector leaves
            return [t[name][:, None] if name in t else np.zeros((1, 1)) for t in trees]

        shapes = list(map(read_tree, trees))
        return Leaves(shapes, rounds, intercept, look_up, build, stored, step_order(forest, rounds))

    def monotone(self) -> Sequence[int]:
        if "monotone" not in self.recipe.unknown:
            return self.recipe.monotone
        return signs_shown(document.forest(self._document()), self.recipe.schema.count)

    def adopting(self, other: XGBoostTrees) -> XGBoostTrees:
        model, theirs = self._document(), other._document()
        forest = document.forest(theirs)
        if "cats" in document.forest(model):  # the other may have been given their codes
            forest["cats"] = document.forest(model)["cats"]
        ours, its = (0 if t.recipe.needs_offset else t._intercept for t in (self, other))
        document.shift(forest, np.zeros(self.recipe.outputs) + its - ours)
        model["learner"]["gradient_booster"] = theirs["learner"]["gradient_booster"]
        return self._from_document(model)
