"""The pages that list the verbs agree with the code."""

import ast
import inspect
import re

import polars as pl

import polars_mine as pm
from docs.write_reference import PAGE, render_reference


def test_the_reference_is_current():
    assert PAGE.read_text() == render_reference(), "python -m docs.write_reference"


def test_each_equivalent_is_a_call_that_its_verb_takes():
    page = PAGE.with_name("equivalents.md").read_text()
    our_calls = re.findall(r"^\| `.*? \| (.*?) \|", page, re.M)
    calls = [ast.parse(call).body[0].value for call in re.findall("`(.*?)`", " ".join(our_calls))]
    assert len(calls) > 40
    for call in calls:
        *owner, name = ast.unparse(call.func).split(".")
        namespace = {"": pl.DataFrame().mine, "pm": pm, "expr.mine": pl.first().mine}[
            ".".join(owner)
        ]
        options = {keyword.arg: keyword.value for keyword in call.keywords}
        inspect.signature(getattr(namespace, name)).bind(*call.args, **options)
