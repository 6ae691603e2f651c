"""Every verb, step and chart documents its parameters, its result and an example."""

import inspect
import re

import polars as pl
import pytest

import polars_mine as pm

UNCALLED_NAMES = {"plot", "Step", "Model", "LimitError"}


def list_public_callables():
    frame_namespace = pl.DataFrame().mine
    owners = {
        "frame": frame_namespace,
        "expr": pl.first().mine,
        "plot": frame_namespace.plot,
        "Model": pm.Model,
        "pm": pm,
    }
    return [
        pytest.param(getattr(owner, name), id=f"{prefix}.{name}")
        for prefix, owner in owners.items()
        for name in getattr(owner, "__all__", dir(owner))
        if name[0] != "_" and name not in UNCALLED_NAMES and callable(getattr(owner, name))
    ]


@pytest.mark.parametrize("function", list_public_callables())
def test_docstring_has_parameters_returns_and_examples(function):
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(function), flags=re.M)
    sections = dict(zip(parts[::2], parts[1::2]))
    assert "Returns" in sections
    assert ">>>" in sections.get("Examples", "")
    entries = re.findall(r"^(\S.*)\n +\S", sections.get("Parameters", ""), re.M)
    described = set(re.findall(r"\w+", " ".join(entries)))
    parameters = set(inspect.signature(function).parameters) - {"self"}
    assert not parameters - described
    # An expression takes the place of its step's first parameter.
    assert not described - parameters - {"columns", "items"}
