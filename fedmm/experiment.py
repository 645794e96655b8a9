"""An experiment from top to bottom: data -> completion -> features -> rounds -> results.

`train` prepares a simulation. `fit` does the rest, for a simulation and for real sites alike.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial

import torch

from fedmm.assembly.changes import current_data, current_models
from fedmm.assembly.dataset import load_data, scored_as, warnings_about_inputs
from fedmm.assembly.further_metrics import script_fingerprint
from fedmm.assembly.imputation import complete_data
from fedmm.assembly.lacking import warnings_about_lacking, warnings_about_unfilled
from fedmm.assembly.participants import Participants, SimulatedClients
from fedmm.assembly.parties import explainer_for, scoring_for
from fedmm.assembly.simulating import held_out_rows, simulate
from fedmm.assembly.summary import summarise
from fedmm.assembly.tasks import method_to_train, task_for
from fedmm.assembly.trained_rows import remember_trained
from fedmm.config.defaults import format_1_settings
from fedmm.config.schema import Config
from fedmm.data.leaks import warnings_about
from fedmm.encoders.catalog import BackboneCache, Encoders
from fedmm.evaluation.scoring import Scored, Scoring
from fedmm.federation.rounds import RoundRecord, Runtime, run_rounds, score_round
from fedmm.federation.server import Server
from fedmm.reporting import terminal
from fedmm.reporting.examples import render_examples
from fedmm.reporting.page import render_page
from fedmm.reporting.tracking import Tracking, check_trackers
from fedmm.runs.folder import RunFolder, write_examples
from fedmm.runs.results import Results
from fedmm.runtimes.simulation.runtime import Simulation
from fedmm.utils.console import progress, say, silenced
from fedmm.utils.hashing import digest
from fedmm.utils.processes import Processes


@dataclass
class RunInProgress:
    """A run folder that is being filled, and how the model is scored for it."""

    runtime: Runtime
    folder: RunFolder
    participants: Participants
    scoring: Scoring
    history: list[RoundRecord] = field(default_factory=list)


def train(
    config: Config,
    backbones: BackboneCache | None = None,
    runtime_around: Callable[[Simulation], Runtime] = lambda simulation: simulation,
    variants: Sequence[Config] = (),
    into_log: bool = False,
    shows_results: bool = True,
) -> Results:
    """Run a simulation, or resume it.

    Args:
        config: Its settings.
        backbones: Lets a series of runs load their CLIP once.
        runtime_around: Wraps the simulation, to see every message. The contract suite watches runs so.
        variants: Settings that would train the very same model, and differ only in their held-out rows or
            their metric. Each gets a whole run folder from this one training.
        into_log: Whether what is printed goes to a file in the run folder, and so must name no row.
        shows_results: Whether to print the test scores, which a suite that tunes must not.
    """
    processes = Processes()
    folder = RunFolder(config, processes)
    if results := folder.finished_results():
        processes.on_main(partial(folder.require_whole, results))
        models = current_models(results.models, config.cache_dir)
        folder.require_current(results, current_data(config) | models | script_fingerprint(config))
        say(f"The run in {folder.path} has already finished. Give another output to repeat it.")
        terminal.show_results(results, folder.path)
        return results
    check_trackers(config)

    terminal.show_machine(processes, config)
    with silenced() if into_log else nullcontext():
        dataset = load_data(config)
    terminal.show_data(config, dataset)
    if format_1_settings(folder.path):  # it goes on as it began
        backbones = BackboneCache(keep_capitals=True)
    encoders = Encoders(config.encoders, config.cache_dir, processes, backbones=backbones)
    task = task_for(config, dataset, encoders)
    method = method_to_train(config, task)
    notes = [*warnings_about(dataset.splits), *warnings_about_inputs(dataset, encoders)]
    notes += warnings_about_lacking(config, dataset.data, task, method)
    for note in notes:
        say(note.text if into_log else note.with_rows)

    with ExitStack() as claims:
        claims.enter_context(folder.claimed())
        completed = complete_data(config, dataset, encoders)
        notes += warnings_about_unfilled(completed.completion, method)
        clients = SimulatedClients(dataset, completed, encoders, notes, script_fingerprint(config))
        terminal.show_completion(clients.completed)
        if config.data.name == "table" and processes.is_main:
            remember_trained(config.cache_dir, clients.row_fingerprints["split"], dataset.splits)
        others = []
        for variant in variants:
            own_folder, own_data = RunFolder(variant, processes), scored_as(variant, dataset)
            claims.enter_context(own_folder.claimed())
            completed = complete_data(variant, own_data, encoders)
            own = SimulatedClients(own_data, completed, encoders, notes, script_fingerprint(variant))
            others.append((own_folder, own))

        noise_key = folder.noise_key(digest(clients.row_fingerprints))
        also_scored = [own.completed.completion for _, own in others]
        server, simulation = simulate(config, task, method, clients.completed, also_scored, noise_key)
        terminal.show_features(encoders.counts(), encoders.cut_texts())
        runs = [_variant(own_folder, own, simulation) for own_folder, own in others]
        results = fit(server, runtime_around(simulation), folder, clients, runs)
    if shows_results:
        terminal.show_results(results, folder.path)
    return results


def _variant(folder: RunFolder, clients: SimulatedClients, simulation: Simulation) -> RunInProgress:
    config, dataset = folder.config, clients.dataset
    runtime = simulation.scored_on(*held_out_rows(config, clients.completed.completion))
    task = task_for(config, dataset, clients.encoders)
    return RunInProgress(runtime, folder, clients, scoring_for(config, task, bool(dataset.data.validation)))


def fit(
    server: Server,
    runtime: Runtime,
    folder: RunFolder,
    participants: Participants,
    variants: Sequence[RunInProgress] = (),
) -> Results:
    """Resume, train the rounds that are left with a checkpoint after each, and finish the folder.

    Args:
        server: As it stands before the first round.
        runtime: Carries its messages: in a simulation, from files, or over a network.
        folder: Which the caller has claimed.
        participants: Whose rows it trains on.
        variants: Further folders, for each of which every round is scored on other held-out rows.
    """
    main = RunInProgress(runtime, folder, participants, server.scoring)
    runs = [main, *variants]

    # 1. Pick up where a checkpoint left off.
    for run in runs:
        checkpoint, run.history = run.folder.resume(run.participants.origin)
        run.folder.write_setup(run.participants.completion_summary())
        assert len(run.history) == len(main.history), "runs that train together stand at the same round"
        if checkpoint and run is main:
            untrained, server.state = server.broadcast, runtime.restore(checkpoint, run.history)
            server.state.shared = untrained | server.state.shared  # a later release may add a tensor
            say(f"Resuming after round {checkpoint.round}.")

    # 2. Train. A notebook may have turned gradients off.
    tracking, rounds_left = Tracking(folder.config), server.rounds - server.state.round
    with torch.enable_grad(), tracking, progress("Training", rounds_left, "round") as bar:
        for record, mistakes in run_rounds(server, runtime):
            rounds = [Scored(record, mistakes)]
            for variant in variants:
                own = score_round(server, variant.runtime, variant.scoring)
                rounds.append(Scored(record | own.record, own.mistakes))
            for run, scored in zip(runs, rounds, strict=True):
                if server.state.round == server.rounds:  # first, as no checkpoint keeps the mistakes
                    _write_examples(run, scored, server)
                run.history.append(scored.record)
                run.folder.save_round(
                    scored.record, runtime.checkpoint(server.state), run.participants.origin
                )
            runtime.end_round()
            tracking.log(record)
            bar.set_postfix_str(terminal.round_status(record, server.scoring.task.metric), refresh=False)
            bar.update()
    runtime.end_round()  # a kill may have come between the last checkpoint and this

    # 3. Finish.
    for variant in variants:
        Tracking(variant.folder.config).log_all(variant.history)
        _finish(variant, server, runtime)
    results = _finish(main, server, runtime)
    server.processes.wait()
    return results


def _write_examples(run: RunInProgress, scored: Scored, server: Server) -> None:
    """Only a simulation has rows to show. At real sites, each site writes a page of its own."""
    folder, clients, explainer = run.folder, run.participants, None
    if not folder.processes.is_main or not isinstance(clients, SimulatedClients):
        return
    if not run.runtime.checkpoint(server.state).owners:  # or a mistake could be any client's own
        scales = {pattern: own["scale"] for pattern, own in (scored.record["calibration"] or {}).items()}
        explainer = explainer_for(folder.config, run.scoring.task, server.method, scales)
    completion, splits = clients.completed.completion, clients.dataset.splits
    page = render_examples(folder.config, completion, scored.mistakes, clients.notes, splits, explainer)
    write_examples(folder.path, page)


def _finish(run: RunInProgress, server: Server, runtime: Runtime) -> Results:
    folder = run.folder
    results = summarise(
        folder.config, run.scoring, server.method, server.model, server.clients, run.participants, run.history
    )
    if not folder.processes.is_main:
        return results
    folder.write_page(render_page(folder, results, run.participants, run.history))
    return folder.finish(runtime.checkpoint(server.state), results)
