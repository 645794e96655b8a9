"""Putting a simulation together: a server, and every client in this launch."""

from collections.abc import Sequence
from dataclasses import replace

from fedmm.assembly.imputation import Completed
from fedmm.assembly.parties import (
    aggregator_for,
    client_setup,
    evaluation_context,
    inference_for,
    rows_read,
    scoring_for,
    server_for,
)
from fedmm.assembly.privacy import guarantee_for, stages_for
from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData
from fedmm.evaluation.scenarios import HeldOut, scored_rows
from fedmm.federation.client import Client, ClientSetup
from fedmm.federation.server import Server
from fedmm.method import BaseMethod
from fedmm.options import build
from fedmm.runtimes.simulation.runtime import Simulation
from fedmm.runtimes.simulation.trainer import Trainer
from fedmm.task import Task
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes


def simulate(
    config: Config,
    task: Task,
    method: BaseMethod,
    completed: Completed,
    also_scored: Sequence[Completion] = (),
    noise_key: bytes | None = None,
) -> tuple[Server, Simulation]:
    """Encode what the rounds will read, with the held-out rows of `also_scored`, and make the parties."""
    data, aggregator, processes = completed.completion.after, aggregator_for(config), task.encoders.processes
    if not data.train and method.trained():
        raise UserError(
            f"Every training row was dropped, or lacks what {config.method.name} reads. "
            "Open fewer gaps under `missing`, or fill them under `completion`."
        )
    if config.privacy.is_on and not all(data.clients):
        raise UserError("A client has no row to train on, which its silence would tell. Use fewer clients.")
    held_out = held_out_rows(config, completed.completion)
    inference = inference_for(config, task, method)
    training, scored = rows_read(config, data, method)
    scored += [row for other in also_scored for row in scored_rows(other.after, method.modalities)]
    inference.feed.prepare(training, [*scored, *completed.probe])
    method.to(processes.device)

    stages = stages_for(guarantee_for(config, method, len(data.clients)), method, noise_key)
    setup = client_setup(config, task, inference, aggregator, stages)
    simulation = simulation_of(config, data, *held_out, setup, processes)
    if aggregator.training_mode == "centralised":
        simulation.trainers = [replace(simulation.clients[0], rows=data.train)]
    scoring, clients = scoring_for(config, task, bool(data.validation)), len(simulation.trainers)
    return server_for(config, scoring, inference, aggregator, stages, clients, completed.probe), simulation


def held_out_rows(config: Config, completion: Completion) -> tuple[list[HeldOut], HeldOut]:
    """Each client's, and those of the aggregate."""
    context = evaluation_context(config, completion)
    return build("scenario", config.scenario).held_out(context), context.all_rows()


def simulation_of(
    config: Config,
    data: FederatedData,
    held_out: Sequence[HeldOut],
    common: HeldOut,
    setup: ClientSetup,
    processes: Processes,
) -> Simulation:
    clients = [Client(number, rows, held_out[number], setup) for number, rows in enumerate(data.clients)]
    trainer = Trainer(setup.training, config.speed.together)
    return Simulation(clients, clients, common, setup, trainer, processes)
