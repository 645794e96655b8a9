"""The encoders of one run. Methods and generators take what they need, and share it."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, ValidationError, field_validator

from fedmm.config.options import ModelName, Section
from fedmm.data.images.transforms import Augmentation
from fedmm.encoders.clip.backbone import Backbone
from fedmm.encoders.clip.images import ClipFeatures, ClipPixels
from fedmm.encoders.clip.loading import find_backbone, load_backbone
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.image import ImageFeatures, Pixels, patch_size_of
from fedmm.encoders.pretrained import Pretrained
from fedmm.encoders.text import TextFeatures, Tokens
from fedmm.utils.processes import Processes

Views = Annotated[int, Field(ge=1)] | Literal["live"]


class EncoderSettings(Section):
    image: ModelName = Field("google/vit-base-patch16-224", description="A ViT.")
    text: ModelName = Field("google-bert/bert-base-uncased", description="A BERT.")
    vilt: ModelName = Field("dandelin/vilt-b32-mlm", description="A ViLT.")
    clip: ModelName = Field(
        "openai/clip-vit-base-patch16", description="A CLIP or SigLIP, for the prompt methods."
    )
    views: Views = Field(
        1, description="Cached views of a training image; 1 is unaugmented, and `live` augments every epoch."
    )
    augmentation: Augmentation = Field("fedmvp", description="What every view but the first is.")
    grid: int = Field(4, ge=1, le=32, description="The ViT's patch tokens are pooled to this many a side.")

    @field_validator("views", mode="wrap")
    @classmethod
    def _one_message_for_both_forms(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"give a number from 1, or 'live', not {value!r}") from None


class BackboneCache:
    """It keeps the last backbone loaded from one run to the next. Being frozen, that carries nothing over."""

    def __init__(self) -> None:
        self.held: dict[tuple[object, ...], Backbone] = {}

    def load(self, name: str, setting: str, device: torch.device, kind: type[Pretrained]) -> Backbone:
        if (key := (name, setting, device, kind)) not in self.held:
            self.held.clear()
            self.held[key] = load_backbone(find_backbone(name, setting, kind), device)
        return self.held[key]


class Encoders:
    def __init__(
        self,
        settings: EncoderSettings,
        cache_dir: Path,
        processes: Processes,
        kind: type[Pretrained] = Pretrained,
        backbones: BackboneCache | None = None,
    ) -> None:
        self.settings, self.cache_dir, self.processes = settings, cache_dir, processes
        self.kind, self.backbones = kind, backbones or BackboneCache()
        self.used: dict[str, FrozenEncoder[Any]] = {}
        self._sources: dict[str, Pretrained] = {}
        self._tokens: list[Tokens] = []

    def source(self, name: str) -> Pretrained:
        """The model that `encoders.<name>` names. Asking for it puts it in the run's record."""
        return self._sources.setdefault(name, self.kind(getattr(self.settings, name), f"encoders.{name}"))

    @cached_property
    def image(self) -> ImageFeatures:
        vit = ImageFeatures(self.source("image"), self.cache_dir, self.processes, self.settings.grid)
        self.used["image"] = vit
        return vit

    @cached_property
    def text(self) -> TextFeatures:
        self.used["text"] = bert = TextFeatures(self.source("text"), self.cache_dir, self.processes)
        self._tokens.append(bert.tokens)
        return bert

    @cached_property
    def pixels(self) -> Pixels:
        patch_size_of(self.source("image"))  # a model of the wrong kind is refused before any long work
        return Pixels(self.source("image"), self.processes.device)

    @cached_property
    def clip(self) -> Backbone:
        backbone = self.backbones.load(self.settings.clip, "encoders.clip", self.processes.device, self.kind)
        self._sources["clip"] = backbone.source
        return backbone

    @cached_property
    def clip_pixels(self) -> ClipPixels:
        return ClipPixels(self.clip, self.processes.device)

    def clip_features(self, patches: bool = False) -> ClipFeatures:
        self.used["clip"] = features = ClipFeatures(self.clip_pixels, self.cache_dir, self.processes, patches)
        return features

    def tokens(self, name: str, reserved: int = 0) -> Tokens:
        self._tokens.append(Tokens(self.source(name), self.processes.device, reserved))
        return self._tokens[-1]

    def models(self) -> dict[str, Any]:
        return {source.setting: source.describe() for source in self._sources.values()}

    def cut_texts(self) -> int:
        """How many different texts were longer than a model reads."""
        return len({text for tokens in self._tokens for text in tokens.cut})

    def counts(self) -> dict[str, dict[str, int]]:
        """For each encoder in use, the items that this launch encoded and those that it found cached."""
        counts = {
            name: {"encoded": encoder.encoded, "reused": len(encoder.needed) - encoder.encoded}
            for name, encoder in self.used.items()
        }
        if "text" in counts:
            counts["text"]["at_token_limit"] = self.text.count_at_limit()
        return counts
