"""Writes the missing fixtures of the current model format, one for each step class.

    python -m tests.models.generate_fixtures

A fixture represents the files that users have, so an existing one is never regenerated.
"""

from pathlib import Path

from polars_mine.models.serialization import FORMAT_VERSION
from tests.contract.cases import load_cases

FIXTURE_DIRECTORIES = {
    1: Path(__file__).with_name("fixtures"),
    2: Path(__file__).with_name("fixtures_v2"),
}
ROW_COUNT = 24


def get_frame_paths(model_path):
    """Return the paths of a fixture's input rows and of its expected output."""
    return model_path.with_suffix(".input.parquet"), model_path.with_suffix(".output.parquet")


def write_fixture(case, model_path):
    # Fit by group, so that the stored keys are covered too.
    model = case.frame.mine.fit(case.step(*case.args, **case.options, by="shop"))
    rows = case.frame.head(ROW_COUNT)
    input_path, output_path = get_frame_paths(model_path)
    model.save(model_path)
    rows.write_parquet(input_path)
    rows.mine.apply(model).write_parquet(output_path)


def main():
    directory = FIXTURE_DIRECTORIES[FORMAT_VERSION]
    directory.mkdir(exist_ok=True)
    for case in load_cases():
        if case.step and not (path := directory / f"{case.step.__name__}.mine").exists():
            write_fixture(case, path)


if __name__ == "__main__":
    main()
