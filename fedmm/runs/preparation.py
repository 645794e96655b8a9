"""The steps before training: data -> partition -> gaps -> completion."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from fedmm import registry
from fedmm.completion.agreement import Judge
from fedmm.completion.fill import CompletionSettings, Filler, gaps_of, unowned_gaps
from fedmm.completion.outcomes import Completion, apply
from fedmm.config.options import build
from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData, distribute
from fedmm.data.gaps import Missing
from fedmm.data.images.checking import remembered_in
from fedmm.data.objectives import Objective, objective_for
from fedmm.data.placeholders import fingerprint_as_read
from fedmm.data.rows import Modality, Row
from fedmm.data.sources.base import Source, Subject, template_sets
from fedmm.data.splits import Splits, load_splits
from fedmm.encoders.catalog import Encoders
from fedmm.evaluation.scenarios import Scenario
from fedmm.method import Method, Task
from fedmm.runs.assembly import strategy_for, weighted
from fedmm.runs.protection import check_privacy
from fedmm.runtimes.simulation.trainer import obstacle_to_vectorising
from fedmm.utils.devices import is_out_of_memory
from fedmm.utils.errors import UnsuitableModel, UserError, first_few
from fedmm.utils.hashing import digest, torch_seeded

UNREADABLE_SHARE = 0.05


@dataclass(frozen=True)
class Loaded:
    source: Source
    splits: Splits  # before any gap was simulated
    data: FederatedData
    scenario: Scenario

    @property
    def objective(self) -> Objective:
        return objective_for(len(self.data.class_names), self.splits.is_multi_label)

    @property
    def data_headline(self) -> str:
        usual = "macro_f1" if self.splits.is_multi_label else "accuracy"
        return self.source.options.metric or self.source.headline or usual

    @property
    def headline(self) -> str:
        """The score to report."""
        return self.data_headline if self.scenario.headline == "accuracy" else self.scenario.headline

    @property
    def taught_names(self) -> list[str]:
        return [self.data.class_names[label] for label in self.scenario.taught(len(self.data.class_names))]


def load_data(config: Config) -> Loaded:
    source: Source = build("dataset", config.data)
    partition = build("partition", config.partition)
    scenario: Scenario = build("scenario", config.scenario)
    clients, seed = config.federation.clients, config.seed
    place = digest(config.data.name, str(getattr(config.data, "root", "")))
    with remembered_in(config.cache_dir, place):
        splits = scenario.arrange(load_splits(source, seed, clients, partition.by_site), seed)
    if not splits.has_text and config.missing != Missing(
        **config.missing.model_dump(include={"image_share", "test_image_share", "dropout"})
    ):
        raise UserError(
            f"The dataset {config.data.name} has no text, so its rows have no modality to spare. "
            "Set missing.ratio=0, and leave out the rest of `missing`."
        )
    return Loaded(source, splits, distribute(splits, config.missing, partition, clients, seed), scenario)


def scored_as(config: Config, loaded: Loaded) -> Loaded:
    """The same rows, for settings that differ only in how they are scored."""
    source, partition = copy(loaded.source), build("partition", config.partition)
    source.options = source.options.model_copy(update=config.data.model_dump(include={"metric"}))
    data = distribute(loaded.splits, config.missing, partition, config.federation.clients, config.seed)
    return replace(loaded, source=source, data=data)


@dataclass(frozen=True)
class Completed:
    completion: Completion
    probe: list[Row]
    models: dict[str, Any]  # the generators' and the judge's, by setting

    def describe_probe(self) -> dict[str, int] | None:
        with_image = sum(row.is_available("image") for row in self.probe)
        return {"rows": len(self.probe), "with_image": with_image} if self.probe else None


def probe_for(config: Config, loaded: Loaded) -> Sequence[Row]:
    subject, probe_rows = loaded.source.subject, strategy_for(config).probe
    return probe_rows(loaded.taught_names, subject.kind if subject else None) if probe_rows else []


def digest_probe(probe: Sequence[Row]) -> str:
    # A probe row's id holds a file name and a line number, which do not affect the result.
    return digest([fingerprint_as_read(replace(row, id="")) for row in probe])


def complete_data(config: Config, loaded: Loaded, encoders: Encoders) -> Completed:
    _refuse_private_pictures(probe := probe_for(config, loaded), loaded.splits)
    return fill_gaps(config, loaded.data, loaded.source.subject, encoders, probe)


def fill_gaps(
    config: Config,
    data: FederatedData,
    subject: Subject | None,
    encoders: Encoders,
    probe: Sequence[Row] = (),
) -> Completed:
    return Imputation(config, subject, encoders).complete(data, probe)


class Imputation:
    """The generators and the judge. They store what they make where the encoders do, if those do."""

    def __init__(self, config: Config, subject: Subject | None, encoders: Encoders) -> None:
        self.config, agreement, cache_dir = config, config.completion.agreement, encoders.cache_dir
        self.filler = Filler(config.completion, config.modalities, subject, encoders, cache_dir)
        model, threshold = agreement.model, agreement.threshold
        self.judge = Judge(model, threshold, cache_dir, encoders.processes) if model else None

    def complete(self, data: FederatedData, probe: Sequence[Row] = ()) -> Completed:
        filler, generators = self.filler, self.filler.generators
        names: dict[str, str] = {each: getattr(self.config.completion, each).name for each in generators}
        completion = Completion(data, filler.fill(gaps_of(data)), names, self.config.modalities)
        probe = apply(probe, filler.fill(unowned_gaps(probe)))
        sources = [model for modality in sorted(filler.at_work) for model in generators[modality].models]
        if self.judge:
            completion = self.judge.review(completion)
            sources.append(self.judge.source)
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
    config: Config,
    class_names: Sequence[str],
    encoders: Encoders,
    templates: Mapping[str, str] | None = None,
    modalities: Sequence[Modality] | None = None,
    objective: Objective | None = None,
) -> Method:
    """The method as it stands before the first round."""
    personalised = registry.find("scenario", config.scenario.name).personalised
    read = tuple(modalities or config.modalities)
    task = Task(
        class_names,
        encoders,
        templates or template_sets(),
        personalised,
        read,
        objective or Objective(len(class_names)),
        config.privacy.is_by_row,
    )
    try:
        with torch_seeded(config.seed, "model"):
            method: Method = registry.find("method", config.method.name).for_task(task)(config.method, task)
    except UnsuitableModel as error:
        raise UserError(f"{config.method.name}: {error}") from error
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            f"{config.method.name} does not fit in memory. Lower its sizes under method."
        ) from error
    if not method.needs_all_modalities:
        vars(method)["modalities"] = read
    return method


def modalities_read(config: Config, loaded: Loaded) -> tuple[Modality, ...]:
    if not registry.find("method", config.method.name).needs_all_modalities:
        return tuple(each for each in config.modalities if _is_trained_on(each, config, loaded))
    if not loaded.splits.has_text and "text" in config.modalities:
        raise UserError(
            f"{config.method.name} reads texts, and the dataset {config.data.name} has none. Choose a method "
            "that needs none, such as gaussian, promptfl or fedvit; or set a table's data.columns.text."
        )
    return config.modalities


def _is_trained_on(modality: Modality, config: Config, loaded: Loaded) -> bool:
    if modality == "text" and not loaded.splits.has_text:
        return False
    is_generated = getattr(config.completion, modality) != getattr(CompletionSettings(), modality)
    is_secret = config.privacy.is_on  # whether any row has it
    return is_generated or is_secret or any(row.is_observed(modality) for row in loaded.data.train)


def warnings_about_inputs(loaded: Loaded, encoders: Encoders) -> list[str]:
    """About what the method's encoders, once it is built, cannot read."""
    numbers = [name for name in loaded.data.class_names if not any(map(str.isalpha, name))]
    if not encoders.reads_class_names or not numbers:
        return _unreadable_texts(loaded, encoders)
    return [
        f"Warning: the method reads the class names, and {first_few(numbers)} tell it nothing. "
        f"Name the classes with 'data.class_names={{{numbers[0]}: cat, ...}}'."
    ]


