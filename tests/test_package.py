import ast
import subprocess
import sys
from pathlib import Path

import pytest

import esagg_callbacks as esagg

PACKAGE = Path(esagg.__file__).parent
HEAVY = {"lightgbm", "xgboost", "catboost", "sklearn", "scipy", "matplotlib", "pandas", "dask"}


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_and_naming_the_callbacks_loads_nothing_heavy():
    result = run(
        "import sys; from esagg_callbacks import LightGBMCallback, Recording, aggregate; "
        "print(*sys.modules)"
    )
    loaded = set(result.stdout.split())
    assert "esagg_callbacks.callbacks.public" in loaded and not loaded & HEAVY


@pytest.mark.parametrize(
    ("missing", "code", "extra"),
    [
        ("lightgbm", "esagg.LightGBMCallback()", "lightgbm"),
        ("xgboost", "esagg.XGBoostCallback()", "xgboost"),
        ("catboost", "esagg.CatBoostCallback(None)", "catboost"),
        (
            "catboost",
            "esagg.AggregatedRegressor(preset='best').fit([[1], [2]], [1, 2])",
            "catboost",
        ),
        ("matplotlib", "esagg.Recording([[1, 2]], [1, 3]).report().plot()", "plot"),
        ("dask", "esagg.dask", "dask"),
    ],
)
def test_missing_library_names_its_extra(missing, code, extra):
    result = run(
        f"import sys; sys.modules['{missing}'] = None; import esagg_callbacks as esagg; {code}"
    )
    assert f"esagg-callbacks[{extra}]" in result.stderr.splitlines()[-1]


def test_every_public_name_resolves_and_no_module_shadows_one():
    assert all(getattr(esagg, name).__name__ == name for name in esagg.__all__)
    assert not {path.stem for path in PACKAGE.iterdir()} & set(esagg.__all__)


def imports(path):
    """The first name of each import, counted from the package for relative ones."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = path.relative_to(PACKAGE).parts[: -node.level] if node.level else ()
            yield [*base, *(node.module or node.names[0].name).split(".")][0]


def test_imports_point_one_way():
    ours = {path.stem for path in PACKAGE.iterdir()} - {"dask"}
    allowed = {"core": {"reporting"}, "reporting": {"core"}, "trees": {"core"}}
    allowed["frameworks"] = {"core", "trees", "migrations"}
    for path in PACKAGE.rglob("*.py"):
        layer, *inner = path.relative_to(PACKAGE).parts
        found = set(imports(path))
        if layer in allowed:
            assert found & ours <= allowed[layer] | {layer}, path
        assert "estimators" not in found or layer in ("estimators", "__init__.py"), path
        assert found & {"lightgbm", "xgboost", "catboost"} <= set(inner), path
