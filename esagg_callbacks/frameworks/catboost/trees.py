"""A trained CatBoost model."""

from __future__ import annotations

import io
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ...core.checks import Array, flat_column
from ...core.loss import Link, Loss, Metric, Targets
from ...exceptions import UnsupportedError
from ...trees import Converted, Leaves, Prefix, Recipe, Rows, Table, Trees
from ...trees.recipe import NOTE
from ...trees.tables import as_table, is_pandas
from .capture import (
    contents_of,
    function_of,
    is_symmetric,
    leaf_size,
    recipe_of,
    refused_in,
    serialized,
)
from .features import feature_blocks, native_input, pool_arguments, pool_features, with_spellings_of
from .leaves import read_trees, read_weights, write_trees
from .library import catboost
from .scoring import evaluated_by_catboost, followed_metric, metric_of

_FULLER_TABLE = "LeaveMostDiversifiedTable"
_ABSENT_CLASS = -700.0  # CatBoost gives it minus infinity, with which nothing can be weighted


def _load(content: bytes, empty: catboost.CatBoost | None = None) -> Any:
    # Of the ways to copy a model, only this one leaves its leaves writable.
    return (catboost.CatBoost() if empty is None else empty).load_model(stream=io.BytesIO(content))


def edit_params(model: catboost.CatBoost, section: str, **changes: Any) -> None:
    """A model's parameters live in its metadata, where they also decide its link."""
    metadata = model.get_metadata()
    params = json.loads(metadata["params"])
    params[section] = params.get(section, {}) | changes
    metadata["params"] = json.dumps(params)


