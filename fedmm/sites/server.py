"""The server of a real federation, by files or over a network."""

from fedmm.assembly.imputation import Imputation
from fedmm.assembly.parties import aggregator_for, inference_for, scoring_for, server_for
from fedmm.assembly.privacy import guarantee_for, masking_for, stages_for
from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData
from fedmm.federation.server import Server
from fedmm.method import BaseMethod
from fedmm.task import Task


def server_of(
    config: Config, task: Task, method: BaseMethod, sites: int, noise_key: bytes | None = None
) -> Server:
    """It has no rows but the public ones of a probe."""
    aggregator, inference = aggregator_for(config), inference_for(config, task, method)
    probe = aggregator.probe_rows(task.class_names, None)
    if probe:
        nothing = FederatedData(list(task.class_names), [], [], [])
        probe = Imputation(config, None, task.class_names, task.encoders).complete(nothing, (), probe).probe
        inference.feed.prepare(fixed=probe)
    stages = [
        *stages_for(guarantee_for(config, method, sites), method, noise_key),
        masking_for(config, method),
    ]
    scoring = scoring_for(config, task, has_validation_rows=True)  # only the sites know, so it asks them
    return server_for(config, scoring, inference, aggregator, stages, sites, probe)
