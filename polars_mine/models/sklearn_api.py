"""`pm.to_sklearn`, which imports scikit-learn when it is called."""

from importlib.util import find_spec
from typing import Any

from polars_mine.core.chain import check_steps
from polars_mine.core.step import Step
lazy from polars_mine.models.sklearn_adapter import create_estimator


def to_sklearn(*steps: Step) -> Any:
    """Return a chain of steps as a scikit-learn estimator. It needs the "sklearn" extra.

    `X` is a Polars or pandas frame, or an array whose columns are named "x0", "x1", and so on. `y`
    becomes the column that the steps name as `target`, which is never part of the output. Each
    option is a nested parameter, such as "discretize__bins", and `model_` is the fitted `Model`.

    Parameters
    ----------
    *steps
        One or more steps, as for `fit`.

    Returns
    -------
    BaseEstimator
        A classifier if the last step is a predictor, or a regressor if it has task="regress".
        Otherwise a transformer, whose output has the container type of its input.

    Examples
    --------
    >>> scaler = pm.to_sklearn(pm.Impute("age"), pm.Normalize("age"))
    >>> scaler.set_params(normalize__method="minmax").fit_transform(
    ...     pl.DataFrame({"age": [20, None, 40]})
    ... )["age"].to_list()
    [0.0, 0.5, 1.0]
    """
    check_steps("to_sklearn", steps)
    if find_spec("sklearn") is None:
        raise ModuleNotFoundError(
            '`to_sklearn` needs scikit-learn: pip install "polars_mine[sklearn]".', name="sklearn"
        )
    return create_estimator(steps)