class CatBoostTrees(Trees):
    framework = "catboost"
    file_suffix = "cbm"
    stores_weights = True

    def __init__(self, content: bytes, recipe: Recipe | None = None) -> None:
        self._content, self.native = content, _load(content)
        self.n_rounds = self.native.tree_count_
        metadata = self.native.get_metadata()
        if is_sum := "params" not in metadata:  # a sum of models keeps only those of its parts
            first = min((key for key in metadata if key.endswith(":params")), default=None)
            if first is None:
                raise ValueError("This CatBoost model does not record its objective.")
            for key in ("params", "output_options"):
                metadata[key] = metadata[first.removesuffix("params") + key]
            edit_params(self.native, "boosting_options", model_shrink_rate=0)
            self._content = serialized(self.native)
        self._params = self.native.get_all_params()
        self.recipe = recipe or recipe_of(self.native, self._params, is_sum)
        # In training, a row's category statistics leave out its own label and the later ones.
        self.places_exactly = not self.recipe.schema.columns
        is_one_step = self._params.get("leaf_estimation_iterations") == 1
        self.plain_steps = self.places_exactly and is_one_step

    @classmethod
    def from_fitted(cls, fitted: Any, trained_rounds: int | None = None) -> CatBoostTrees:
        if not isinstance(fitted, catboost.CatBoost) or not fitted.is_fitted():
            raise ValueError("Expected a fitted CatBoost model: call fit first.")
        trees = cls(serialized(fitted)).having(function=function_of(fitted))
        keeps_best = bool(trees._params.get("use_best_model"))
        trees.cut_short = keeps_best and trees.n_rounds < trees._params["iterations"]
        if not keeps_best or not trees._params.get("model_shrink_rate"):
            return trees
        if trained_rounds is None:
            raise ValueError(
                "This model shrinks its trees as it trains (monotone_constraints, langevin, "
                "posterior_sampling or model_shrink_rate), and use_best_model leaves such a model "
                "with the wrong bias. Train with use_best_model=False, or with the callback."
            )
        # The cut restored the best round's leaves, but left the last round's bias.
        scale, bias = trees.native.get_scale_and_bias()
        shrunk = trees._shrinkage(trees.n_rounds, trained_rounds)
        trees.native.set_scale_and_bias(scale, (np.atleast_1d(bias) / shrunk).tolist())
        return cls(serialized(trees.native), trees.recipe)

    @classmethod
    def from_bytes(cls, content: bytes, recipe: Recipe | None = None) -> CatBoostTrees:
        return cls(content, recipe)

    def to_bytes(self) -> bytes:
        return self._content

    def export(self, note: str = "") -> catboost.CatBoost:
        empty = None
        if self.recipe.classes is not None:
            empty = catboost.CatBoostClassifier()
        elif self.recipe.objective.task != "ranking":
            # The regressor's `predict` applies the link only if its constructor knew the objective.
            empty = catboost.CatBoostRegressor(loss_function=self._params.get("loss_function"))
        model = _load(self._content, empty)
        model.get_metadata()[NOTE] = note
        return model

    @property
    def _can_be_cut(self) -> bool:
        """`shrink` refuses asymmetric trees, and breaks text and embedding features."""
        schema = self.recipe.schema
        derived = schema.places("text") or schema.places("embedding")
        return is_symmetric(self.native) and not derived

    def n_trees(self, rounds: int) -> int:
        return rounds if self._can_be_cut else self.n_rounds

    @classmethod
    def logs_loss(cls, loss: Loss | None) -> bool:
        return loss is not None  # with its class weights

    def trained_metric(self) -> Metric | None:
        return metric_of(self._params)

    def reference_metric(self, X: Any) -> Metric | None:
        if followed_metric(self._params).startswith("Python"):
            return None
        metric = evaluated_by_catboost(self._params)
        if not isinstance(X, catboost.Pool) or not X.has_label() or self.recipe.outputs > 1:
            return metric
        if X.get_group_id_hash() is None and not X.num_pairs():
            return metric
        # Only a Pool knows its pairs and group weights, and it shows them to CatBoost alone.
        silent = self.scaled(np.zeros(1)).native
        name = metric.name
        if name.startswith("QueryAUC") and "use_weights" not in name and np.ptp(X.get_weight()):
            # Training uses the rows' weights for it, and `eval_metrics` only when told to.
            name += f"{';' if ':' in name else ':'}use_weights=true"

        def evaluate(margins: Array, t: Targets, link: Link) -> float:
            """A model of zero leaves predicts the baseline, so CatBoost can score any blend."""
            copy = X.slice(np.arange(len(t)))
            copy.set_baseline(margins[:, None])
            # Unlike `eval_metrics`, this leaves nothing in the working or the temporary folder.
            with tempfile.TemporaryDirectory() as folder:
                calcer = silent.create_metric_calcer([name], 0, 1, thread_count=1, tmp_dir=folder)
                calcer.add(copy)
                return float(calcer.eval_metrics().get_result(calcer.metric_descriptions()[0])[0])

        return replace(metric, function=evaluate, any_rows=False, source=None)

    def own_output(self, data: Converted) -> tuple[Array, Array] | None:
        if self.recipe.objective.name == "custom" or data.features is None:
            return None
        model, margins = self.export(), self._call(data.features, 0, 1)
        options = {"ntree_end": 1, "thread_count": self.threads or -1}
        if self.recipe.classes is None:
            return margins, model.predict(data.features, **options)
        p = model.predict_proba(data.features, **options)
        return margins, p[:, 1] if margins.ndim == 1 else p

    def _shrinkage(self, start: int, stop: int) -> float:
        """What training from round `start` to round `stop` multiplied the earlier model by."""
        if not (rate := self._params.get("model_shrink_rate", 0)):
            return 1.0
        if self._params["model_shrink_mode"] == "Decreasing":
            return float(np.prod(1 - rate / np.arange(start, stop)))
        return float((1 - rate * self._params["learning_rate"]) ** (stop - start))

    def prefix(self, rounds: int) -> Prefix:
        return super().prefix(rounds)._replace(gain=1 / self._shrinkage(rounds, self.n_rounds))

    def carried(self, X: Any) -> Rows:
        return contents_of(X) if isinstance(X, catboost.Pool) else Rows(X)

    def table(self, X: Any) -> Table | None:
        return None if isinstance(X, catboost.Pool) else as_table(X)

    def readable(self, X: Any) -> Table | None:
        if not isinstance(X, catboost.Pool):
            return as_table(X)
        return None if self.recipe.schema.columns or X.is_quantized() else pool_features(X)

    def feature_blocks(self, X: Any) -> Iterator[Any] | None:
        return feature_blocks(self.recipe.schema, X)

    def targets(self, rows: Rows) -> Targets:
        targets = super().targets(rows)
        if "target_border" in self._params:
            return replace(targets, y=(targets.y > self._params["target_border"]).astype(float))
        if self.recipe.objective.name == "SurvivalAft":  # which writes -1 for an open end
            return replace(targets, y=np.where(targets.y == -1, [0, np.inf], targets.y))
        return targets

    def blank_rows(self) -> Converted:
        schema = self.recipe.schema
        if schema.places("embedding"):  # whose length the model does not tell
            return Converted(None)
        row = ["nan" if place in schema.columns else np.nan for place in range(schema.count)]
        return Converted(catboost.Pool([row], **pool_arguments(schema)))

    def adapted_to(self, X: Any) -> CatBoostTrees:
        if isinstance(X, catboost.Pool):
            return self.having(refused=refused) if (refused := refused_in(X)) else self
        return self.having(schema=with_spellings_of(self.recipe.schema, X))

    def native_input(self, X: Any) -> Any:
        rows = native_input(self.recipe.schema, X)
        # CatBoost matches a frame's columns by name, so give it the names that it knows.
        return rows.set_axis(self.native.feature_names_, axis=1) if is_pandas(rows) else rows

    def prepare(self, X: Any, offset: Any) -> Converted:
        baseline = None
        if isinstance(X, catboost.Pool):
            self.recipe.schema.check_count(X.num_col())
            if np.size(held := X.get_baseline()):
                baseline = flat_column(held).astype(float)
        elif (X := self.native_input(X)).shape[0]:  # a Pool refuses to have no rows
            options = pool_arguments(self.recipe.schema)
            X = catboost.Pool(X, thread_count=self.threads or -1, **options)
        rows = X.shape[0]
        offsets = self.offset_for(rows, offset, baseline)
        carried = 0.0 if baseline is None else baseline
        return Converted(X if rows else None, 0.0 if offsets is None else offsets, carried)

    def _call(self, pool: catboost.Pool | None, start: int = 0, stop: int = 0) -> Array:
        if pool is None:
            return np.empty((0, self.recipe.outputs) if self.recipe.outputs > 1 else 0)
        threads = self.threads or -1
        return np.asarray(self.native.predict(pool, "RawFormulaVal", start, stop, threads))

    def cumulative(self, data: Converted, rounds: Sequence[int]) -> Iterator[Array]:
        # Segments, because staged_predict crashes the process on a Pool with a baseline.
        total: Any = data.offset
        for start, stop in pairwise([0, *map(int, rounds)]):
            total = total + (self._call(data.features, start, stop) - data.carried)
            yield np.where(total == -np.inf, _ABSENT_CLASS, total) if total.ndim > 1 else total

    def predict(self, X: Any, offset: Any, raw: bool) -> Array:
        data = self.prepare(X, offset)
        margins = self._call(data.features) + (0 if offset is None else data.offset)
        return margins if raw else self.recipe.objective.link(margins)

    def own_predict(self, X: Any) -> Callable[[], Any]:
        return partial(self._call, self.prepare(X, 0).features)

    def exports_its_link(self) -> bool:
        return self.recipe.classes is not None or super().exports_its_link()

    def _cut(self, rounds: int) -> catboost.CatBoost:
        """A copy to write leaves into. Unused trees stay where they cannot be cut off."""
        model = _load(self._content)
        if self._can_be_cut:
            model.shrink(rounds)
        if self._params.get("model_shrink_rate"):
            edit_params(model, "boosting_options", model_shrink_rate=0)
        if "training" in model.get_metadata():  # the history, with its best_iteration
            del model.get_metadata()["training"]
        return model

    def scaled(self, factors: Array) -> CatBoostTrees:
        model = self._cut(len(factors))
        padded = np.pad(factors, (0, model.tree_count_ - len(factors)))
        sizes = model.get_tree_leaf_counts().astype(int) * leaf_size(self.native)
        model.set_leaf_values(model.get_leaf_values() * np.repeat(padded, sizes))
        scale, bias = model.get_scale_and_bias()
        model.set_scale_and_bias(scale, (np.atleast_1d(bias) * factors[0]).tolist())
        return CatBoostTrees(serialized(model), self.recipe)

    def lifted(self, constant: float, needs_offset: bool) -> CatBoostTrees:
        model = _load(self._content)
        scale, bias = model.get_scale_and_bias()
        model.set_scale_and_bias(scale, (np.full(leaf_size(model), constant) + bias).tolist())
        return CatBoostTrees(serialized(model), replace(self.recipe, needs_offset=needs_offset))

    def importances(self, by_round: Array) -> Array:
        """CatBoost keeps no gains. This measure is read off the leaves, which have the weights."""
        options = {"type": "PredictionValuesChange", "thread_count": self.threads or -1}
        return np.nan_to_num(self.native.get_feature_importance(**options))

    def shap_values(self, data: Converted) -> Array:
        if data.features is None:
            return np.empty(0)
        options = {"type": "ShapValues", "thread_count": self.threads or -1}
        values = np.asarray(self.native.get_feature_importance(data.features, **options))
        if values[0].size < self.recipe.outputs * values.shape[-1]:
            name = self.recipe.objective.name
            raise UnsupportedError(f"CatBoost does not explain every output of this {name} model.")
        return values

    def leaves(self, rounds: int) -> Leaves[Trees]:
        if leaf_size(self.native) != self.recipe.outputs:
            raise UnsupportedError(
                "This model has no leaves for a class that its training rows lacked. Train it "
                "without classes_count."
            )

        def look_up(data: Converted, start: int, stop: int) -> Array:
            threads = self.threads or -1
            return np.asarray(self.native.calc_leaf_indexes(data.features, start, stop, threads))

        def build(values: Array, sums: Array | None) -> Trees:
            # CatBoost's export to ONNX misplaces a classifier's bias.
            write_trees(model := self._cut(len(values)), values, self.recipe.classes is None)
            content = bytearray(serialized(model))
            if sums is not None:
                counts = model.get_tree_leaf_counts().astype(int)
                read_weights(content)[:] = sums[np.arange(sums.shape[1]) < counts[:, None], 0]
            return CatBoostTrees(bytes(content), self.recipe)

        shapes = read_trees(self.native, rounds, self.recipe.outputs)

        def stored() -> list[Array]:
            ends = self.native.get_tree_leaf_counts().astype(int).cumsum()
            return np.split(read_weights(self._content)[:, None], ends[:rounds])[:-1]

        return Leaves(shapes, rounds, np.zeros(self.recipe.outputs), look_up, build, stored)

    def training_input(self, X: Any, data: Converted) -> Any:
        if not isinstance(X, catboost.Pool):
            return self.native_input(X)
        if self.recipe.schema.columns or X.is_quantized():
            raise UnsupportedError(
                "CatBoost cannot join Pools that are quantized or hold categories, text or "
                "embeddings. Pass train and valid as (X, y) or Rows, or new_trees=False."
            )
        return self.recipe.schema.matrix(pool_features(X))

    def averaged_with(self, retrained: CatBoostTrees) -> CatBoostTrees:
        """A file holds one table of statistics for a feature, so both read the fuller one."""
        return self._summed([retrained, self], np.full(2, 0.5), _FULLER_TABLE)

    def in_class_order(self, order: Array) -> CatBoostTrees:
        def reordered(values: Any) -> Array:
            if self.recipe.outputs == 1:
                return -np.ravel(values)
            return np.reshape(values, (-1, len(order)))[:, order].ravel()

        model = _load(self._content)
        model.set_leaf_values(reordered(model.get_leaf_values()))
        scale, bias = model.get_scale_and_bias()
        model.set_scale_and_bias(scale, reordered(bias).tolist())
        metadata = model.get_metadata()
        options = json.loads(metadata["params"])["data_processing_options"]
        lists = {key: options[key] for key in ("class_names", "class_weights") if options.get(key)}
        lists = {key: [values[k] for k in order] for key, values in lists.items()}
        edit_params(model, "data_processing_options", **lists)
        names = {"class_names": lists["class_names"]}
        metadata["class_params"] = json.dumps(json.loads(metadata["class_params"]) | names)
        recipe = self.recipe.with_parameters(class_names=np.argsort(order).tolist())
        loss = recipe.loss and recipe.loss.in_class_order(order)
        objective = replace(recipe.objective, loss=loss or recipe.objective.loss)
        return CatBoostTrees(serialized(model), replace(recipe, loss=loss, objective=objective))

    def adopting(self, other: CatBoostTrees) -> CatBoostTrees:
        return self._labelled_like_this(_load(other._content))

    def _labelled_like_this(self, model: catboost.CatBoost) -> CatBoostTrees:
        """Give `model` our objective and class names."""
        ours, theirs = self.native.get_metadata(), model.get_metadata()
        for key in list(theirs):
            del theirs[key]
        for key in ours:
            theirs[key] = ours[key]
        return CatBoostTrees(serialized(model), self.recipe)

    def join(self, others: Sequence[CatBoostTrees], shares: Array) -> CatBoostTrees:
        return self._summed([self, *others], shares, "KeepAllTables")

    def _summed(self, parts: list[CatBoostTrees], shares: Array, policy: str) -> CatBoostTrees:
        models = [_load(part._content) for part in parts]
        for model in models:  # columns may be unnamed in one and named by their numbers in another
            if list(model.feature_names_) == list(map(str, range(self.recipe.schema.count))):
                model.set_feature_names([""] * self.recipe.schema.count)
        # Asymmetric trees refuse to keep all tables even if there are none.
        policy = policy if self.recipe.schema.places("category") else _FULLER_TABLE
        try:
            return self._labelled_like_this(catboost.sum_models(models, shares.tolist(), policy))
        except catboost.CatBoostError as error:
            raise ValueError(
                "CatBoost cannot sum and save models that hold statistics of categorical features, "
                f"text features or different kinds of trees ({error})"
            ) from error
