"""An experiment from top to bottom: data -> completion -> features -> rounds -> results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fedmm.completion.export import check_destination, export
from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.data.federated import fingerprints
from fedmm.data.leaks import warnings_about
from fedmm.encoders.catalog import BackboneCache, Encoders
from fedmm.federation.rounds import Runtime, run_rounds
from fedmm.method import count_values
from fedmm.reporting import terminal
from fedmm.reporting.page import render_page
from fedmm.reporting.tracking import Tracking
from fedmm.runs.assembly import simulate
from fedmm.runs.folder import RunFolder
from fedmm.runs.forecast import forecast
from fedmm.runs.preparation import (
    Completed,
    complete_data,
    digest_probe,
    load_data,
    method_for,
    warnings_about_inputs,
)
from fedmm.runs.records import Record
from fedmm.runs.results import summarise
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
) -> Record:
    """A runtime around the simulation sees every message, which is how the contract suite watches a run."""
    processes = Processes()
    folder = RunFolder(config, processes)
    if results := folder.finished_results():
        processes.on_main(partial(folder.require_whole, results))
        folder.require_current(results, current_data(config) | current_models(results["models"]))
        say(f"The run in {folder.path} has already finished. Give another output to repeat it.")
        terminal.show_results(results, folder.path)
        return results
    tracking = Tracking(config)

    terminal.show_machine(processes, config.precision)
    loaded = load_data(config)
    terminal.show_data(config, loaded)
    encoders = Encoders(config.encoders, config.cache_dir, processes, backbones=backbones)
    method = method_for(config, loaded, encoders)
    for note in (notes := [*warnings_about(loaded.splits), *warnings_about_inputs(loaded, encoders)]):
        say(note)

    with folder.claimed(), torch.enable_grad():  # a notebook may have turned it off
        completed = complete_data(config, loaded, encoders)
        terminal.show_completion(completed)
        server, simulation = simulate(config, method, completed.completion, completed.probe, processes)
        terminal.show_features(encoders.counts(), encoders.cut_texts())

        prints = fingerprints(loaded.splits, loaded.data) | _fingerprint_fills(completed)
        models = encoders.models() | completed.models
        origin = prints | {setting: model["revision"] for setting, model in models.items()}
        checkpoint, history = folder.resume(origin)
        folder.write_setup(completed.completion.summary())
        if checkpoint:
            server.state = simulation.restore(checkpoint)
            say(f"Resuming after round {checkpoint.round}.")
        del checkpoint  # or its copy of the model would stay for the whole run

        with tracking, progress("Training", server.rounds - server.state.round, "round") as bar:
            for record in run_rounds(server, runtime_around(simulation)):
                history.append(record)
                folder.save_round(record, simulation.checkpoint(server.state), origin)
                tracking.log(record)
                bar.set_postfix_str(terminal.round_status(record, loaded.data_headline), refresh=False)
                bar.update()

        results = summarise(
            config,
            completed.completion,
            history,
            loaded.headline,
            loaded.data_headline,
            objective=loaded.objective.name,
            data_notes=notes,
            synthetic_data=loaded.source.synthetic,
            trained_values=count_values(method.trained()),
            modalities=list(method.modalities),
            personal_model=simulation.setup.personal_model,
            templates=loaded.source.templates,
            features=encoders.counts(),
            cut_texts=encoders.cut_texts(),
            probe=completed.describe_probe(),
            fingerprints=prints | {"dataset": loaded.splits.dataset},
            models=models,
            machine=processes.describe(),
        )
        if processes.is_main:
            folder.write_page(render_page(config, loaded, completed.completion, history, results))
            folder.finish(simulation.checkpoint(server.state), results)
        processes.wait()
    terminal.show_results(results, folder.path)
    return results


def _fingerprint_fills(completed: Completed) -> dict[str, str]:
    filled = [row.fingerprint for *_, row in completed.completion.after.located_rows() if row.gap]
    return {"fills": digest(filled), "probe": digest_probe(completed.probe)}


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
