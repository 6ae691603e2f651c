"""Altair charts of the verbs' results.

A chart's table has fixed column names. User column names appear only as values and titles, because
Vega-Lite parses dots and brackets in a field name as a path.
"""

try:
    import altair  # noqa: F401
except ImportError as error:
    raise ModuleNotFoundError(
        '`.mine.plot` needs Altair. Install polars_mine with its "plot" extra, '
        "or run: pip install altair vl-convert-python",
        name="altair",
    ) from error
