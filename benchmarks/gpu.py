"""The tests that need a GPU, then the speed table, offline: on random weights and drawn data.

python benchmarks/gpu.py [REPORT.md] [WORKLOAD ...]

Without a GPU it runs tiny models on a few rows, which only shows that it still works.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"

import measure
import torch
from table import Table
from workloads import COMPARED

ROOT = Path(__file__).resolve().parents[1]
TEST_SECONDS, LAST_START_SECONDS = 150, 400  # so that it all ends within 8 minutes
METHOD = """Models are full-sized, with random weights and drawn data. fedmm's times are medians of three.
Plain rounds are extrapolated from three steps and leave out decoding, which fedmm's `live` round includes.
"""
REDUCED = [
    "data={classes: 4, shots: 2, rows_per_class: 4, size: [64, 64]}",
    "partition=iid",
    "federation.clients=2",
    "optim.batch_size=2",
]


def run_tests(log: Path, workers: int) -> tuple[str, bool]:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu and not real_weights", f"-n{workers}"]
    try:
        with log.open("w") as file:
            status = subprocess.run(command, cwd=ROOT, stdout=file, timeout=TEST_SECONDS).returncode
    except subprocess.TimeoutExpired:
        return f"stopped after {TEST_SECONDS} s", False
    finally:
        print(log.read_text(), file=sys.stderr)
    return log.read_text().strip().rpartition("\n")[2] or "pytest did not start", status == 0


def in_this_process(function: str, *arguments: object) -> Any:
    """A process for each side would spend the time on imports, and a GPU's peak can be reset."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    with redirect_stdout(sys.stderr):
        return getattr(measure, function)(*json.loads(json.dumps(arguments)))


def rows(table: Table, names: Sequence[str], deadline: float, faults: list[str]) -> Iterator[str]:
    for name in names:
        if time.monotonic() > deadline:
            faults.append(f"`{name}` was not measured, for lack of time. Name it to measure it alone.")
            continue
        try:
            yield table.row(name)
        except Exception as error:  # one workload's fault must not cost the others' figures
            traceback.print_exc()
            faults.append(f"`{name}` failed with {type(error).__name__}: {str(error).partition(chr(10))[0]}")


def report(names: Sequence[str], folder: Path, faults: list[str]) -> Iterator[str]:
    started, machine, is_reduced = time.monotonic(), measure.machine(), not torch.cuda.is_available()
    yield f"## {machine['name']}\n"
    if is_reduced:
        yield "**There was no GPU.** Tiny models ran on a few rows, so the figures below mean nothing.\n"
    else:
        yield METHOD
    summary, has_passed = run_tests(folder / "tests.txt", 0 if is_reduced else 4)
    faults += [] if has_passed else ["The GPU tests did not all pass."]
    yield f"This is `make gpu` with torch {machine['torch']}. The GPU tests: {summary}.\n"
    precisions = ["fp32", "bf16"] if is_reduced else machine["precisions"]
    settings, turns = (REDUCED, 1) if is_reduced else ([], 3)
    table = Table(in_this_process, folder, "drawn:Flowers", settings, precisions, turns)
    table.is_tiny, table.times_cold_start = is_reduced, False
    yield from table.heading()
    yield from rows(table, names, started + LAST_START_SECONDS, faults)
    yield from ["", *(f"- {fault}" for fault in faults), ""] if faults else [""]
    yield f"It all took {time.monotonic() - started:.0f} s."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("report", type=Path, nargs="?", default=Path("runs/gpu.md"))
    parser.add_argument("workloads", nargs="*", help=f"any of: {' '.join(COMPARED)}")
    arguments, faults = parser.parse_args(), []
    if arguments.report.suffix != ".md":
        parser.error("name the report first, as in: runs/gpu.md promptfl")
    for name in set(arguments.workloads) - set(COMPARED):
        parser.error(f"there is no workload '{name}'. Choose from: {', '.join(COMPARED)}")

    arguments.report.parent.mkdir(parents=True, exist_ok=True)
    with arguments.report.open("w") as file, tempfile.TemporaryDirectory() as folder, chdir(folder):
        for line in report(arguments.workloads or list(COMPARED), Path(folder), faults):
            print(line, file=file, flush=True)  # a run that is cut short keeps what it measured
    print(f"\n{arguments.report.read_text()}\nThis report is in {arguments.report}.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
