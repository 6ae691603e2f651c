import pytest

import polars_mine as pm


@pytest.fixture(scope="session")
def write_file(tmp_path_factory):
    """A function that writes text or bytes to a file, and returns its path."""
    directory = tmp_path_factory.mktemp("files")

    def write_content(content, name="baskets.csv"):
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return directory / name

    return write_content


@pytest.fixture(scope="session")
def read_baskets(write_file):
    """A function that returns the baskets of a file with the given content."""

    def read_content(content, name="baskets.csv", **options):
        return pm.scan_baskets(write_file(content, name), **options).collect()["items"].to_list()

    return read_content
