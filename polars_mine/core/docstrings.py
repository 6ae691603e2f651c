"""Parameter descriptions that are written once and included in many docstrings."""

import re
import textwrap
from collections import ChainMap
from collections.abc import Callable

COMMON_PARAMETER_DOCS = {
    "columns": "A column name, a list of names or a selector. Columns that other arguments name "
    "are excluded.",
    "by": "Key columns. Each group is processed independently, and a null key is a group.",
    "name": "The name of the output column. It must not exist yet.",
    "seed": "The seed of the random choices. Equal seeds give equal results on any thread count.",
    "backend": 'Where the job runs: `"memory"`, `"batches"` or `pm.Batches(...)` for data larger '
    "than memory, or a Dask client.",
}
_PARAMETERS_SECTION = re.compile(r"^Parameters\n-+\n.*?(?=\n\n\w[\w ]*\n-+\n|\Z)", re.M | re.S)
_UNDESCRIBED_PARAMETER = re.compile(r"^\**(\w+)$(?!\n )", re.M)


def include_parameter_docs[T](*parameter_docs: dict[str, str]) -> Callable[[T], T]:
    """Complete the "Parameters" section of a function's or class's docstring.

    A parameter that is listed with no description takes the first one found in `parameter_docs`,
    then in `COMMON_PARAMETER_DOCS`.
    """
    descriptions = ChainMap(*parameter_docs, COMMON_PARAMETER_DOCS)

    def describe_parameter(match: re.Match[str]) -> str:
        if match[1] not in descriptions:
            return match[0]
        text = descriptions[match[1]]
        text = text if "\n" in text else textwrap.fill(text, 92)
        return f"{match[0]}\n{textwrap.indent(text, '    ')}"

    def complete_docstring(definition: T) -> T:
        definition.__doc__ = _PARAMETERS_SECTION.sub(
            lambda section: _UNDESCRIBED_PARAMETER.sub(describe_parameter, section[0]),
            definition.__doc__ or "",
        )
        return definition

    return complete_docstring
