"""The steps before training: data -> partition -> gaps -> completion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedmm import registry
from fedmm.completion.agreement import Judge
from fedmm.completion.fill import Filler, gaps_of, unowned_gaps
from fedmm.completion.outcomes import Completion, apply
from fedmm.config.options import build
from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData, distribute
from fedmm.data.gaps import Missing
from fedmm.data.rows import Row
from fedmm.data.sources.base import Source, Subject, template_sets
from fedmm.data.splits import Splits, load_splits
from fedmm.encoders.catalog import Encoders
from fedmm.evaluation.scenarios import Scenario
from fedmm.method import Method, Task
from fedmm.runs.assembly import strategy_for
from fedmm.runtimes.simulation.trainer import obstacle_to_vectorising
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import torch_seeded


@dataclass(frozen=True)
class Loaded:
    source: Source
    splits: Splits  # before any gap was simulated
    data: FederatedData
    scenario: Scenario

    @property
    def taught_names(self) -> list[str]:
        return [self.data.class_names[label] for label in self.scenario.taught(len(self.data.class_names))]


def load_data(config: Config) -> Loaded:
    source: Source = build("dataset", config.data)
    partition = build("partition", config.partition)
    scenario: Scenario = build("scenario", config.scenario)
    clients, seed = config.federation.clients, config.seed
    splits = scenario.arrange(load_splits(source, seed, clients, partition.by_site), seed)
    if not splits.has_text and config.missing != Missing(image_share=config.missing.image_share):
        raise UserError(
            f"The dataset {config.data.name} has no text, so its rows have no modality to spare. "
            "Set missing.ratio=0, and leave out the rest of `missing`."
        )
    data = distribute(splits, config.missing, partition, clients, seed)
    return Loaded(source, splits, data, scenario)


@dataclass(frozen=True)
class Completed:
    completion: Completion
    probe: list[Row]
    models: dict[str, Any]  # the generators' and the judge's, by setting

    def describe_probe(self) -> dict[str, int] | None:
        with_image = sum(row.shows("image") for row in self.probe)
        return {"rows": len(self.probe), "with_image": with_image} if self.probe else None


def complete_data(config: Config, loaded: Loaded, encoders: Encoders) -> Completed:
    subject, probe_rows = loaded.source.subject, strategy_for(config).probe
    probe = probe_rows(loaded.taught_names, subject.kind if subject else None) if probe_rows else []
    _refuse_private_pictures(probe, loaded.splits)
    return fill_gaps(config, loaded.data, subject, encoders, probe)


def fill_gaps(
    config: Config,
    data: FederatedData,
    subject: Subject | None,
    encoders: Encoders,
    probe: Sequence[Row] = (),
) -> Completed:
    modalities, agreement = config.modalities, config.completion.agreement
    model, threshold = agreement.model, agreement.threshold
    filler = Filler(config.completion, modalities, subject, encoders, config.cache_dir)
    judge = Judge(model, threshold, config.cache_dir, encoders.processes) if model else None
    names: dict[str, str] = {
        modality: getattr(config.completion, modality).name for modality in filler.generators
    }
    completion = Completion(data, filler.fill(gaps_of(data)), names, modalities)
    probe = apply(probe, filler.fill(unowned_gaps(probe)))
    sources = [model for modality in sorted(filler.at_work) for model in filler.generators[modality].models]
    if judge:
        completion = judge.review(completion)
        sources.append(judge.source)
    return Completed(completion, probe, {source.setting: source.describe() for source in sources})


def _refuse_private_pictures(probe: Sequence[Row], splits: Splits) -> None:
    if pictures := [row.image for row in probe if row.image]:
        private = {row.image.digest for row in (*splits.train, *splits.validation, *splits.test) if row.image}
        if shared := [picture.name for picture in pictures if picture.digest in private]:
            raise UserError(
                f"The probe set must be public, but it has pictures of the dataset's own rows: "
                f"{first_few(shared)}. Take them out of aggregator.probe."
            )


def build_method(
    config: Config, class_names: Sequence[str], encoders: Encoders, templates: Mapping[str, str] | None = None
) -> Method:
    """The method as it stands before the first round."""
    personalised = registry.find("scenario", config.scenario.name).personalised
    task = Task(class_names, encoders, templates or template_sets(), personalised)
    with torch_seeded(config.seed, "model"):
        method: Method = build("method", config.method, task)
    return method


def method_for(config: Config, loaded: Loaded, encoders: Encoders) -> Method:
    """The untrained method. What it cannot do is refused here, before any long work."""
    if not loaded.splits.has_text and "text" in config.modalities:
        raise UserError(
            f"{config.method.name} reads texts, and the dataset {config.data.name} has none. Choose a method "
            "that reads only images, such as promptfl or fedvit; or set a table's data.columns.text."
        )
    method = build_method(config, loaded.data.class_names, encoders, loaded.source.templates)
    if loaded.taught_names != loaded.data.class_names:
        method.use_classes(loaded.taught_names)
    if config.federation.directions and method.trained() and not method.prompt_tokens(dict(method.trained())):
        raise UserError(f"federation.directions compares CLIP prompts, and {config.method.name} has none.")
    obstacle = obstacle_to_vectorising(method, strategy_for(config).penalty, config.optim, config.precision)
    if obstacle and (config.speed.together or 1) > 1 and method.trained():
        raise UserError(f"Clients cannot be vectorised: {obstacle}. Leave speed.together out.")
    return method
