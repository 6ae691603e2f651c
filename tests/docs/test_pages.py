"""Every Python block of the manual runs, and prints the text block that follows it.

To replace a page's text blocks by what its code prints now:

    POLARS_MINE_REWRITE=1 pytest tests/docs/test_pages.py -k clustering
"""

import io
import os
import re
from contextlib import chdir, redirect_stdout
from pathlib import Path

import polars as pl
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(
    r"(?P<block>^```python\n(?P<code>.*?)^```$)(?:\s*^```text\n.*?^```$)?", re.M | re.S
)


def insert_actual_output(page, name):
    """Run a page's blocks in order, and return the page with what each printed after it."""
    namespace = {"__name__": "__main__"}

    def run_block(example):
        # Leading newlines make a traceback give the line of the page.
        code = "\n" * page.count("\n", 0, example.start("code")) + example["code"]
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, name, "exec"), namespace)
        output = "\n".join(line.rstrip() for line in printed.getvalue().splitlines()).strip("\n")
        return example["block"] + (f"\n\n```text\n{output}\n```" if output else "")

    with pl.Config():
        return EXAMPLE.sub(run_block, page)


def split_lines(page):
    return [line.rstrip() for line in page.splitlines() if line.strip()]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_page_shows_what_its_code_prints(path, tmp_path):
    page = path.read_text()
    with chdir(tmp_path):
        actual = insert_actual_output(page, str(path))
    if os.environ.get("POLARS_MINE_REWRITE"):
        path.write_text(actual)
    else:
        assert split_lines(page) == split_lines(actual), (
            "POLARS_MINE_REWRITE=1 rewrites the text blocks"
        )


def test_stale_missing_and_surplus_output_is_corrected():
    sets, prints = "```python\nx = 1\n```", "```python\nprint(x + 1)\n```"
    wrong, right = "\n\n```text\n3\n```", "\n\n```text\n2\n```"
    page = f"{sets}{wrong}\n{prints}{wrong}\n{prints}\nProse.{wrong}\n"
    assert insert_actual_output(page, "page") == (
        f"{sets}\n{prints}{right}\n{prints}{right}\nProse.{wrong}\n"
    )


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_links_lead_to_files(path):
    prose = re.sub(r"`+[^`]*`+", "", path.read_text())
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (path.parent / target).exists()] == []
