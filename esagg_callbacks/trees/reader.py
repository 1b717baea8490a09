"""How a model reads rows, whatever its framework."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..core.checks import Array, checked_offset, flat_column
from ..core.loss import Targets
from ..core.loss.targets import make_targets
from .fingerprint import Marks
from .hashing import table_blocks
from .recipe import Recipe
from .rows import Rows
from .schema import Schema
from .tables import Table, as_table

R = TypeVar("R", bound="Reader")


class Converted(NamedTuple):
    """Rows as a framework takes them."""

    features: Any
    offset: Array | float = 0.0
    carried: Array | float = 0.0  # an offset that the framework adds to every prediction
    cells: int = 0  # the values that each call reads, if the framework reads them all


class Reader:
    """The defaults suit a framework that takes plain matrices."""

    recipe: Recipe

    def having(self: R, recipe: Recipe | None = None, **facts: Any) -> R:
        """A copy with another recipe, or with other facts in its own."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), recipe=(recipe or self.recipe).knowing(**facts))
        return changed

    def carried(self, X: Any) -> Rows:
        """With what a Dataset, DMatrix or Pool holds besides features."""
        return Rows(X)

    def adapted_to(self: R, X: Any) -> R:
        """This model, with whatever the rows say about how to read features."""
        return self

    def table(self, X: Any) -> Table | None:
        """The features, unless a framework's container hides them."""
        return as_table(X)

    def readable(self, X: Any) -> Table | None:
        """As `table`, but also from a container that gives them back only at some cost."""
        return self.table(X)

    def with_categories_of(self: R, X: Any) -> R:
        """This model, able to tell apart the categories that only these rows have."""
        if not self.recipe.schema.places("category") or (table := self.table(X)) is None:
            return self
        schema = self.recipe.schema.with_categories_of(table)
        return self if schema == self.recipe.schema else self.recoded(schema, table)

    def recoded(self: R, schema: Schema, rows: Table) -> R:
        """With further categories, which its native model must list too."""
        return self.having(schema=schema)

    def trained_on(self: R, tables: Sequence[Table]) -> R:
        """With what an estimator's own rows say about how to read others."""
        return self

    def native_input(self, X: Any) -> Any:
        """The rows in a form that the model from `export` reads as this one reads `X`."""
        return self.recipe.schema.matrix(X)

    def prepare(self, X: Any, offset: Any) -> Converted:
        """Convert rows once, for `cumulative`."""
        matrix = self.recipe.schema.matrix(X)
        offsets = self.offset_for(matrix.shape[0], offset)
        return Converted(matrix, 0.0 if offsets is None else offsets)

    def training_input(self, X: Any, data: Converted) -> Any:
        """Features that can be stacked and trained on, from those given or those prepared."""
        return data.features

    def feature_blocks(self, X: Any) -> Iterator[Any] | None:
        """The features as numbers, some rows at a time. None if their container hides them."""
        table = self.table(X)
        return None if table is None else table_blocks(self.recipe.schema, table)

    def feature_marks(self, X: Any) -> Marks | None:
        blocks = self.feature_blocks(X)
        return None if blocks is None else Marks.of_features(blocks, self.recipe.missing)

    def blank_rows(self) -> Converted:
        """Rows for asking a model about itself."""
        rows = np.zeros((2, self.recipe.schema.count))
        rows[1] = np.nan
        return self.having(schema=Schema(rows.shape[1]), needs_offset=False).prepare(rows, None)

    def offset_for(self, rows: int, offset: Any, carried: Any = None) -> Array | None:
        """The offset in the shape of the margins, from the argument or else from the data."""
        if offset is not None and carried is not None:
            raise ValueError("The data already carries an offset, so leave out offset=.")
        offset = carried if offset is None else offset
        if offset is None:
            if self.recipe.needs_offset:
                raise ValueError(
                    "This model was trained with an offset (init_score, base_margin or baseline). "
                    "Pass offset=, or test_offset= for X_test; 0 is allowed."
                )
            return None
        values = flat_column(offset)
        if self.recipe.objective.link.name == "sorted" and values.ndim == 1:
            offset = values[:, None].repeat(self.recipe.outputs, axis=1)  # all quantiles share it
        return checked_offset(offset, rows, self.recipe.outputs)

    def targets(self, rows: Rows) -> Targets:
        objective, labels = self.recipe.objective, self.recipe.labels
        kind = {"censored": objective.task == "survival", "gaps": objective.allows_gaps}
        return make_targets(rows.y, rows.sample_weight, rows.group, classes=labels, **kind)


@dataclass(eq=False)
class Reading(Generic[R]):
    """Rows as one model reads them. Each part is made once, when it is first needed."""

    trees: R
    given: Rows

    @cached_property
    def rows(self) -> Rows:
        """What was given, completed by what its features carry."""
        return replace(self.given, X=self.trees.carried(self.given.X))

    @cached_property
    def targets(self) -> Targets:
        if self.rows.y is None:
            raise ValueError("The validation rows have no labels: pass y_valid.")
        return self.trees.targets(self.rows)

    @cached_property
    def data(self) -> Converted:
        return self.trees.prepare(self.given.X, self.given.offset)

    @cached_property
    def offset(self) -> Array | None:
        """In the shape of the margins."""
        if not self.trees.recipe.needs_offset:
            return None
        return self.trees.offset_for(len(self.targets), self.rows.offset)

    @cached_property
    def readable(self) -> Table | None:
        return self.trees.readable(self.given.X)

    @cached_property
    def feature_marks(self) -> Marks | None:
        return self.trees.feature_marks(self.given.X)

    def read_by(self, trees: R) -> Reading[R]:
        """For other trees that read rows in the same way."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), trees=trees)
        return other

    def for_training(self) -> Rows:
        X, t = self.trees.training_input(self.given.X, self.data), self.targets
        return Rows(X, t.relevance, t.weight_or_ones, self.offset, t.group)

    def __getstate__(self) -> dict[str, Any]:
        """A framework's own form of the rows cannot be pickled."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
