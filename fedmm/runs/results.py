"""The content of results.json. It holds figures about rows, but no row, and no row's name.

Besides what their names say:
- `answers` has the best constant answer's scores, and how many classes were never predicted.
- `by_pattern` has, for `all` and each prefix, an `interval`, `by_class`, the `confusion` as shares of each
  true class, the most `confused` pairs, and `reliability` bins.
- `labels_by_client` has pairs of a label and its rows, in a simulation without privacy.
- `missing`, `missing_test` and `filled_test` count the rows that lacked a modality, or had it imputed.
- `features` has each encoder's `encoded` and `reused` counts, and `probe` the CKA probe's rows.
- `fingerprints` and `held_out` are digests of the rows, their split, partition, gaps and fills.
- `by_class` has the `precision`, `recall`, `f1` and `rows` of each class that occurs or is predicted.
- `communicated_values` counts both directions, and `cut_texts` the texts that were longer than a model reads.
- `models` has the revisions, and `versions` the libraries' and fedmm's `build`.
- `checksums` are of the model's tensors and of rounds.jsonl, so a damaged or another run's file is refused.

At real sites, most of the keys that describe training rows are null.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, model_serializer

from fedmm import registry
from fedmm.data.fields import FieldValues
from fedmm.data.objectives import ObjectiveName
from fedmm.data.rows import InputKind, Modality
from fedmm.data.sources.base import Subject
from fedmm.evaluation.scenarios import Global, PersonalModel, Scenario
from fedmm.federation.privacy.settings import Unit

Metrics = dict[str, int | float | None]  # by name, with a prefix for a part of the rows
Figures = dict[str, Any]  # of one class, site or pattern


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ModelUsed(_Record):
    name: str
    revision: str
    # Of a text model that pools in its own way. Older runs lack them.
    pooling: str | None = None
    length: int | None = None  # the most tokens that it reads at once
    lower_case: bool | None = None  # true if fedmm lower-cased its texts, as it does for SigLIP 2

    @model_serializer(mode="wrap")
    def _without_absent_keys(self, serialize: Any) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value is not None}


class Scale(_Record):
    """The multiple of the logits for one pattern of missing inputs, and the validation rows behind it."""

    scale: PositiveFloat
    rows: int


class PrivacySpent(_Record):
    epsilon: float
    delta: float
    unit: Unit
    noise: Literal["clients", "server"]
    noise_multiplier: float  # for rows that were not released before
    releases: int
    clip: float | None


class Federation(_Record):
    """How real sites took part."""

    by: Literal["files", "network"]
    sites: list[str]
    absent: dict[str, int] = {}  # how many rounds each site missed
    lacks_private_tensors: bool = False  # if part of the model stayed at the sites
    id: str | None = None  # of a federation over a network
    site: str | None = None  # in a site's own folder, its name
    is_masked: bool = False
    releases: list[str] = []  # by files: the entries of the sites' ledgers that the model was made from
    test_fraction: float | None = None  # that sites held out of a table with no split column


class RowCounts(_Record):
    """Sites under privacy do not tell how many rows they train on."""

    train: int | None = None
    trained_on: int | None = None
    validation: int = 0
    test: int


class Lacking(_Record):
    """The classes that had no training row of a modality, and their scores from that modality alone.

    A score is the accuracy; or, with several labels a row, the macro-F1.
    """

    classes: list[str]
    filled: int | None = None  # their training rows that a generator gave it; unknown at real sites
    rows: int = 0  # their test rows that have the modality
    score: float | None = None
    others_score: float | None = None
    share: float = 0  # that these classes have in the score over all classes


class ChosenRound(_Record):
    round: int
    metrics: Metrics


class Checksums(_Record):
    model: str
    rounds: int


class Scores(_Record):
    """What a run and a later evaluation of it have in common."""

    method: str
    method_options: dict[str, Any]
    classes: list[str]
    objective: ObjectiveName
    headline: str
    metrics: Metrics
    interval: list[float] | None = None
    answers: Metrics | None = None
    by_class: dict[str, Figures] | None = None
    by_pattern: dict[str, Figures] | None = None
    by_client: list[Figures] | None = None
    by_domain: dict[str, Figures] | None = None
    by_site: dict[str, Figures] | None = None
    calibration: dict[str, Scale] | None = None
    warnings: list[str] = []
    data_notes: list[str] = []
    rounds: PositiveInt
    rows: RowCounts
    missing_test: dict[str, int] | None = None
    filled_test: dict[str, int] | None = None
    sites: list[str] | None = None
    federation: Federation | None = None
    privacy: PrivacySpent | None = None
    personal_model: PersonalModel | None = None
    synthetic_data: bool
    models: dict[str, ModelUsed]
    versions: dict[str, str] = {}
    config: dict[str, Any]

    @property
    def scenario(self) -> type[Scenario]:
        """Only ours are looked up, so that to read results never imports anything that they name."""
        name = self.config["scenario"]["name"]
        return registry.find("scenario", name) if name in registry.PARTS["scenario"] else Global

    @property
    def metric(self) -> str:
        """The headline, unless that is made of several scores."""
        return "accuracy" if self.scenario.headline_parts else self.headline

    @property
    def scales(self) -> dict[str, float]:
        return {pattern: own.scale for pattern, own in (self.calibration or {}).items()}

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class Results(Scores):
    """Of a finished run, be it a simulation, a coordinator's, a site's or one combined from files."""

    validation: Metrics | None = None
    validation_selected: ChosenRound | None
    best_on_test: ChosenRound | None
    seconds: float
    trained_values: int
    communicated_values: int
    diverged_updates: int
    modalities: list[Modality] | None = None
    inputs: dict[Modality, InputKind] | None = None  # their kinds, for records
    fields: dict[Modality, FieldValues] | None = None
    views: int | str | None = None
    templates: dict[str, str] | None = None
    subject: Subject | str | None = None  # or the name of the plug-in dataset that knows it
    text_prefix: str = ""
    missing: dict[str, int] | None = None
    lacking: dict[Modality, Lacking] | None = None
    stand_ins: list[Modality] = []  # those that had any
    labels_by_client: list[list[tuple[int, int]]] | None = None
    features: dict[str, dict[str, int]] | None = None
    cut_texts: int | None = None
    probe: dict[str, int] | None = None
    fingerprints: dict[str, str]
    held_out: dict[str, str] | None = None
    machine: dict[str, Any] | None = None
    checksums: Checksums | None = None


class Evaluated(_Record):
    run: str
    table: str | None
    overrides: list[str]


class Evaluation(Scores):
    """What `fedmm evaluate` writes."""

    class Gain(_Record):
        """The headline of real sites' shared model, and of one fitted on the table's training rows alone."""

        shared: float
        own: float
        difference: float  # shared minus own
        interval: list[float] | None  # of the difference, paired; a single row or group gives none
        verdict: Literal["gained", "lost", "unclear"]
        trained_on: int  # the own model's rows

    class Unfamiliar(_Record):
        """The rows that the model flags as unlike its training rows."""

        rows: int  # that were judged, with those of classes that the model lacks
        share: float
        by_input: dict[Modality, float]
        rest: Metrics  # of the rows that are not flagged, and are of the model's classes
        unknown_class_rows: int
        unknown_class_share: float | None

    evaluation: Evaluated
    completion: dict[str, Any] | None
    gain: Gain | None = None
    unfamiliar: Unfamiliar | None = None


def scores_in(record: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Scores` that come from the record of a scored round."""
    names = ("metrics", "interval", "answers", "by_class", "by_pattern", "by_client", "by_domain", "by_site")
    return {name: record.get(name) for name in names}
