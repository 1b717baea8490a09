import ast
import re
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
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
    assert "esagg_callbacks.frameworks.lightgbm.hooks" in loaded and not loaded & HEAVY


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


# A layer imports only from itself and from those before it.
LAYERS = [
    *("exceptions", "core", "trees", "leaves", "reporting", "recording", "model", "operations"),
    *("callback", "frameworks", "estimators", "dask", "__init__"),
]
MODULES = {".".join(p.relative_to(PACKAGE).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}


@cache
def all_nodes(module):
    return list(ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))))


def nodes(module, kind):
    return [node for node in all_nodes(module) if isinstance(node, kind)]


def own_imports(module):
    """Wherever they stand: in a function, or for typing."""
    for node in nodes(module, ast.ImportFrom):
        if node.level:
            base = [*module.split(".")[: -node.level], *filter(None, [node.module])]
            for alias in node.names:
                inner = ".".join([*base, alias.name])
                package = ".".join([*base, "__init__"])
                yield next(each for each in (inner, ".".join(base), package) if each in MODULES)


def test_imports_point_down_and_form_no_circle():
    graph = {module: set(own_imports(module)) for module in MODULES}
    for module, imported in graph.items():
        place = LAYERS.index(module.partition(".")[0])
        assert all(LAYERS.index(each.partition(".")[0]) <= place for each in imported), module
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_a_framework_is_imported_only_in_its_own_folder():
    for module in MODULES.keys() - {"__init__"}:
        named = [alias.name for node in nodes(module, ast.Import) for alias in node.names]
        named += [node.module or "" for node in nodes(module, ast.ImportFrom)]
        found = {part for name in named for part in name.split(".")}
        assert found & {"lightgbm", "xgboost", "catboost"} <= set(module.split(".")), module


def test_no_module_sets_the_private_attributes_of_anothers_objects():
    for module in MODULES:
        own = {n.attr for n in nodes(module, ast.Attribute) if ast.unparse(n.value) == "self"}
        for node in nodes(module, ast.Attribute):
            if isinstance(node.ctx, ast.Store) and re.match("_[a-z]", node.attr):
                assert node.attr in own or (module, node.attr) in FITTED, module


def test_only_capture_reads_the_variables_of_a_frameworks_frames():
    readers = {
        module
        for module in MODULES
        if {"caller_locals", "training_locals"} & {node.id for node in nodes(module, ast.Name)}
    }
    captures = {f"frameworks.{name}.capture" for name in ("lightgbm", "xgboost", "catboost")}
    assert readers == captures | {"callback.inspection"}


# What only a framework's own `fit` would set; see docs/code-map.md.
FITTED = {
    (f"frameworks.{framework}.wrapper", name)
    for framework, names in {
        "lightgbm": "_n_features _n_features_in _fitted_with_feature_names _best_iteration _le "
        "_classes _n_classes",
        "catboost": "_n_features_in _prediction_values_change",
    }.items()
    for name in names.split()
}


def test_every_library_that_is_imported_is_declared():
    imported = set()
    for module in MODULES:
        imported |= {alias.name for node in nodes(module, ast.Import) for alias in node.names}
        imported |= {node.module for node in nodes(module, ast.ImportFrom) if not node.level}
    libraries = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    project = (PACKAGE.parent / "pyproject.toml").read_text().partition("\ntest = [")[0]
    declared = re.findall(r'"([\w-]+)(?:\[.*?\])?>=', project.replace("scikit-learn", "sklearn"))
    assert {"numpy", "joblib"} <= libraries <= set(declared)
