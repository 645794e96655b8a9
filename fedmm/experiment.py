"""An experiment from top to bottom: data -> completion -> features -> rounds -> results."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fedmm.completion.export import check_destination, export
from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.data.leaks import warnings_about
from fedmm.encoders.catalog import BackboneCache, Encoders
from fedmm.evaluation.scoring import Scoring
from fedmm.federation.rounds import Runtime, run_rounds_for
from fedmm.federation.server import Server
from fedmm.federation.state import State
from fedmm.reporting import terminal
from fedmm.reporting.page import render_page
from fedmm.reporting.tracking import Tracking
from fedmm.runs.assembly import held_out_rows, scoring_for, simulate
from fedmm.runs.folder import RunFolder
from fedmm.runs.forecast import forecast
from fedmm.runs.preparation import complete_data, load_data, method_for, scored_as, warnings_about_inputs
from fedmm.runs.recording import Recording
from fedmm.runs.records import Record
from fedmm.runs.staleness import current_data, current_models
from fedmm.runtimes.simulation.runtime import Simulation
from fedmm.utils.console import progress, say
from fedmm.utils.hashing import digest
from fedmm.utils.processes import Processes
from fedmm.utils.storage import write_text


def train(
    config: Config,
    backbones: BackboneCache | None = None,
    runtime_around: Callable[[Simulation], Runtime] = lambda simulation: simulation,
    scored_too: Sequence[Config] = (),
    shows_results: bool = True,
) -> Record:
    """A runtime around the simulation sees every message, which is how the contract suite watches a run.

    Those `scored_too` differ only in how they are scored. Each gets a whole run from the one training.
    """
    processes = Processes()
    folder = RunFolder(config, processes)
    if results := folder.finished_results():
        processes.on_main(partial(folder.require_whole, results))
        models = current_models(results["models"], config.cache_dir)
        folder.require_current(results, current_data(config) | models)
        say(f"The run in {folder.path} has already finished. Give another output to repeat it.")
        terminal.show_results(results, folder.path)
        return results
    tracking = Tracking(config)

    terminal.show_machine(processes, config)
    loaded = load_data(config)
    terminal.show_data(config, loaded)
    encoders = Encoders(config.encoders, config.cache_dir, processes, backbones=backbones)
    method = method_for(config, loaded, encoders)
    for note in (notes := [*warnings_about(loaded.splits), *warnings_about_inputs(loaded, encoders)]):
        say(note)

    with ExitStack() as claims, torch.enable_grad():  # a notebook may have turned it off
        runs = []
        for each, own in [(config, loaded), *((other, scored_as(other, loaded)) for other in scored_too)]:
            claims.enter_context((folder := RunFolder(each, processes)).claimed())
            runs.append(Recording(folder, own, complete_data(each, own, encoders), encoders))
        completion, *others = (run.completed.completion for run in runs)
        terminal.show_completion(runs[0].completed)
        noise_key = runs[0].folder.noise_key(digest(runs[0].row_fingerprints))
        server, simulation = simulate(
            config,
            method,
            completion,
            runs[0].completed.probe,
            processes,
            loaded.data_headline,
            others,
            noise_key,
        )
        terminal.show_features(encoders.counts(), encoders.cut_texts())
        _resume(runs, server, simulation)

        scorers = [
            (runtime_around(simulation), server.scoring),
            *(_scorer(run, simulation) for run in runs[1:]),
        ]
        with tracking, progress("Training", server.rounds - server.state.round, "round") as bar:
            for records in run_rounds_for(server, scorers):
                for run, record in zip(runs, records, strict=True):
                    run.add(record, simulation.checkpoint(server.state))
                tracking.log(records[0])
                bar.set_postfix_str(terminal.round_status(records[0], loaded.data_headline), refresh=False)
                bar.update()

        for run in runs[1:]:
            Tracking(run.folder.config).log_all(run.history)
        results, *_ = [
            _finish(run, run.results(simulation.setup, notes), simulation.checkpoint(server.state))
            for run in runs
        ]
        processes.wait()
    if shows_results:
        terminal.show_results(results, config.output)
    return results


def _resume(runs: Sequence[Recording], server: Server, simulation: Simulation) -> None:
    checkpoint, *_ = [run.begin() for run in runs]
    assert len({len(run.history) for run in runs}) == 1, "runs that train together stand at the same round"
    if checkpoint:
        server.state = simulation.restore(checkpoint)
        say(f"Resuming after round {checkpoint.round}.")


def _scorer(run: Recording, simulation: Simulation) -> tuple[Runtime, Scoring]:
    config, loaded = run.folder.config, run.loaded
    own = simulation.scored_on(*held_out_rows(config, run.completed.completion))
    return own, scoring_for(config, loaded.data, loaded.data_headline)


def _finish(run: Recording, results: Record, state: State) -> Record:
    if (folder := run.folder).processes.is_main:
        folder.write_page(
            render_page(folder.config, run.loaded, run.completed.completion, run.history, results)
        )
        folder.finish(state, results)
    return results


def complete(config: Config, export_to: Path | None = None) -> dict[str, Any]:
    """Fill the gaps into the cache, for later runs to reuse."""
    processes = Processes()
    folder = RunFolder(config, processes)
    if export_to:
        check_destination(export_to)
    finished = folder.finished_results() is not None
    loaded = load_data(config)
    terminal.show_data(config, loaded)
    for note in warnings_about(loaded.splits):
        say(note)

    completed = complete_data(config, loaded, Encoders(config.encoders, config.cache_dir, processes))
    terminal.show_completion(completed)
    summary = completed.completion.summary()
    if export_to:
        processes.on_main(lambda: export(completed.completion, completed.models, export_to))
        say(f"Dataset: {export_to}")
    if finished:
        say(f"The finished run in {folder.path} is left as it is.")
        return summary
    with folder.claimed():
        folder.write_setup(summary)
        processes.on_main(lambda: folder.write_page(render_page(config, loaded, completed.completion)))
    say(f"Gallery: {folder.page}")
    return summary


def inspect(config: Config) -> None:
    loaded = load_data(config)
    terminal.show_data(config, loaded)
    terminal.show_clients(loaded.data)
    lines = [*warnings_about(loaded.splits), *forecast(config, loaded)]
    say("\n".join(lines))
    page = config.output / "inspection.html"
    write_text(page, render_page(config, loaded, Completion(loaded.data, {}, {}), inspection=lines))
    say(f"Plots: {page}")
