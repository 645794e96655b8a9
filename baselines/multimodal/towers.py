"""An image model and a text model that run inside a method, to be fine-tuned or adapted."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from fedmm.encoders.catalog import Encoders
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.inputs import Batch, Features, Input, row_numbers, select
from fedmm.encoders.pretrained import Pretrained
from fedmm.encoders.text_models import TokenIds
from fedmm.method import Method
from fedmm.utils.console import say
from fedmm.utils.products import with_quick_products

CPU = torch.device("cpu")  # a method is moved to its device once the generators have left it


class FineTuned(Method):
    """The FedMVP supplement trains all its baselines alike."""

    class Options(Method.Options):
        gradient_checkpointing: bool = Field(False, description="Less memory, for a second forward pass.")

    optim_defaults: ClassVar[dict[str, Any]] = {
        "optimizer": "adamw",
        "lr": 2e-5,
        "batch_size": 64,
        "weight_decay": 0.01,
    }


class Tower(nn.Module, ABC):
    """A vector for each row. A row whose modality is masked gets zeros, and costs nothing."""

    source: Input[Any, Any]
    width: int
    model: Any
    pretrained: Pretrained

    @property
    def inputs(self) -> list[Input[Any, Any]]:
        return [self.source]

    @abstractmethod
    def encode(self, collated: Any) -> Tensor: ...

    def forward(self, batch: Batch) -> Tensor:
        shown = row_numbers(batch.present_on_host[self.source.modality], batch.labels.device)
        vectors = torch.zeros(len(batch), self.width, device=shown.device)
        if not len(shown):
            return vectors
        return vectors.index_copy(0, shown, self.encode(select(batch[self.source], shown)).float())

    def checkpointing(self, options: FineTuned.Options) -> Self:
        if options.gradient_checkpointing:
            with self.pretrained.trying("it has no gradient checkpointing"):
                self.model.activation_checkpointing_enable()
        return self

    def fine_tuned(self, options: FineTuned.Options) -> Self:
        return self.checkpointing(options).requires_grad_(True)


class Cached(Tower):
    """An encoder that nothing changes: its summaries come from the feature cache."""

    def __init__(self, source: FrozenEncoder[Any]) -> None:
        super().__init__()
        self.source, self.width = source, source.width

    def encode(self, features: Features) -> Tensor:
        return features.summary


class Vit(Tower):
    """The image model's summary."""

    def __init__(self, encoders: Encoders) -> None:
        super().__init__()
        self.reader, self.source = encoders.image_model(), encoders.pixels
        self.pretrained, self.width = self.reader.source, self.reader.width
        self.model = _stateless(self.reader.load(CPU), self.pretrained)

    def encode(self, pixels: Tensor) -> Tensor:
        return self.reader.read(self.model, pixels).summary


class VitWithHead(Tower):
    """The outputs of the checkpoint's own classifier: ImageNet's 1,000, in the paper."""

    def __init__(self, encoders: Encoders) -> None:
        from transformers import AutoModelForImageClassification

        super().__init__()
        self.source, self.pretrained = encoders.pixels, encoders.source("image")
        model, absent = self.pretrained.load_frozen(AutoModelForImageClassification, CPU, ["classifier"])
        self.model, self.width = (
            with_quick_products(_stateless(model, self.pretrained)),
            model.config.num_labels,
        )
        if absent:
            say(f"{self.pretrained.name} has no classification head, so its features take the head's place.")
            with self.pretrained.trying("its classifier is not one linear layer"):
                self.width, model.classifier = model.classifier.in_features, nn.Identity()

    def encode(self, pixels: Tensor) -> Tensor:
        return self.model(pixel_values=pixels).logits


class Bert(Tower):
    """The text model's summary."""

    def __init__(self, encoders: Encoders, prompt_length: int = 0) -> None:
        super().__init__()
        self.reader, self.source = encoders.text_model(), encoders.tokens("text", prompt_length)
        self.pretrained, self.width = self.reader.source, self.reader.width
        self.model, self.after_pooling = self.reader.load(CPU)

    def encode(self, tokens: TokenIds) -> Tensor:
        return self.after_pooling(self.reader.read(self.model, tokens)[0])


def _stateless(model: Any, pretrained: Pretrained) -> Any:
    if any(getattr(module, "track_running_stats", False) for module in model.modules()):
        raise pretrained.refusal("it keeps batch statistics, which would pass from one client to the next")
    return model
