"""An experiment's settings. Each part owns its section; this puts them together."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, SerializeAsAny, model_validator
from pydantic_core import to_jsonable_python

from fedmm import registry
from fedmm.completion.fill import CompletionSettings
from fedmm.config.options import Choice, Location, Section, as_section, one_of
from fedmm.data.gaps import Missing
from fedmm.data.rows import Modality
from fedmm.encoders.catalog import EncoderSettings
from fedmm.federation.optim import Optim
from fedmm.federation.privacy.settings import Privacy
from fedmm.federation.server import FederationSettings
from fedmm.utils.cache import DEFAULT_CACHE
from fedmm.utils.devices import Precision

Chosen = SerializeAsAny[Choice]
DEFAULT_METHOD = "fedmvp"
# Where files and logs go, and how the same sums are made fast, have no bearing on the result.
PLACES = {"output", "cache_dir", "trackers", "speed"}


class Speed(Section):
    together: PositiveInt | None = Field(
        None,
        description="Clients to vectorise. If unset: what fits on a GPU; on a CPU, only small models.",
    )


class Config(Section):
    format: Literal[1] = Field(1, description="The version of the file's format.")
    seed: int = Field(0, description="Of the split, partition, gaps, first weights and batches.")
    output: Location = Field(
        Path("runs/fedmm"), description="The run folder. A named config or dataset gives its name."
    )
    cache_dir: Location = Field(DEFAULT_CACHE, description="Features and fills, shared between runs.")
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
    calibrate: bool = Field(
        True, description="Fit the probabilities to the validation rows, if there are any."
    )
    precision: Precision = Field("fp32", description="Of autocast; weights stay in float32.")
    speed: Speed = Speed()
    trackers: tuple[str, ...] = Field(("tensorboard",), description="Any of Accelerate's that are installed.")

    @model_validator(mode="before")
    @classmethod
    def _take_the_methods_optimiser(cls, given: Any) -> Any:
        method = as_section(given.get("method") or {})
        name = method.get("name", DEFAULT_METHOD) if isinstance(method, dict) else None
        try:
            defaults = registry.find("method", str(name)).optim_defaults
        except ValueError:
            return given  # the method's own field will say what is wrong
        return {**given, "optim": overlay(defaults, given.get("optim") or {})}

    @property
    def modalities(self) -> tuple[Modality, ...]:
        """Those that the method reads."""
        return registry.find("method", self.method.name).modalities

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def differences_from(self, earlier: "Config") -> list[str]:
        now, then = (dict(flatten(each.model_dump(mode="json", exclude=PLACES))) for each in (self, earlier))
        return [
            f"{key} was {then[key]} and is now {now[key]}"
            for key in now
            if then.get(key, now[key]) != now[key]
        ]


def with_later_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config, with the defaults of the settings that its release lacked. No plug-in is imported."""
    sections: dict[str, Any] = {key: field.annotation for key, field in Config.model_fields.items()}
    for key, kind in (("method", "method"), ("data", "dataset")):
        if stored[key]["name"] in registry.PARTS[kind]:
            sections[key] = registry.find(kind, stored[key]["name"]).Options
    filled = {"privacy": {}, **stored}
    for key, section in sections.items():
        for name, field in getattr(section, "model_fields", {}).items():
            if key in filled and name not in filled[key] and not field.is_required():
                filled[key] = {**filled[key], name: to_jsonable_python(field.default)}
    return filled


def overlay(base: Any, top: Any, tell: Callable[[str], None] = lambda _: None, path: str = "") -> Any:
    """`top` laid over `base`. A section whose name changes drops the old part's options, and tells of it."""
    if isinstance(base, dict) or isinstance(top, dict):
        base, top = as_section(base), as_section(top)
    if not isinstance(base, dict) or not isinstance(top, dict):
        return top
    if "name" in base and top.get("name", base["name"]) != base["name"]:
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
