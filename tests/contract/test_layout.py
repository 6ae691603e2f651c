"""Imports point down the layers without cycles, and heavy libraries load on first use."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import polars_mine

PACKAGE_DIRECTORY = Path(polars_mine.__file__).parent
LAYERS = [
    "__init__ precompile",
    "namespaces",
    "models plot",
    "outliers feature_selection",
    "patterns io preprocessing cluster supervised model_selection decomposition explore",
    "neighbors backends",
    "statistics core",
    "kernels",
    "exceptions",
]
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}
MODULE_PATHS = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts): path
    for path in PACKAGE_DIRECTORY.rglob("*.py")
}


def iter_imports():
    """Yield each module's name with that of each module which it imports, lazily or not."""
    for module, path in MODULE_PATHS.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    yield module, submodule if submodule in MODULE_PATHS else node.module


def get_package(module):
    return f"{module}.__init__".split(".")[1]


IMPORTS = sorted(set(iter_imports()))
INTERNAL_IMPORTS = [pair for pair in IMPORTS if pair[1].split(".")[0] == "polars_mine"]


def test_imports_point_down():
    assert [
        (module, imported)
        for module, imported in INTERNAL_IMPORTS
        if DEPTHS[get_package(imported)] < DEPTHS[get_package(module)]
    ] == []


@pytest.mark.parametrize("get_node", [get_package, str], ids=["packages", "modules"])
def test_imports_have_no_cycle(get_node):
    graph = defaultdict(set)
    for module, imported in INTERNAL_IMPORTS:
        graph[get_node(module)] |= {get_node(imported)} - {get_node(module)}
    assert len(list(TopologicalSorter(graph).static_order())) >= len(DEPTHS)


def test_libraries_stay_in_their_modules():
    for module, imported in IMPORTS:
        library = imported.split(".")[0]
        assert library != "numba" or module == "polars_mine.kernels.runtime.compiler", module
        assert library != "polars" or get_package(module) != "kernels", module
        assert library != "sklearn" or module == "polars_mine.models.sklearn_adapter", module
        assert library != "pandas", module


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("", "numpy"),
        ("polars.DataFrame().mine.rules", "polars_mine.cluster polars_mine.preprocessing"),
        (
            "mine = polars.DataFrame().mine\n"
            "[getattr(mine, name) for name in dir(mine) if name != 'plot']",
            "numba scipy pyarrow tqdm rapidfuzz altair dask",
        ),
    ],
)
def test_heavy_libraries_load_on_first_use(code, absent):
    script = f"import sys, polars, polars_mine\n{code}\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(absent.split()) & set(loaded)


@pytest.mark.compiled
def test_the_build_reaches_every_kernel():
    script = f"""
from importlib import import_module
from polars_mine.kernels.runtime.decorators import KERNELS, has_dispatcher
from polars_mine.precompile.api import list_subjects, run_subject
for module in {[module for module in MODULE_PATHS if get_package(module) == "kernels"]}:
    import_module(module)
for subject in list_subjects():
    run_subject(subject)
print(*(kernel.__name__ for kernel in KERNELS if not has_dispatcher(kernel)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_no_record_field_is_shadowed_by_numpy():
    """With the JIT disabled, `record.size` is NumPy's attribute, whatever fields the record has."""
    modules = [import_module(name) for name in MODULE_PATHS if get_package(name) == "kernels"]
    values = [value for module in modules for value in vars(module).values()]
    fields = {name for value in values if isinstance(value, np.dtype) for name in value.names or ()}
    assert "weight" in fields
    assert not fields & set(dir(np.record))
