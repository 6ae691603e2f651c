"""Runs the modules of `subjects`, whose small jobs together reach every kernel signature."""

import pkgutil
from collections.abc import Iterable
from importlib import import_module

from polars_mine.core.validation import check_choice
from polars_mine.kernels.runtime.decorators import require_host_target
from polars_mine.precompile import subjects as subject_package


def list_subjects() -> list[str]:
    """Return the names of the modules in `subjects`."""
    return [module.name for module in pkgutil.iter_modules(subject_package.__path__)]


def run_subject(subject: str) -> None:
    """Call every kernel of one subject, with each of its signatures."""
    import_module(f"{subject_package.__name__}.{subject}").call_kernels()


def warmup(subjects: str | Iterable[str] | None = None) -> None:
    """Compile kernels for this machine's processor, into the cache on disk.

    An installed package already has portable kernels. Call this after an install that skipped
    them, or to use instructions beyond x86-64-v3. It takes about two minutes, once.

    Parameters
    ----------
    subjects
        The families of verbs to compile, such as `["itemsets", "kmeans"]`. The default is all.
        An unknown name raises an error that lists them.

    Returns
    -------
    None

    Examples
    --------
    >>> pm.warmup(["itemsets", "rules"])  # doctest: +SKIP
    """
    if subjects is None:
        subjects = list_subjects()
    requested_subjects = [subjects] if isinstance(subjects, str) else list(subjects)
    for subject in requested_subjects:
        check_choice("subjects", subject, list_subjects())
    with require_host_target():
        for subject in requested_subjects:
            run_subject(subject)
