"""The framework itself, imported on first use so that its callback can be named without."""

from typing import TYPE_CHECKING

from ...core.checks import lazy_import

if TYPE_CHECKING:
    import lightgbm as lgb
else:
    lgb = lazy_import("lightgbm")

__all__ = ["lgb"]
