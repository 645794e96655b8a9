"""From a config and a method to the server, the clients, and a simulation of both."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from fedmm.compat.aggregators import as_strategy, introduce
from fedmm.completion.outcomes import Completion
from fedmm.config.options import build
from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData
from fedmm.data.objectives import Objective, objective_for
from fedmm.data.rows import MODALITIES, Row
from fedmm.encoders.feed import Feed
from fedmm.evaluation.evaluator import Evaluator
from fedmm.evaluation.inference import Inference
from fedmm.evaluation.scenarios import EvaluationContext, HeldOut, PersonalModel, Scenario, scored_rows
from fedmm.evaluation.scoring import Scoring
from fedmm.federation.client import Client, ClientSetup
from fedmm.federation.probe import Probe
from fedmm.federation.server import Server
from fedmm.federation.state import State
from fedmm.federation.strategies import Strategy
from fedmm.federation.training import LocalTraining
from fedmm.method import Method, read_from
from fedmm.runs.protection import guarantee_for, protected
from fedmm.runtimes.simulation.runtime import Simulation
from fedmm.runtimes.simulation.trainer import Trainer
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes


def strategy_for(config: Config) -> Strategy:
    return as_strategy(build("aggregator", config.aggregator))


def inference_for(
    config: Config, method: Method, device: torch.device, objective: Objective | None = None
) -> Inference:
    """The one way from rows to batches, in training, scoring and prediction."""
    views = 1 if config.encoders.views == "live" and not method.takes_steps else config.encoders.views
    feed = Feed(method.inputs, views, config.seed, device, config.encoders.augmentation, objective)
    return Inference(method, feed, config.precision)


def weighted(config: Config, objective: Objective, rows: Sequence[Row], device: torch.device) -> Objective:
    """Class weights come from the sum of the clients' label counts."""
    return objective.balanced(rows, device) if config.optim.class_weights else objective


def dropout_for(config: Config, method: Method) -> float:
    return config.missing.dropout if len(method.modalities) > 1 and method.takes_steps else 0


def rows_read(config: Config, data: FederatedData, method: Method) -> tuple[list[Row], list[Row]]:
    """Those that are trained on, and those that are scored."""
    training = data.train if method.trained() else []
    if training and dropout_for(config, method):
        training += [training[0].without(modality) for modality in MODALITIES]  # for their stand-ins
    return training, scored_rows(data, method.modalities)


def evaluation_context(config: Config, completion: Completion) -> EvaluationContext:
    holdings = [Counter((row.label, row.domain) for row in rows) for rows in completion.before.clients]
    return EvaluationContext(completion.after, holdings, config.seed)


def personal_model_for(config: Config, method: Method, strategy: Strategy) -> PersonalModel | None:
    scenario: Scenario = build("scenario", config.scenario)
    chosen = scenario.personal_model(bool(strategy.private_names(method)) or method.adapts)
    has_local_models = strategy.mode != "centralised" and method.takes_steps
    return chosen if has_local_models else chosen and "adapted"


def client_setup(
    config: Config,
    inference: Inference,
    strategy: Strategy,
    class_names: Sequence[str],
) -> ClientSetup:
    """Like the server, it takes its tensors from a method that has not trained yet."""
    method, epochs = inference.method, config.federation.local_epochs
    scenario: Scenario = build("scenario", config.scenario)
    untrained = read_from(method, strategy.private_names(method))
    personal_model = personal_model_for(config, method, strategy)
    dropout, by_modality = dropout_for(config, method), config.federation.by_modality
    training = LocalTraining(
        method,
        inference.feed,
        config.optim,
        epochs,
        config.precision,
        strategy.penalty,
        dropout=dropout,
        by_modality=dropout > 0 if by_modality is None else by_modality,
    )
    evaluator = Evaluator(inference, scenario, class_names)
    return ClientSetup(
        training, evaluator, strategy.stages, untrained, personal_model, strategy.mode == "local"
    )


def server_for(
    config: Config,
    inference: Inference,
    strategy: Strategy,
    scoring: Scoring,
    clients: int,
    probe: Sequence[Row] = (),
) -> Server:
    method = inference.method
    untrained = read_from(method, strategy.private_names(method))
    shared = read_from(
        method, (name for name in method.trained() if name not in untrained), inference.feed.device
    )
    return Server(
        State(shared),
        method,
        strategy,
        scoring,
        Probe(probe, inference, untrained, config.optim.batch_size),
        config.federation,
        config.optim,
        clients,
        config.seed,
    )


def simulate(
    config: Config,
    method: Method,
    completion: Completion,
    probe: Sequence[Row],
    processes: Processes,
    metric: str = "accuracy",
    also_scored: Sequence[Completion] = (),
    noise_key: bytes | None = None,
) -> tuple[Server, Simulation]:
    """Encode what the rounds will read, and put their parts together."""
    data, strategy = completion.after, strategy_for(config)
    if not data.train and method.trained():
        raise UserError(
            f"Every training row was dropped, or lacks what {config.method.name} reads. "
            "Open fewer gaps under `missing`, or fill them under `completion`."
        )
    if config.privacy.is_on and not all(data.clients):
        raise UserError("A client has no row to train on, which its silence would tell. Use fewer clients.")
    strategy = protected(strategy, guarantee_for(config, method, len(data.clients)), noise_key)
    held_out, common = held_out_rows(config, completion)
    objective = objective_for(len(data.class_names), data.test[0].labels is not None)
    objective = weighted(config, objective, data.train, processes.device)
    inference = inference_for(config, method, processes.device, objective)
    training, scored = rows_read(config, data, method)
    scored += [row for other in also_scored for row in scored_rows(other.after, method.modalities)]
    inference.feed.prepare(training, [*scored, *probe])
    method.to(processes.device)

    setup = client_setup(config, inference, strategy, data.class_names)
    simulation = simulation_of(config, data, held_out, common, setup, processes)
    if strategy.mode == "centralised":
        simulation.trainers = [replace(simulation.clients[0], rows=data.train)]
    introduce(strategy, simulation)
    scoring = scoring_for(config, data, metric)
    return server_for(config, inference, strategy, scoring, len(simulation.trainers), probe), simulation


def scoring_for(config: Config, data: FederatedData, metric: str) -> Scoring:
    calibrates = config.calibrate and bool(data.validation) and not config.privacy.is_on
    return Scoring(build("scenario", config.scenario), data.class_names, metric, calibrates)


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
    return Simulation(
        clients, clients, common, setup, Trainer(setup.training, config.speed.together), processes
    )
