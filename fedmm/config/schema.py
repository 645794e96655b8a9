"""An experiment's settings. Each part owns its section; this puts them together."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    Field,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from fedmm import registry
from fedmm.completion.fill import CompletionSettings
from fedmm.data.gaps import Missing
from fedmm.data.rows import Modality
from fedmm.encoders.catalog import EncoderSettings
from fedmm.evaluation.metric_entries import MetricEntries
from fedmm.evaluation.metrics import METRICS
from fedmm.federation.optim import Optim
from fedmm.federation.privacy.masks import PUBLIC_KEY
from fedmm.federation.privacy.settings import Privacy
from fedmm.federation.server import FederationSettings
from fedmm.method import Method, SentSums
from fedmm.options import Choice, Location, Section, as_section, one_of
from fedmm.utils.cache import DEFAULT_CACHE
from fedmm.utils.devices import Precision


def _public_key(text: str) -> str:
    if not re.fullmatch(PUBLIC_KEY, text.strip().lower()):
        raise ValueError("give the last line that fedmm keygen printed, which has 64 digits and letters")
    return text.strip().lower()


Chosen = SerializeAsAny[Choice]
PublicKey = Annotated[str, AfterValidator(_public_key)]
DEFAULT_METHOD = "fedmvp"
# Where files and logs go, and how the same sums are made fast, have no bearing on the result.
PLACES = {"output", "cache_dir", "trackers", "speed"}
PART_KINDS = {  # the sections that choose a part by name
    "method": "method",
    "data": "dataset",
    "completion.image": "generator",
    "completion.text": "generator",
    "partition": "partition",
    "aggregator": "aggregator",
    "optim.schedule": "schedule",
    "scenario": "scenario",
}


class Speed(Section):
    together: PositiveInt | None = Field(
        None,
        description="Clients to vectorise. If unset: what fits on a GPU; on a CPU, only small models.",
    )


class Layers(Section):
    """The keys of a settings file that say what its other settings are laid over."""

    extends: str | None = Field(None, description="A preset, which the other settings are laid over.")
    per_method: dict[str, dict[str, Any]] | None = Field(
        None, description="By method: options, or other sections, that hold if that method is chosen."
    )


class Config(Section):
    """Every setting of one run, resolved."""

    removed: ClassVar[dict[str, str]] = {
        "short_run": "Take it out: its values are now FedMVP's defaults. "
        "For the paper's, which short_run=false gave, add extends=fedmvp-paper."
    }

    format: Literal[2] = Field(2, description="The version of the file's format.")
    seed: int = Field(0, description="Of the split, partition, gaps, first weights and batches.")
    output: Location = Field(
        Path("runs/fedmm"), description="The run folder. A named config or dataset gives its name."
    )
    cache_dir: Location = Field(DEFAULT_CACHE, description="Features and fills, shared between runs.")
    metrics: MetricEntries = Field(  # before `data`, whose check reads it
        (), description="Further ones of the `evaluate` library: names or scripts. `data.metric` may be one."
    )
    data: Annotated[Chosen, one_of("dataset", "demo")] = Choice(name="demo")
    missing: Missing = Missing()
    completion: CompletionSettings = CompletionSettings()
    encoders: EncoderSettings = EncoderSettings()
    partition: Annotated[Chosen, one_of("partition", "iid")] = Choice(name="iid")
    federation: FederationSettings = FederationSettings()
    aggregator: Annotated[Chosen, one_of("aggregator", "fedavg")] = Choice(name="fedavg")
    scenario: Annotated[Chosen, one_of("scenario", "global")] = Choice(name="global")
    method: Annotated[Chosen, one_of("method", DEFAULT_METHOD)] = Choice(name=DEFAULT_METHOD)
    optim: Optim = Optim()
    privacy: Privacy = Privacy()
    sites: dict[str, PublicKey] | None = Field(
        None, description="In a plan: each site's name and public key. With three or more, files are masked."
    )
    calibrate: bool = Field(
        True, description="Fit the probabilities to the validation rows, if there are any."
    )
    precision: Precision = Field("fp32", description="Of autocast; weights stay in float32.")
    speed: Speed = Speed()
    trackers: tuple[str, ...] = Field(("tensorboard",), description="Any of Accelerate's that are installed.")

    @model_validator(mode="before")
    @classmethod
    def _take_the_methods_defaults(cls, given: Any) -> Any:
        try:
            kind = registry.find("method", method_named(given))
        except ValueError:
            return given  # the method's own field will say what is wrong
        if not issubclass(kind, Method):
            return given
        defaults = {"optim": kind.optim_defaults, "missing": {"dropout": kind.default_dropout}}
        return {**given, **{key: overlay(own, given.get(key) or {}) for key, own in defaults.items()}}

    @field_validator("data", mode="wrap")
    @classmethod
    def _take_a_library_headline(
        cls, given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        """A dataset knows only our metrics. Any other name is checked once the library's are loaded."""
        metric = given.get("metric") if isinstance(given, dict) else None
        if not info.data.get("metrics") or not isinstance(metric, str) or metric in METRICS:
            return validate(given)
        return validate(given | {"metric": None}).model_copy(update={"metric": metric})

    @property
    def has_groups_at_clients(self) -> bool:
        """Whether a table names groups, and each is sure to stay at its client."""
        columns = getattr(self.data, "columns", None)
        is_plan = self.data.name == "table" and not getattr(self.data, "root", None)
        is_together = is_plan or self.partition.name == "column" or self.federation.clients == 1
        return bool(getattr(columns, "group", None)) and is_together

    @property
    def modalities(self) -> tuple[Modality, ...]:
        """Those that the method reads."""
        return registry.find("method", self.method.name).modalities

    @property
    def sent_sums(self) -> SentSums:
        """What a site is told that the method sends besides its parameters."""
        method = registry.find("method", self.method.name)
        return (self.has_stand_ins and method.sums_for_stand_ins) or method.sent_sums

    @property
    def has_stand_ins(self) -> bool:
        """They are fitted on the classes' sums, which client privacy does not give."""
        return self.completion.stand_ins and self.privacy.unit != "client"

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def differences_from(self, stored: Mapping[str, Any]) -> list[str]:
        """In what bears on the result. The stored settings are not validated, which would import plug-ins."""
        now, then = dict(flatten(self.model_dump(mode="json", exclude=PLACES))), flat_with_defaults(stored)
        return [
            f"{key} was {then[key]} and is now {now[key]}"
            for key in now
            if key not in _idle_keys(now) and then.get(key, now[key]) != now[key]
        ]


