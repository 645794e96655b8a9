"""Running a suite. Processes form no group: each claims whole runs through locks in the output folder.

So they may as well belong to several launches, and one that is slow or dead holds up only its own run.
"""

import gc
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout

import torch
from filelock import FileLock, Timeout

from fedmm import experiment
from fedmm.config.schema import Config
from fedmm.encoders.catalog import BackboneCache
from fedmm.reporting.terminal import show_table
from fedmm.reporting.wording import percent
from fedmm.runs.results import headline_of
from fedmm.suites.checks import check_suite
from fedmm.suites.definition import Suite, load_suite
from fedmm.suites.records import FAILURE, failure_in, status_of, write_manifest
from fedmm.suites.report import claim_for_report, report
from fedmm.utils.console import is_speaker, printable, say, speaking
from fedmm.utils.errors import UserError
from fedmm.utils.processes import work_alone
from fedmm.utils.storage import write_json


def compare(words: Sequence[str], only_plan: bool = False) -> None:
    started, leads = time.time(), is_speaker()
    work_alone()
    suite = load_suite(words)
    waiting = check_suite(suite)
    say(f"{suite.title}: {len(suite.cells):,} runs in {suite.output}, {len(waiting):,} still to finish.")
    if only_plan:
        return _show_plan(suite)
    claim_for_report(suite.output)
    write_manifest(suite)

    backbones = BackboneCache()
    # Runs that were tried before go last: one that kills its process must not hold up the rest every time.
    waiting.sort(key=lambda config: (config.output / "log.txt").exists())
    for patient in (False, True):  # the second pass waits for the others, and takes over from any that died
        for number, config in enumerate(waiting, 1):
            try:
                with FileLock(suite.output / ".locks" / config.output.name, blocking=patient):
                    failure = failure_in(config.output)
                    if status_of(config.output) != "finished" and not (
                        failure and failure["time"] >= started
                    ):
                        _run(config, backbones, f"[{number}/{len(waiting)}] {config.output.name}")
            except Timeout:
                continue
    if leads:
        write_manifest(suite)
        report(suite.output)
        if failed := [config for config in waiting if status_of(config.output) != "finished"]:
            raise UserError(
                f"{len(failed)} of {len(suite.cells)} runs failed. The same command tries them again."
            )


def _run(config: Config, backbones: BackboneCache, title: str) -> None:
    print(f"{title}: started", flush=True)
    config.output.mkdir(parents=True, exist_ok=True)
    (config.output / FAILURE).unlink(missing_ok=True)
    with (
        (config.output / "log.txt").open("a", encoding="utf-8") as log,
        redirect_stdout(log),
        redirect_stderr(sys.stderr if is_speaker() else log),  # one process's bars are enough
        speaking(),
    ):
        try:
            results = experiment.train(config, backbones)
            outcome = percent(results["metrics"][headline_of(results)])
        except Exception as error:  # whatever it is, the other runs go on
            traceback.print_exc(file=log)
            cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            write_json(config.output / FAILURE, {"error": cause, "time": time.time()})
            outcome = f"FAILED. {cause}"
    gc.collect()
    torch.cuda.empty_cache()
    print(printable(f"{title}: {outcome}"), flush=True)


def _show_plan(suite: Suite) -> None:
    axes = list(dict.fromkeys(key for cell in suite.cells for key in cell.labels))
    rows = [
        [*(cell.labels.get(key, "") for key in axes), status_of(cell.config.output)] for cell in suite.cells
    ]
    show_table([[*axes, "Status"], *rows])
