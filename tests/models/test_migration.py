"""Migration of the manifest. `test_saved.py` migrates the tables of every format 1 fixture."""

from polars_mine.models.migration import migrate_option


def test_option_keys_are_renamed_at_any_depth():
    def make_entry(scalar_key, mapping_key):
        bins = {mapping_key: [["cell", [1, {scalar_key: "0.parquet"}]]]}
        nested = {"step": "Discretize", "options": {"bins": bins, "columns": ["pairs"]}}
        return {"step": "SelectFeatures", "options": {"model": nested}, "keys": None}

    assert migrate_option(make_entry("cell", "pairs")) == make_entry("scalar", "mapping")
