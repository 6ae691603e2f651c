"""Validation of single arguments, with a common error message format."""

import math
from collections.abc import Collection
from datetime import timedelta
from difflib import get_close_matches
from numbers import Integral, Real


def suggest_name(name: object, candidates: Collection[str]) -> str:
    """Return a "Did you mean" sentence with the candidate closest to `name`, or ""."""
    by_lower_case = {option.lower(): option for option in candidates}
    matches = get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f' Did you mean "{by_lower_case[matches[0]]}"?' if matches else ""


def check_choice(name: str, value: object, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        choices = ", ".join(f'"{option}"' for option in options)
        raise ValueError(
            f"`{name}` must be one of {choices}; got {value!r}.{suggest_name(value, options)}"
        )


def check_boolean(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"`{name}` must be True or False; got {value!r}.")


def check_string(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"`{name}` must be a string; got {value!r}.")


def check_integer(name: str, value: object, *, minimum: int = 1, optional: bool = False) -> None:
    """Require an integer of at least `minimum`, or None if `optional`."""
    if value is None and optional:
        return
    requirement = f"`{name}` must be an integer of at least {minimum}"
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{requirement}; got {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"{requirement}; got {value!r}.")
    if int(value) >= 2**63:
        raise ValueError(f"{requirement} and below 2**63; got {value!r}.")


def check_number(
    name: str,
    value: object,
    *,
    minimum: float = -math.inf,
    above: float = -math.inf,
    maximum: float = math.inf,
    below: float = math.inf,
    optional: bool = False,
    error_hint: str = "",
) -> None:
    """Require a finite number within the given bounds, or None if `optional`."""
    if value is None and optional:
        return
    bounds = {"at least": minimum, "above": above, "at most": maximum, "below": below}
    constraints = [
        f"{relation} {bound:g}" for relation, bound in bounds.items() if math.isfinite(bound)
    ]
    requirement = f"a number {' and '.join(constraints)}" if constraints else "a finite number"
    message = f"`{name}` must be {requirement}; got {value!r}. {error_hint}".strip()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(message)
    if not (minimum <= float(value) <= maximum and above < float(value) < below):
        raise ValueError(message)


def check_distance(name: str, value: object, *, allow_zero: bool, optional: bool = False) -> None:
    """Require a positive number or timedelta. `convert_distance` turns it into a float."""
    days = value / timedelta(days=1) if isinstance(value, timedelta) else value
    above = -math.inf if allow_zero else 0
    check_number(name, days, minimum=0 if allow_zero else -math.inf, above=above, optional=optional)


class IgnoredOptionError(ValueError):
    """An option was set that has no effect with the other arguments."""

    option: str


def check_option_applies(
    option: str, value: object, *, default: object = None, applies: bool, requires: str
) -> None:
    """Raise if `option` differs from its `default` although the call would ignore it.

    `requires` completes the sentence "It applies only with ...", as in 'method="kfold"'.
    """
    if applies or value is default:
        return
    if isinstance(value, str | Real | tuple) and value == default:
        return
    error = IgnoredOptionError(
        f"`{option}` would be ignored: it applies only with {requires}. "
        f"Remove `{option}`, or use {requires}."
    )
    error.option = option
    raise error
