"""A suite's folder: its list of runs, and how far each has come."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedmm.runs.outputs import Output
from fedmm.utils.errors import Damaged
from fedmm.utils.storage import read_json, write_json

MANIFEST, FAILURE = "suite.json", "failure.json"
REPORT_FILES = (
    "results.csv",
    "table.csv",
    "table.md",
    "table.tex",
    "report.html",
    "plots",
    MANIFEST,
    "joining.csv",
)
MARK = ".fedmm-report"  # says that those are ours


@contextmanager
def claimed_for_report(folder: Path) -> Iterator[None]:
    """Several launches may share a suite, so each waits for its turn."""

    def objection() -> str | None:
        if (folder / MARK).exists() or _has_manifest(folder):
            return None
        return f"has files of yours, and a report would overwrite {', '.join(output.in_the_way())}"

    output = Output(folder, "folder", objection, REPORT_FILES)
    with output.claimed(wait=True):
        (folder / MARK).touch()
        yield


def _has_manifest(folder: Path) -> bool:
    """A copy of the folder may have lost the hidden mark."""
    try:
        return bool(read_manifest(folder))
    except (OSError, Damaged):
        return False


def failure_in(folder: Path) -> dict[str, Any] | None:
    try:
        return read_json(folder / FAILURE, "error", "time")
    except FileNotFoundError:
        return None
    except Damaged:
        return {"error": f"{FAILURE} is damaged; see log.txt", "time": 0}


def status_of(folder: Path) -> str:
    marks = {"results.json": "finished", FAILURE: "failed", "config.yaml": "stopped part way"}
    return next((status for name, status in marks.items() if (folder / name).exists()), "not run")


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / MANIFEST, "title", "report", "runs")
    if not all(run.keys() >= {"folder", "labels", "published"} for run in manifest["runs"]):
        raise Damaged(f"{folder / MANIFEST} is damaged.")
    return manifest


def write_manifest(folder: Path, title: str, layout: dict[str, Any], runs: Sequence[dict[str, Any]]) -> None:
    """Runs that an earlier or a parallel command listed stay in the report, if they have begun."""
    listed = {run["folder"]: run for run in runs}
    with claimed_for_report(folder):
        try:
            earlier = read_manifest(folder)["runs"]
        except (FileNotFoundError, Damaged):
            earlier = []
        kept = {
            run["folder"]: run
            for run in earlier
            if run["folder"] in listed or (folder / run["folder"]).exists()
        }
        write_json(folder / MANIFEST, {"title": title, "report": layout, "runs": [*(kept | listed).values()]})
