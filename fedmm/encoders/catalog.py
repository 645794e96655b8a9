"""The encoders of one run. Methods and generators take what they need, and share it."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator

from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.image import ImageFeatures
from fedmm.encoders.text import TextFeatures
from fedmm.options import ModelName, Section
from fedmm.pretrained import Pretrained
from fedmm.processes import Processes

Views = Annotated[int, Field(ge=1)] | Literal["live"]


class EncoderSettings(Section):
    image: ModelName = "google/vit-base-patch16-224"
    text: ModelName = "google-bert/bert-base-uncased"
    vilt: ModelName = "dandelin/vilt-b32-mlm"
    clip: ModelName = "openai/clip-vit-base-patch16"
    views: Views = Field(1, description="Cached views of a training image; `live` augments every epoch.")
    grid: int = Field(4, ge=1, le=32, description="The ViT's patch tokens are pooled to this many a side.")

    @field_validator("views", mode="wrap")
    @classmethod
    def _one_message_for_both_forms(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"give a number from 1, or 'live', not {value!r}") from None


class Encoders:
    def __init__(self, settings: EncoderSettings, cache_dir: Path, processes: Processes) -> None:
        self.settings, self.cache_dir, self.processes = settings, cache_dir, processes
        self.used: dict[str, FrozenEncoder[Any]] = {}

    @cached_property
    def image(self) -> ImageFeatures:
        source = Pretrained(self.settings.image, "encoders.image")
        self.used["image"] = vit = ImageFeatures(source, self.cache_dir, self.processes, self.settings.grid)
        _ = vit.patch_size  # a model of the wrong kind is refused before any long work
        return vit

    @cached_property
    def text(self) -> TextFeatures:
        source = Pretrained(self.settings.text, "encoders.text")
        self.used["text"] = bert = TextFeatures(source, self.cache_dir, self.processes)
        _ = bert.limit  # likewise
        return bert

    def models(self) -> dict[str, Any]:
        return {encoder.source.setting: encoder.source.describe() for encoder in self.used.values()}

    def counts(self) -> dict[str, dict[str, int]]:
        """For each encoder in use, the items that this launch encoded and those that it found cached."""
        counts = {
            name: {"encoded": encoder.encoded, "reused": len(encoder.needed) - encoder.encoded}
            for name, encoder in self.used.items()
        }
        if "text" in counts:
            counts["text"]["at_token_limit"] = self.text.count_at_limit()
        return counts
