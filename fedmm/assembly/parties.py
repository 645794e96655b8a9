"""From a config and a method to the server and the clients, be they simulated or at real sites."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from fedmm.assembly.further_metrics import library_metrics_for
from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData
from fedmm.data.rows import MODALITIES, Row
from fedmm.encoders.feed import Feed
from fedmm.evaluation.calibration import Scales
from fedmm.evaluation.evaluator import Audience, Evaluator
from fedmm.evaluation.explanation import Explainer, explain
from fedmm.evaluation.inference import Inference
from fedmm.evaluation.scenarios import EvaluationContext, PersonalModel, Scenario, scored_rows
from fedmm.evaluation.scoring import Scoring
from fedmm.federation.aggregators.base import Aggregator, private_names
from fedmm.federation.client import ClientSetup
from fedmm.federation.probe import Probe
from fedmm.federation.server import Server
from fedmm.federation.stages import UpdateStage
from fedmm.federation.state import State
from fedmm.federation.training import LocalTraining
from fedmm.method import BaseMethod, FeatureModel, Method
from fedmm.method.tensors import read_from
from fedmm.options import build
from fedmm.task import Task


def aggregator_for(config: Config) -> Aggregator:
    return build("aggregator", config.aggregator)


def inference_for(config: Config, task: Task, method: BaseMethod) -> Inference:
    """The one way from rows to batches, in training, scoring and prediction."""
    views = 1 if config.encoders.views == "live" and not method.takes_steps else config.encoders.views
    device = task.encoders.processes.device
    feed = Feed(method.inputs, views, config.seed, device, config.encoders.augmentation, task.objective)
    return Inference(method, feed, config.precision)


def explainer_for(config: Config, task: Task, method: BaseMethod, scales: Scales) -> Explainer | None:
    """It explains by whichever model the method holds, if the method can explain at all."""
    if not isinstance(method, FeatureModel):
        return None
    return partial(explain, inference_for(config, task, method), class_names=task.class_names, scales=scales)


def dropout_for(config: Config, method: BaseMethod) -> float:
    return config.missing.dropout if len(method.modalities) > 1 and method.takes_steps else 0


def rows_read(config: Config, data: FederatedData, method: BaseMethod) -> tuple[list[Row], list[Row]]:
    """Those that are trained on, and those that are scored."""
    training = data.train if method.trained() else []
    if training and dropout_for(config, method):
        training += [training[0].without(modality) for modality in MODALITIES]  # for their stand-ins
    return training, scored_rows(data, method.modalities)


def evaluation_context(config: Config, completion: Completion) -> EvaluationContext:
    holdings = [Counter((row.label, row.domain) for row in rows) for rows in completion.before.clients]
    return EvaluationContext(completion.after, holdings, config.seed)


def scoring_for(config: Config, task: Task, has_validation_rows: bool) -> Scoring:
    calibrates = config.calibrate and has_validation_rows and not config.privacy.is_on
    return Scoring(build("scenario", config.scenario), task, calibrates, library_metrics_for(config, task))


def personal_model_for(config: Config, method: BaseMethod, aggregator: Aggregator) -> PersonalModel | None:
    scenario: Scenario = build("scenario", config.scenario)
    adapts = isinstance(method, Method) and method.adapts
    chosen = scenario.personal_model(adapts or bool(private_names(method, aggregator)))
    if chosen == "local" and (aggregator.training_mode == "centralised" or not method.takes_steps):
        return "adapted"  # no client trains a model of its own
    return chosen


def client_setup(
    config: Config,
    task: Task,
    inference: Inference,
    aggregator: Aggregator,
    stages: Sequence[UpdateStage] = (),
    audience: Audience = "owner",
) -> ClientSetup:
    """Like the server, it takes its tensors from a method that has not trained yet."""
    method = inference.method
    training = LocalTraining(
        method,
        inference.feed,
        config.optim,
        config.federation.local_epochs,
        config.precision,
        aggregator.client_penalty,
        dropout=dropout_for(config, method),
        by_modality=config.federation.by_modality,
        stages=stages,
    )
    evaluator = Evaluator(inference, build("scenario", config.scenario), task.class_names, audience)
    untrained = read_from(method, private_names(method, aggregator))
    return ClientSetup(
        training, evaluator, aggregator, untrained, personal_model_for(config, method, aggregator)
    )


def server_for(
    config: Config,
    scoring: Scoring,
    inference: Inference,
    aggregator: Aggregator,
    stages: Sequence[UpdateStage],
    clients: int,
    probe: Sequence[Row] = (),
) -> Server:
    method = inference.method
    untrained = read_from(method, private_names(method, aggregator))
    shared_names = (name for name in method.trained() if name not in untrained)
    return Server(
        State(read_from(method, shared_names, inference.feed.device)),
        method,
        aggregator,
        stages,
        scoring,
        Probe(probe, inference, untrained, config.optim.batch_size),
        config.federation,
        config.optim,
        clients,
        config.seed,
        scoring.task.encoders.processes,
    )
