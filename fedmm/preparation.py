"""The steps before training: data -> partition -> gaps -> completion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fedmm import registry
from fedmm.completion.agreement import Judge
from fedmm.completion.fill import Filler, gaps_of, unowned_gaps
from fedmm.completion.outcomes import Completion, apply
from fedmm.config import Config
from fedmm.data.federated import FederatedData, distribute
from fedmm.data.gaps import Missing
from fedmm.data.rows import Row
from fedmm.data.source import Source
from fedmm.data.splits import Splits, load_splits
from fedmm.encoders.catalog import Encoders
from fedmm.errors import UserError, first_few
from fedmm.evaluation.scenarios import Scenario
from fedmm.federation.aggregator import Aggregator
from fedmm.options import build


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
    scenario: Scenario = build("scenario", config.scenario)
    clients, seed = config.federation.clients, config.seed
    splits = scenario.arrange(load_splits(source, seed, clients), seed)
    if not source.has_text and config.missing != Missing(image_share=config.missing.image_share):
        raise UserError(
            f"The dataset {config.data.name} has no text, so its rows have no modality to spare. "
            "Set missing.ratio=0, and leave out the rest of `missing`."
        )
    data = distribute(splits, config.missing, build("partition", config.partition), clients, seed)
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
    subject, agreement = loaded.source.subject, config.completion.agreement
    modalities = registry.find("method", config.method.name).modalities
    if "text" in modalities and not loaded.source.has_text:
        raise UserError(
            f"{config.method.name} reads texts, and the dataset {config.data.name} has none. "
            "Choose a method that reads only images, such as promptfl or fedvit."
        )
    filler = Filler(config.completion, modalities, subject, encoders, config.cache_dir)
    judge = (
        Judge(agreement.model, agreement.threshold, config.cache_dir, encoders.processes)
        if agreement.model
        else None
    )
    aggregator: Aggregator = build("aggregator", config.aggregator)
    probe = aggregator.probe(loaded.taught_names, subject.kind if subject else None)
    _refuse_private_pictures(probe, loaded.splits)

    names: dict[str, str] = {
        modality: getattr(config.completion, modality).name for modality in filler.generators
    }
    completion = Completion(loaded.data, filler.fill(gaps_of(loaded.data)), names, modalities)
    probe = apply(probe, filler.fill(unowned_gaps(probe)))
    sources = [model for modality in sorted(filler.at_work) for model in filler.generators[modality].models]
    if judge:
        completion = judge.review(completion)
        sources.append(judge.source)
    return Completed(completion, probe, {source.setting: source.describe() for source in sources})


def _refuse_private_pictures(probe: Sequence[Row], splits: Splits) -> None:
    if pictures := [row.image for row in probe if row.image]:
        private = {row.picture.digest for row in (*splits.train, *splits.validation, *splits.test)}
        if shared := [picture.name for picture in pictures if picture.digest in private]:
            raise UserError(
                f"The probe set must be public, but it has pictures of the dataset's own rows: "
                f"{first_few(shared)}. Take them out of aggregator.probe."
            )