def _unreadable_texts(loaded: Loaded, encoders: Encoders) -> list[str]:
    """A warning, if the text model in use does not know the language or the script."""
    texts = [text for row in loaded.data.train for text in row.texts]
    sample = texts[:: len(texts) // 2000 + 1]
    if (count := encoders.count_unreadable(sample)) <= UNREADABLE_SHARE * len(sample):
        return []
    return [
        f"Warning: {count / len(sample):.0%} of the texts are mostly tokens that the text model "
        "does not know. Set encoders.text to a model of their language, or a multilingual one."
    ]


def _check_objective(config: Config, loaded: Loaded) -> None:
    kind, name = registry.find("method", config.method.name), config.method.name
    own = "Its loss must use batch.loss or batch.errors, and it must set follows_objective = True."
    if loaded.splits.is_multi_label and not (kind.takes_multi_label and kind.follows_objective):
        remedy = own if kind.takes_multi_label else "Choose a multimodal method, such as gaussian."
        raise UserError(f"{name} takes one label a row, and these rows have several. {remedy}")
    if config.optim.class_weights and not kind.follows_objective:
        raise UserError(f"{name} has a loss of its own, which ignores optim.class_weights. Leave that out.")
    if config.optim.class_weights and loaded.taught_names != loaded.data.class_names:
        raise UserError(f"optim.class_weights does not suit {config.scenario.name}. Leave it out.")
    check_metric(loaded.data_headline, loaded.objective)


def check_metric(metric: str, objective: Objective) -> None:
    if metric == "auroc" and objective.name == "single_label":
        raise UserError("data.metric=auroc needs a binary or a multi-label task. Choose another metric.")


def method_for(config: Config, loaded: Loaded, encoders: Encoders) -> Method:
    """The untrained method. What it cannot do is refused here, before any long work."""
    _check_objective(config, loaded)
    names, modalities = loaded.data.class_names, modalities_read(config, loaded)
    objective = weighted(config, loaded.objective, loaded.data.train, encoders.processes.device)
    method = build_method(config, names, encoders, loaded.source.templates, modalities, objective)
    check_privacy(config, method)
    if loaded.taught_names != loaded.data.class_names:
        method.use_classes(loaded.taught_names)
    if config.federation.directions and method.trained() and not method.prompt_tokens(dict(method.trained())):
        raise UserError(f"federation.directions compares CLIP prompts, and {config.method.name} has none.")
    obstacle = obstacle_to_vectorising(method, strategy_for(config).penalty, config.optim, config.precision)
    if obstacle and (config.speed.together or 1) > 1 and method.trained():
        raise UserError(f"Clients cannot be vectorised: {obstacle}. Leave speed.together out.")
    return method