def method_named(settings: Mapping[str, Any]) -> str:
    method = as_section(settings.get("method") or {})
    return str(method.get("name", DEFAULT_METHOD)) if isinstance(method, dict) else ""


def flat_with_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings by dotted key, with the defaults of any that have been added since.

    A new setting's default must keep to what was done without it, or else come with a migration.
    """
    settings = dict(flatten(stored))
    defaults = dict(_defaults_of(Config))
    for key, kind in PART_KINDS.items():
        name = settings.get(f"{key}.name")
        if name in registry.PARTS[kind]:
            defaults[key] = _defaults_of(registry.find(kind, name).Options)
    return settings | {key: value for key, value in flatten(defaults) if key not in settings}


@cache
def _defaults_of(section: type[Section]) -> dict[str, Any]:
    optional = {name: field for name, field in section.model_fields.items() if not field.is_required()}
    return {name: to_jsonable_python(field.default) for name, field in optional.items()}


def protocol_of(settings: Mapping[str, Any], ignored: Sequence[str] = ("seed",)) -> dict[str, Any]:
    """The settings, by dotted key, in which runs must agree for their scores to be pooled."""
    flat = dict(flatten(settings))
    # These are judged by what they led to: the rows' fingerprints, and the prefix that was added.
    ignored = (*ignored, "data.legacy", "calibrate", "encoders.text_prefix", *_idle_keys(flat))
    return {
        key: value
        for key, value in flat.items()
        if key.partition(".")[0] not in PLACES and key not in ignored
    }


def _idle_keys(flat: Mapping[str, Any]) -> list[str]:
    """`privacy.exact` only permits. Where each site is a client, their number is the table's to say."""
    is_by_site = flat["partition.name"] == "column" and not flat.get("data.shots_per_client")
    return ["privacy.exact", "federation.clients"] if is_by_site else ["privacy.exact"]


def nested(key: str, value: Any) -> Any:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def overlay(base: Any, top: Any, tell: Callable[[str], None] = lambda _: None, path: str = "") -> Any:
    """`top` laid over `base`. A section whose name changes drops the old part's options, and tells of it."""
    if isinstance(base, dict) or isinstance(top, dict):
        base, top = as_section(base), as_section(top)
    if not isinstance(base, dict) or not isinstance(top, dict):
        return top
    if base.get("name") is not None and top.get("name") is None:  # null leaves the part to be named elsewhere
        top = {**top, "name": base["name"]}
    if base.get("name") is not None and top.get("name", base["name"]) != base["name"]:
        if dropped := sorted(base.keys() - top.keys()):
            tell(f"{path}name is now {top['name']}, which resets its options: {', '.join(dropped)}.")
        return top
    return base | {
        key: overlay(base[key], value, tell, f"{path}{key}.") if key in base else value
        for key, value in top.items()
    }


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
