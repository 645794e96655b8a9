"""The encoders of one run. Methods and generators take what they need, and share it."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field, ValidationError, field_validator

from fedmm.data.images.transforms import Augmentation, View
from fedmm.data.rows import MODALITIES, Modality
from fedmm.encoders.clip.backbone import Backbone
from fedmm.encoders.clip.images import ClipFeatures, ClipPixels
from fedmm.encoders.clip.loading import find_backbone, is_backbone, load_backbone
from fedmm.encoders.clip.paired import PairedImages, PairedTexts, SharedBackbones
from fedmm.encoders.clip.tokens import ClipTokens
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.image import ImageFeatures, Pixels
from fedmm.encoders.image_models import ImageModel
from fedmm.encoders.pretrained import Pooling, Pretrained
from fedmm.encoders.text import TextFeatures, Tokens
from fedmm.encoders.text_models import MAX_TOKENS, TextModel
from fedmm.options import ModelName, ModelNames, Repeats, Section, entries_of, setting_of
from fedmm.utils import limits
from fedmm.utils.processes import Processes

Views = Repeats | Literal["live"]


class EncoderSettings(Section):
    image: ModelNames = Field(
        "google/vit-base-patch16-224", description="Any image model, CLIP or SigLIP; or a list of them."
    )
    text: ModelNames = Field(
        "google-bert/bert-base-uncased", description="Any text model, CLIP or SigLIP; or a list of them."
    )
    vilt: ModelName = Field("dandelin/vilt-b32-mlm", description="A ViLT.")
    clip: ModelName = Field(
        "timm/vit_base_patch16_clip_224.openai", description="A CLIP or SigLIP, for the prompt methods."
    )
    pooling: Literal["own", "pooler", "mixed"] = Field(
        "own", description="How a model's states become its summary: see [Encoders](encoders.md)."
    )
    text_prefix: str | None = Field(None, description="Before each text of the first model; or its own.")
    reading: Literal["drawn", "whole"] = Field(
        "drawn",
        description="How `gaussian` and `linear` [read a row](records.md); `whole` for a table.",
    )
    views: Views = Field(
        1, description="Cached views of a training image; 1 is unaugmented, and `live` augments every epoch."
    )
    augmentation: Augmentation = Field("fedmvp", description="What every view but the first is.")
    grid: int = Field(4, ge=1, le=32, description="An image's tokens are pooled to this many a side.")
    precision: Literal["fp32", "bf16"] = Field(
        "fp32", description="Of frozen encoders; each has its own cache."
    )

    @field_validator("pooling", mode="before")
    @classmethod
    def _is_named(cls, pooling: Any) -> Any:
        if pooling is None:
            raise ValueError("it no longer depends on the method. Leave it out for own, or set pooler")
        return pooling

    @field_validator("views", mode="wrap")
    @classmethod
    def _one_message_for_both_forms(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(
                f"give a number from 1 to {limits.REPEATS:,}, or 'live', not {value!r}"
            ) from None


class BackboneCache:
    """It keeps the last backbone loaded from one run to the next. Being frozen, that carries nothing over."""

    def __init__(self, keep_capitals: bool = False) -> None:
        """`keep_capitals` is as for `find_backbone`, and holds for all the encoders that share this cache."""
        self.keep_capitals = keep_capitals
        self.held: dict[tuple[object, ...], Backbone] = {}

    def find(self, name: str, setting: str, kind: type[Pretrained], cache_dir: Path | None) -> Pretrained:
        return find_backbone(name, setting, kind, cache_dir, self.keep_capitals)

    def load(
        self, name: str, device: torch.device, kind: type[Pretrained], cache_dir: Path | None
    ) -> Backbone:
        key = (name, device, kind)
        if key not in self.held:
            self.held.clear()
            self.held[key] = load_backbone(self.find(name, "encoders.clip", kind, cache_dir), device)
        return self.held[key]


class Encoders:
    def __init__(
        self,
        settings: EncoderSettings,
        cache_dir: Path | None,
        processes: Processes,
        kind: type[Pretrained] = Pretrained,
        backbones: BackboneCache | None = None,
    ) -> None:
        self.settings, self.cache_dir, self.processes = settings, cache_dir, processes
        self.kind, self.backbones = kind, backbones or BackboneCache()
        self.used: dict[str, FrozenEncoder[Any]] = {}
        self._sources: dict[str, Pretrained] = {}
        self._paired: set[str] = set()  # the sources that are backbones
        self._tokens: list[Tokens] = []
        self._own_pooling: dict[str, TextModel] = {}  # by setting, the text models that pool in their own way
        self._loaded = SharedBackbones()
        self._all_summaries: dict[Modality, list[FrozenEncoder[Any]]] = {}
        self._reader: Any = cache(lambda kind, *arguments: kind(*arguments))

    def source(self, name: str) -> Pretrained:
        """The model that `encoders.<name>` names. Asking for it puts it in the run's record.

        Of a list, `image` is the first and `image[1]` the second.
        """
        if name not in self._sources:
            model, setting = self._listed(setting_of(name))[name], f"encoders.{name}"
            is_paired = setting_of(name) in MODALITIES and is_backbone(model, setting)
            find = partial(self.backbones.find, kind=self.kind) if is_paired else self.kind
            self._sources[name] = find(model, setting, cache_dir=self.cache_dir)
            if is_paired:
                self._paired.add(name)
        return self._sources[name]

    def _listed(self, name: str) -> dict[str, str]:
        return entries_of(name, getattr(self.settings, name))

    def unread(self) -> list[str]:
        """The settings that list several models, of which only the first is in use."""
        return [
            f"encoders.{each}"
            for each in MODALITIES
            if each in self._sources and not self._listed(each).keys() <= self._sources.keys()
        ]

    def paired_source(self) -> Pretrained:
        """The run's CLIP or SigLIP: the first that is listed for images or texts, or else `encoders.clip`."""
        listed = [entry for each in MODALITIES for entry in self._listed(each).items()]
        paired = ((name, model) for name, model in listed if is_backbone(model, f"encoders.{name}"))
        name, model = next(paired, ("clip", self.settings.clip))
        return self.backbones.find(model, f"encoders.{name}", self.kind, self.cache_dir)

    def plain_source(self, name: str) -> Pretrained:
        """For a method that runs the model itself."""
        source = self.source(name)
        if name in self._paired:
            raise source.refusal("it is a CLIP or a SigLIP, whose towers serve only as cached features")
        return source

    @property
    def pooling(self) -> Pooling:
        """Of all but `summaries`."""
        return "own" if self.settings.pooling == "own" else "pooler"

    @property
    def text_prefix(self) -> str:
        """What is put before each text that the first of `encoders.text` reads."""
        first = (tokens for tokens in self._tokens if tokens.source.setting == "encoders.text")
        return max((tokens.prefix for tokens in first), default="")

    @cached_property
    def image(self) -> FrozenEncoder[View]:
        return self._use("image", self._features("image", self.pooling, tokens=True))

    @cached_property
    def text(self) -> FrozenEncoder[str]:
        return self._use("text", self._features("text", self.pooling, tokens=True))

    def summaries(self, modality: Modality) -> FrozenEncoder[Any]:
        """The first model's features with no tokens, which take a fraction of the room."""
        return self._summaries(modality)

    def all_summaries(self, modality: Modality) -> list[FrozenEncoder[Any]]:
        """`summaries` by each of the models that are listed for this modality."""
        if modality not in self._all_summaries:
            self._all_summaries[modality] = [self._summaries(name) for name in self._listed(modality)]
            for encoder in self._all_summaries[modality]:
                if self.settings.reading == "whole" and modality == "text":
                    encoder.in_windows, encoder.fuller = True, None
        return self._all_summaries[modality]

    def _summaries(self, name: str) -> FrozenEncoder[Any]:
        pooling: Pooling = "pooler" if self.settings.pooling == "pooler" else "own"
        encoder = self._features(name, pooling, tokens=False)
        encoder.fuller = self._features(name, pooling, tokens=True)
        return self._use(name, encoder)

    def _features(self, name: str, pooling: Pooling, tokens: bool) -> FrozenEncoder[Any]:
        source, grid = self.source(name), self.settings.grid * tokens
        places, is_image = (self.cache_dir, self.processes), setting_of(name) == "image"
        if name in self._paired and is_image:
            return PairedImages(source, *places, grid, self._loaded)
        if name in self._paired:
            return PairedTexts(source, *places, tokens, self._loaded)
        if is_image:
            return ImageFeatures(self._reader(ImageModel, source, pooling), *places, grid)
        prefix = self.settings.text_prefix if name == "text" else None
        return TextFeatures(self._text_reader(source, pooling, prefix), *places, tokens)

    def _text_reader(self, source: Pretrained, pooling: Pooling, prefix: str | None) -> TextModel:
        reader = self._reader(TextModel, source, pooling, prefix)
        if reader.pool != "pooler":
            self._own_pooling[source.setting] = reader
        return reader

    def _use(self, name: str, encoder: FrozenEncoder[Any]) -> FrozenEncoder[Any]:
        self.used[name] = encoder
        for each in filter(None, (encoder, encoder.fuller)):
            each.precision = self.settings.precision
        self._tokens += [encoder.tokens] if isinstance(encoder, TextFeatures) else []
        return encoder

    @cached_property
    def pixels(self) -> Pixels:
        return Pixels(self.image_model().source, self.processes.device)

    @cached_property
    def clip(self) -> Backbone:
        backbone = self.backbones.load(self.settings.clip, self.processes.device, self.kind, self.cache_dir)
        self._sources["clip"] = backbone.source
        return backbone

    @cached_property
    def clip_pixels(self) -> ClipPixels:
        return ClipPixels(self.clip, self.processes.device)

    @cached_property
    def clip_tokens(self) -> ClipTokens:
        return ClipTokens(self.clip.text, self.processes.device)

    @property
    def reads_class_names(self) -> bool:
        """A CLIP's text tower reads either those or the rows' texts."""
        return "clip" in self._sources and "clip_tokens" not in vars(self)

    def clip_features(self, patches: bool = False) -> ClipFeatures:
        features = ClipFeatures(self.clip_pixels, self.cache_dir, self.processes, patches)
        if not patches:
            features.fuller = ClipFeatures(self.clip_pixels, self.cache_dir, self.processes, patches=True)
        self._use("clip", features)
        return features

    def image_model(self) -> ImageModel:
        return self._reader(ImageModel, self.plain_source("image"), self.pooling)

    def text_model(self, name: str = "text") -> TextModel:
        prefix = self.settings.text_prefix if name == "text" else ""
        return self._text_reader(self.plain_source(name), self.pooling, prefix)

    def tokens(self, name: str, reserved: int = 0) -> Tokens:
        self._tokens.append(Tokens(self.text_model(name), self.processes.device, reserved))
        return self._tokens[-1]

    def count_unreadable(self, texts: Sequence[str]) -> int:
        """How many are mostly unknown tokens, to any of the text models in use."""
        return max((tokens.count_unreadable(texts) for tokens in self._tokens if texts), default=0)

    def models(self) -> dict[str, Any]:
        """By setting, for the run's record. A text model's own pooling and length come from its files."""
        models = {source.setting: source.describe() for source in self._sources.values()}
        for setting, reader in self._own_pooling.items():
            length = min(reader.positions or MAX_TOKENS, MAX_TOKENS)
            models[setting] |= {"pooling": reader.pool, "length": length}
        return models

    def forget(self) -> None:
        """Let go of all that was prepared, so that a stream of rows takes no more memory than one chunk."""
        for encoder in self.used.values():
            encoder.forget()
        for tokens in self._tokens:
            tokens.cut.clear()
        if "clip_tokens" in vars(self):
            self.clip_tokens.cut.clear()

    def cut_texts(self) -> int:
        """How many different texts were longer than a model reads."""
        by_clip = self.clip_tokens.cut if "clip_tokens" in vars(self) else set()
        return len(by_clip.union(*(tokens.cut for tokens in self._tokens)))

    def counts(self) -> dict[str, dict[str, int]]:
        """For each encoder in use, the items that this launch encoded and those that it found cached."""
        counts = {
            name: {"encoded": encoder.encoded, "reused": len(encoder.needed) - encoder.encoded}
            for name, encoder in self.used.items()
        }
        text = self.used.get("text")
        if isinstance(text, TextFeatures):
            counts["text"]["at_token_limit"] = text.count_at_limit()
        return counts
