"""An experiment from top to bottom: data -> completion -> features -> rounds -> results."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmm.completion.export import check_destination, export
from fedmm.completion.outcomes import Completion
from fedmm.config.options import build
from fedmm.config.schema import Config
from fedmm.data.federated import fingerprints
from fedmm.data.leaks import warnings_about
from fedmm.encoders.catalog import BackboneCache, Encoders
from fedmm.encoders.feed import Feed
from fedmm.federation.client import LocalTraining
from fedmm.federation.rounds import Federation
from fedmm.method import Method
from fedmm.reporting import terminal
from fedmm.reporting.page import render_page
from fedmm.reporting.tracking import Tracking
from fedmm.runs.folder import Record, RunFolder
from fedmm.runs.forecast import forecast
from fedmm.runs.preparation import Completed, Loaded, complete_data, load_data, method_for, stage_for
from fedmm.runs.results import summarise
from fedmm.utils.console import progress, say
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest
from fedmm.utils.processes import Processes
from fedmm.utils.storage import write_text


def train(config: Config, backbones: BackboneCache | None = None) -> Record:
    processes = Processes()
    folder = RunFolder(config, processes)
    if results := folder.finished_results():
        say(f"The run in {folder.path} has already finished. Give another output to repeat it.")
        terminal.show_results(results, folder.path)
        return results
    tracking = Tracking(config)

    terminal.show_machine(processes, config.precision)
    loaded = load_data(config)
    terminal.show_data(config, loaded)
    encoders = Encoders(config.encoders, config.cache_dir, processes, backbones=backbones)
    method = method_for(config, loaded, encoders)

    with folder.claimed():
        completed = complete_data(config, loaded, encoders)
        terminal.show_completion(completed)
        federation = assemble(config, method, loaded, completed, processes)
        terminal.show_features(encoders.counts(), encoders.cut_texts())

        prints = fingerprints(loaded.splits, loaded.data) | _fingerprint_fills(completed)
        models = encoders.models() | completed.models
        origin = prints | {setting: model["revision"] for setting, model in models.items()}
        state, history = folder.resume(origin)
        state = state or federation.initial_state()
        folder.write_setup(completed.completion.summary())
        if history:
            say(f"Resuming after round {state.round}.")

        with tracking, progress("Training", federation.rounds - state.round, "round") as bar:
            for record in federation.run(state):
                history.append(record)
                folder.save_round(record, state, origin)
                tracking.log(record)
                bar.set_postfix_str(terminal.round_status(record), refresh=False)
                bar.update()

        results = summarise(
            config,
            completed.completion,
            history,
            loaded.scenario.headline,
            synthetic_data=loaded.source.synthetic,
            trained_values=sum(value.numel() for value in method.trained().values()),
            personal_model=federation.examiner.personal_model,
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
            folder.finish(state, results)
        processes.wait()
    terminal.show_results(results, folder.path)
    return results


def assemble(
    config: Config, method: Method, loaded: Loaded, completed: Completed, processes: Processes
) -> Federation:
    """Encode what the rounds will read, and put their parts together."""
    data = completed.completion.after
    if not data.train and method.trained():
        raise UserError(
            f"Every training row was dropped, or lacks what {config.method.name} reads. "
            "Open fewer gaps under `missing`, or fill them under `completion`."
        )
    stage = stage_for(config, loaded, data, method)
    feed = Feed(
        method.inputs, config.encoders.views, config.seed, processes.device, config.encoders.augmentation
    )
    feed.prepare(
        training=data.train if method.trained() else (), fixed=[*stage.scored_rows(), *completed.probe]
    )
    epochs = config.federation.local_epochs
    aggregator = build("aggregator", config.aggregator)
    method.to(processes.device)
    local = LocalTraining(method, feed, config.optim, epochs, config.precision, aggregator.regularise)
    return Federation(
        config.federation,
        stage,
        local,
        aggregator,
        completed.probe,
        loaded.scenario,
        processes,
        config.speed.together,
    )


def _fingerprint_fills(completed: Completed) -> dict[str, str]:
    filled = [row.fingerprint for *_, row in completed.completion.after.located_rows() if row.gap]
    # A probe row's id holds a file name and a line number, which do not affect the result.
    probe = [replace(row, id="").fingerprint for row in completed.probe]
    return {"fills": digest(filled), "probe": digest(probe)}


def complete(config: Config, export_to: Path | None = None) -> dict[str, Any]:
    """Fill the gaps into the cache, for later runs to reuse."""
    processes = Processes()
    folder = RunFolder(config, processes)
    if export_to:
        check_destination(export_to)
    finished = folder.finished_results() is not None
    loaded = load_data(config)
    terminal.show_data(config, loaded)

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
