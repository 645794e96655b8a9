"""Running a suite. Processes form no group: each claims whole runs through locks in the output folder.

So they may as well belong to several launches, and one that is slow or dead holds up only its own run.
"""

import gc
import re
import sys
import time
import traceback
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO

import torch
from filelock import FileLock, Timeout

from fedmm import experiment
from fedmm.config.schema import Config
from fedmm.encoders.catalog import BackboneCache
from fedmm.reporting.suites.records import SuiteRun
from fedmm.reporting.suites.report import report
from fedmm.reporting.terminal import show_table
from fedmm.reporting.wording import score
from fedmm.runs.folder import RunFolder
from fedmm.runs.suite_folder import FAILURE, failure_in, status_of, write_manifest
from fedmm.suites.checks import check_suite
from fedmm.suites.definition import Suite, load_suite
from fedmm.suites.estimates import show_estimates
from fedmm.utils.console import is_speaker, printable, say, speaking
from fedmm.utils.errors import UserError
from fedmm.utils.permissions import OWNER_ONLY
from fedmm.utils.processes import Processes, work_alone
from fedmm.utils.storage import write_json

# In the cause of a failure that may be one process's alone, as when another program fills its GPU.
NO_MEMORY = re.compile("OutOfMemoryError|out of memory|ALLOC_FAILED|does not fit in memory")


def compare(words: Sequence[str], only_plan: bool = False, estimate: bool = False) -> None:
    started, leads = time.time(), is_speaker()
    work_alone()
    suite, trainings = check_suite(load_suite(words))
    waiting = [config for together in trainings for config in together]
    left = f"{len(waiting):,} still to finish"
    if len(trainings) < len(waiting):
        left += f", from {len(trainings):,} training(s)"
    say(f"{suite.title}: {len(suite.cells):,} runs in {suite.output}, {left}.")
    if only_plan or estimate:
        _show_plan(suite)
        if estimate and leads:
            show_estimates(suite, trainings)
        return
    _list_runs(suite)

    def is_due(config: Config) -> bool:
        if status_of(config.output) == "finished" or config.output in runner.tried:
            return False
        failure = failure_in(config.output)
        return not failure or failure["time"] < started or _is_lack_of_memory(failure["error"])

    runner = Runner(
        {config.output: f"[{n}/{len(waiting)}] {config.output.name}" for n, config in enumerate(waiting, 1)},
        suite.layout.hides_test,
    )
    # Runs that were tried before go last: one that kills its process must not hold up the rest every time.
    trainings.sort(key=lambda together: (together[0].output / "log.txt").exists())
    with FileLock(suite.output / ".locks" / f"{uuid.uuid4().hex}.worker"):
        for patient in (False, True):  # the second pass waits for others, and takes over what they left
            for together in trainings:
                with suppress(Timeout), ExitStack() as locks:
                    for name in sorted(config.output.name for config in together):
                        locks.enter_context(FileLock(suite.output / ".locks" / name, blocking=patient))
                    for configs in _by_round(list(filter(is_due, together))):
                        runner.run(configs)
    if leads:
        if runner.lacked_memory:  # others may yet finish those runs, and a failed exit would end them
            _wait_for_workers(suite)
        _list_runs(suite)
        report(suite.output)
        if failed := [config for config in waiting if status_of(config.output) != "finished"]:
            raise UserError(
                f"{len(failed)} of {len(suite.cells)} runs failed. The same command tries them again."
            )


def _is_lack_of_memory(cause: str | None) -> bool:
    return bool(NO_MEMORY.search(str(cause)))


def _wait_for_workers(suite: Suite) -> None:
    for worker in (suite.output / ".locks").glob("*.worker"):
        with FileLock(worker):
            pass


def _list_runs(suite: Suite) -> None:
    runs = [
        {"folder": cell.config.output.name, "labels": cell.labels, "published": cell.published}
        for cell in suite.cells
    ]
    write_manifest(suite.output, suite.title, suite.layout.model_dump(), runs)


def _by_round(configs: Sequence[Config]) -> list[list[Config]]:
    """A kill between two runs' checkpoints leaves them a round apart, and then they go on apart."""
    groups = defaultdict(list)
    for config in configs:
        groups[len(configs) > 1 and RunFolder(config, Processes()).rounds_done()].append(config)
    return list(groups.values())


class Runner:
    def __init__(self, titles: Mapping[Path, str], hides_test: bool) -> None:
        self.titles, self.hides_test, self.backbones = titles, hides_test, BackboneCache()
        self.tried: set[Path] = set()
        self.lacked_memory = False

    def run(self, configs: Sequence[Config]) -> None:
        """They train the same model. If that fails, each is tried alone, as one may have failed the rest."""
        first, *others = configs
        for config in configs:
            self.tried.add(config.output)
            print(f"{self.titles[config.output]}: started", flush=True)
            config.output.mkdir(parents=True, exist_ok=True)
            (config.output / FAILURE).unlink(missing_ok=True)
        for other in others:
            with _log_of(other) as log:
                print(f"This is trained once with {first.output.name}, whose log.txt tells more.", file=log)
        cause = self._train(first, others)
        gc.collect()
        torch.cuda.empty_cache()
        for config in configs:
            if status_of(config.output) == "finished":
                print(printable(f"{self.titles[config.output]}: {_outcome(config)}"), flush=True)
            elif others:
                self.run([config])
            else:
                self.lacked_memory |= _is_lack_of_memory(cause)
                write_json(config.output / FAILURE, {"error": cause, "time": time.time()}, OWNER_ONLY)
                print(printable(f"{self.titles[config.output]}: FAILED. {cause}"), flush=True)

    def _train(self, config: Config, others: Sequence[Config]) -> str | None:
        """The cause of a failure."""
        with (
            _log_of(config) as log,
            redirect_stdout(log),
            redirect_stderr(sys.stderr if is_speaker() else log),  # one process's bars are enough
            speaking(),
        ):
            try:
                experiment.train(
                    config, self.backbones, variants=others, into_log=True, shows_results=not self.hides_test
                )
            except Exception as error:  # whatever it is, the other runs go on
                traceback.print_exc(file=log)
                return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        return None


def _log_of(config: Config) -> TextIO:
    """It is its owner's alone, since an error may name a row."""
    (config.output / "log.txt").touch(OWNER_ONLY)
    return (config.output / "log.txt").open("a", encoding="utf-8")


def _outcome(config: Config) -> str:
    record = SuiteRun(config.output, {})
    if record.results.rows.validation:
        return f"validation {score(record.validation_score(), record.results.metric)}"
    return f"test {score(record.results.metrics[record.headline], record.headline)}"


def _show_plan(suite: Suite) -> None:
    axes = list(dict.fromkeys(key for cell in suite.cells for key in cell.labels))
    rows = [
        [*(cell.labels.get(key, "") for key in axes), status_of(cell.config.output)] for cell in suite.cells
    ]
    show_table([[*axes, "Status"], *rows])
