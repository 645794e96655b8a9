"""A simulation's data: loaded, split, dealt to clients, and given its simulated gaps."""

from copy import copy
from dataclasses import dataclass, replace

from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData, distribute
from fedmm.data.gaps import Missing
from fedmm.data.images.checking import remembered_in
from fedmm.data.leaks import Note
from fedmm.data.rows import are_usual
from fedmm.data.sources.base import Source
from fedmm.data.splits import Splits, load_splits
from fedmm.encoders.catalog import Encoders
from fedmm.evaluation.scenarios import Scenario
from fedmm.options import build
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import digest

UNREADABLE_SHARE = 0.05


@dataclass(frozen=True)
class Dataset:
    source: Source
    splits: Splits  # before any gap was simulated
    data: FederatedData
    scenario: Scenario

    @property
    def taught_names(self) -> list[str]:
        return [self.data.class_names[label] for label in self.scenario.taught(len(self.data.class_names))]


def load_data(config: Config) -> Dataset:
    source: Source = build("dataset", config.data)
    partition = build("partition", config.partition)
    scenario: Scenario = build("scenario", config.scenario)
    clients, seed = config.federation.clients, config.seed
    place = digest(config.data.name, str(getattr(config.data, "root", "")))
    with remembered_in(config.cache_dir, place):
        splits = scenario.arrange(load_splits(source, seed, clients, partition.by_site), seed)
    idle = config.missing.model_dump(include={"image_share", "test_image_share", "dropout"})
    simulates_gaps = config.missing != Missing(**idle)
    if simulates_gaps and not are_usual(splits.inputs):
        raise UserError(
            "Gaps are simulated only for one image and one text. Leave `missing` out: these records are "
            "scored without each input in any case."
        )
    if simulates_gaps and not splits.has_text:
        raise UserError(
            f"The dataset {config.data.name} has no text, so its rows have no modality to spare. "
            "Set missing.ratio=0, and leave out the rest of `missing`."
        )
    return Dataset(source, splits, distribute(splits, config.missing, partition, clients, seed), scenario)


def scored_as(config: Config, dataset: Dataset) -> Dataset:
    """The same rows, for settings that differ only in how they are scored."""
    source, partition = copy(dataset.source), build("partition", config.partition)
    source.options = source.options.model_copy(update=config.data.model_dump(include={"metric"}))
    data = distribute(dataset.splits, config.missing, partition, config.federation.clients, config.seed)
    return replace(dataset, source=source, data=data)


def warnings_about_inputs(dataset: Dataset, encoders: Encoders) -> list[Note]:
    """About what the method's encoders, once it is built, cannot read."""
    numbers = [name for name in dataset.data.class_names if not any(map(str.isalpha, name))]
    unread = [Note(f"The method reads only the first model of {setting}.") for setting in encoders.unread()]
    if not encoders.reads_class_names or not numbers:
        return [*unread, *map(Note, _unreadable_texts(dataset, encoders))]
    text = (
        f"Warning: the method reads the class names, and {first_few(numbers)} tell it nothing. "
        f"Name the classes with 'data.class_names={{{numbers[0]}: cat, ...}}'."
    )
    return [*unread, Note(text)]


def _unreadable_texts(dataset: Dataset, encoders: Encoders) -> list[str]:
    """A warning, if the text model in use does not know the language or the script."""
    texts = [text for row in dataset.data.train for text in row.all_texts]
    sample = texts[:: len(texts) // 2000 + 1]
    count = encoders.count_unreadable(sample)
    if count <= UNREADABLE_SHARE * len(sample):
        return []
    return [
        f"Warning: {count / len(sample):.0%} of the texts are mostly tokens that the text model "
        "does not know. Set encoders.text to a model of their language, or a multilingual one."
    ]
