"""Times polars_mine and its peers, compares their results, and prints Markdown tables."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.cases import list_subjects, load_benchmarks
from benchmarks.harness import ComparisonBenchmark, ThresholdBenchmark
from benchmarks.worker import INTELEX, OUR_NAME

ROOT = Path(__file__).parent.parent
PERFORMANCE_PAGE = ROOT / "docs" / "performance.md"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "subjects", nargs="*", help=f"any of {', '.join(list_subjects())}; default all"
    )
    parser.add_argument("--only", default="", help='a pattern to find in "job: case"')
    parser.add_argument("--no-peers", action="store_true", help="time polars_mine alone")
    parser.add_argument("--limit", type=float, default=180, help="seconds allowed to a peer")
    parser.add_argument(
        "--write", action="store_true", help=f"update {PERFORMANCE_PAGE.relative_to(ROOT)}"
    )
    options = parser.parse_args()
    if "POLARS_MINE_DATA" not in os.environ:
        parser.error("set POLARS_MINE_DATA to the directory of public data sets")
    if options.write and options.no_peers:
        parser.error("--write needs the peers")
    return options


def run_worker(*arguments: object, timeout: float | None = None) -> Any:
    """Return a worker process's measurements, or the reason why there are none."""
    python = os.environ.get("POLARS_MINE_INTELEX") if INTELEX in arguments else None
    command = [python or sys.executable, "-m", "benchmarks.worker", *map(str, arguments)]
    try:
        process = subprocess.run(command, stdout=subprocess.PIPE, cwd=ROOT, timeout=timeout)
    except subprocess.TimeoutExpired:
        return "timed out"
    return "failed" if process.returncode else json.loads(process.stdout.splitlines()[-1])


def format_row(*values: object) -> str:
    line = f"| {' | '.join(map(str, values))} |"
    print(line, file=sys.stderr)
    return line


def format_header(*values: str) -> list[str]:
    return [format_row(*values), "|" + "---|" * len(values)]


def format_target(is_met: bool, target: str) -> str:
    return target if is_met else f"{target}, **missed**"


def run_comparisons(
    subject: str, comparisons: dict[int, ComparisonBenchmark], options: argparse.Namespace
) -> list[str]:
    lines = format_header(
        "Case", "Seconds", "Peak GB", "Peers: seconds (peak GB)", "Ratio", "Target"
    )
    ratios = []
    for index, comparison in comparisons.items():
        our_result = run_worker(subject, index, OUR_NAME, 3)
        if isinstance(our_result, str):
            sys.exit(f"{OUR_NAME} {our_result} on {comparison.job}: {comparison.case}")
        peer_summaries, peer_seconds = [], []
        for name in () if options.no_peers else comparison.peers:
            peer_result = run_worker(subject, index, name, 3, timeout=options.limit)
            if isinstance(peer_result, str):
                peer_summaries.append(f"{name} {peer_result}")
                continue
            if not comparison.compare_results(our_result["answer"], peer_result["answer"]):
                print(
                    f"{OUR_NAME}: {our_result['answer']}, {name}: {peer_result['answer']}",
                    file=sys.stderr,
                )
                name += " (**different result**)"
            peer_summaries.append(
                f"{name} {peer_result['seconds']:.3g} ({peer_result['peak']:.2f})"
            )
            peer_seconds.append(peer_result["seconds"])
        ratio_columns = ["", ""]
        if peer_seconds:
            ratios.append(min(peer_seconds) / our_result["seconds"])
            ratio_columns = [
                f"{ratios[-1]:.2f}x",
                format_target(ratios[-1] >= comparison.target, f"{comparison.target:g}x"),
            ]
        measurement_columns = (
            f"{our_result['seconds']:.3g}",
            f"{our_result['peak']:.2f}",
            "; ".join(peer_summaries),
        )
        lines.append(format_row(comparison.case, *measurement_columns, *ratio_columns))
    if len(ratios) > 1:
        mean_ratio, target = geometric_mean(ratios), comparison.mean_target
        target_text = format_target(mean_ratio >= target, f"{target:g}x") if target else ""
        lines.append(
            format_row("Geometric mean", "", "", "", f"**{mean_ratio:.2f}x**", target_text)
        )
    return lines


def run_thresholds(subject: str, thresholds: dict[int, ThresholdBenchmark]) -> list[str]:
    lines = format_header("Case", "Measured", "At most")
    for index, threshold in thresholds.items():
        result = run_worker(subject, index, OUR_NAME, 0)
        if isinstance(result, str):
            sys.exit(f"{OUR_NAME} {result} on {threshold.job}: {threshold.case}")
        target_text = format_target(
            result["figure"] <= threshold.maximum, f"{threshold.maximum:g} {threshold.unit}"
        )
        lines.append(
            format_row(threshold.case, f"{result['figure']:.3g} {threshold.unit}", target_text)
        )
    return lines


def publish_section(job: str, section: str) -> None:
    """Replace the section of `job` in the performance page, or append it."""
    section_pattern = re.compile(rf"^### {re.escape(job)}\n.*?(?=^#|\Z)", re.MULTILINE | re.DOTALL)
    page, replacement_count = section_pattern.subn(
        lambda _: section + "\n", PERFORMANCE_PAGE.read_text()
    )
    page = page.rstrip() if replacement_count else f"{page.rstrip()}\n\n{section.rstrip()}"
    PERFORMANCE_PAGE.write_text(page + "\n")


def main() -> None:
    options = parse_arguments()
    for subject in options.subjects or list_subjects():
        jobs: dict[str, dict[int, Any]] = {}
        for index, benchmark in enumerate(load_benchmarks(subject)):
            if re.search(options.only, f"{benchmark.job}: {benchmark.case}"):
                jobs.setdefault(benchmark.job, {})[index] = benchmark
        for job, job_benchmarks in jobs.items():
            print(f"\n{job}", file=sys.stderr)
            comparisons = {
                index: benchmark
                for index, benchmark in job_benchmarks.items()
                if isinstance(benchmark, ComparisonBenchmark)
            }
            thresholds = {
                index: benchmark
                for index, benchmark in job_benchmarks.items()
                if isinstance(benchmark, ThresholdBenchmark)
            }
            tables = [run_comparisons(subject, comparisons, options)] if comparisons else []
            tables += [run_thresholds(subject, thresholds)] if thresholds else []
            section = "\n\n".join([f"### {job}", *map("\n".join, tables)]) + "\n"
            if options.write:
                publish_section(job, section)
            else:
                print(section)


if __name__ == "__main__":
    main()
