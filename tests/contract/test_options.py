"""An option that a verb accepts has an effect. An option that it would ignore is refused."""

import inspect
import typing

import polars as pl
import pytest

import polars_mine as pm
from tests.contract.transforms import (
    ExpressionCase,
    has_same_values,
    map_features,
    parametrize_cases,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# These apply under every method, but affect only the cost or convergence of a search, or only
# some inputs. The tests of each subject check their effect.
# fmt: off
UNCONDITIONAL_OPTIONS = {
    "algorithm", "allocation", "allow_single_cluster", "backend",
    "approximate", "branching_factor", "class_weight", "closed", "cluster_selection_epsilon",
    "cluster_selection_method", "init", "max_candidates", "max_consequent_len", "max_iter",
    "min_score", "n_init", "n_samples", "null_as_category", "refine", "seed", "split", "stratify",
    "tol", "tolerance", "unseen",
}
# fmt: on
# Values for the options whose annotation does not imply any.
CANDIDATE_VALUES = {
    "column_weights": [[1.0, 50.0], [50.0, 1.0], [1.0, 50.0, 0.01]],
    "window": [0, 1],
    "feature_range": [(-3.0, 7.0)],
    "metric": ["chebyshev", "manhattan", "cosine", "hamming"],
    "scale": ["minmax", "rank"],
    "target": ["colour"],
}


def get_annotation_values(annotation):
    """Return values of the annotated type, from moderate to extreme."""
    if isinstance(annotation, typing.TypeAliasType):
        return get_annotation_values(annotation.__value__)
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return list(arguments)
    if isinstance(annotation, typing.Union):
        return [value for member in arguments for value in get_annotation_values(member)]
    values = {bool: [True, False], int: [2, 1, 7, 0, 10**6], float: [0.9, 1e-9, 0.3, 3.0, 1e6]}
    return values.get(annotation, [])


def is_ignored(case, parameter, expected):
    """Whether the verb accepts some value of `parameter`, and no value has an effect."""
    values = CANDIDATE_VALUES.get(parameter.name) or get_annotation_values(parameter.annotation)
    is_accepted = is_refused = False
    for value in values:
        if value == parameter.default:
            continue
        try:
            plan = case(case.frame.lazy(), **{parameter.name: value})
            plan.collect_schema()
        except TypeError, ValueError, pl.exceptions.PolarsError:
            is_refused = True
            continue
        except pm.LimitError:
            return False
        try:
            if not has_same_values(plan.collect(), expected):
                return False
        except ValueError, pm.LimitError:
            return False
        is_accepted = True
    # If the verb refuses the other choices, the accepted one is what the default resolves to.
    is_choice = parameter.name not in CANDIDATE_VALUES and all(isinstance(v, str) for v in values)
    return is_accepted and not (is_choice and is_refused)


def add_noise(case):
    """Blur the clusters of the features, since every method agrees on well-separated ones."""
    return map_features(case, lambda x: (x * 1000).sin() * 3 + x / 4 + 4)


@parametrize_cases()
def test_every_accepted_option_has_an_effect(case):
    case = add_noise(case)
    is_expression = isinstance(case, ExpressionCase)
    method = case.method if is_expression else getattr(case.frame.mine, case.verb)
    expected = case(case.frame.lazy()).collect()
    ignored = [
        name
        for name, parameter in inspect.signature(method).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
        and name not in {*case.options, *UNCONDITIONAL_OPTIONS}
        and is_ignored(case, parameter, expected)
    ]
    assert not ignored
