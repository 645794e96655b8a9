"""A ViT and a BERT that run inside a method, to be fine-tuned or adapted."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from fedmm.encoders.catalog import Encoders
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.inputs import Batch, Features, Input, row_numbers, select
from fedmm.encoders.text import TokenIds, load_bert
from fedmm.method import Method
from fedmm.utils.console import say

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

    @property
    def inputs(self) -> list[Input[Any, Any]]:
        return [self.source]

    @abstractmethod
    def encode(self, collated: Any) -> Tensor: ...

    def forward(self, batch: Batch) -> Tensor:
        shown = row_numbers(batch.shows[self.source.modality], batch.labels.device)
        vectors = torch.zeros(len(batch), self.width, device=shown.device)
        if not len(shown):
            return vectors
        return vectors.index_copy(0, shown, self.encode(select(batch[self.source], shown)).float())

    def checkpointing(self, options: FineTuned.Options) -> Self:
        if options.gradient_checkpointing:
            self.model.activation_checkpointing_enable()
        return self

    def fine_tuned(self, options: FineTuned.Options) -> Self:
        return self.checkpointing(options).requires_grad_(True)


class Cached(Tower):
    """An encoder that nothing changes: its summaries come from the feature cache."""

    def __init__(self, source: FrozenEncoder[Any]) -> None:
        super().__init__()
        self.source, self.width = source, source.config.hidden_size

    def encode(self, features: Features) -> Tensor:
        return features.summary


class Vit(Tower):
    """The class token."""

    def __init__(self, encoders: Encoders) -> None:
        from transformers import AutoModel

        super().__init__()
        self.source = encoders.pixels
        self.model, _ = encoders.source("image").load_frozen(AutoModel, CPU, optional=["pooler"])
        self.model.pooler, self.width = None, self.model.config.hidden_size

    def encode(self, pixels: Tensor) -> Tensor:
        return self.model(pixel_values=pixels).last_hidden_state[:, 0]


class VitWithHead(Tower):
    """The outputs of the checkpoint's own classifier: ImageNet's 1,000, in the paper."""

    def __init__(self, encoders: Encoders) -> None:
        from transformers import AutoModelForImageClassification

        super().__init__()
        self.source, pretrained = encoders.pixels, encoders.source("image")
        self.model, absent = pretrained.load_frozen(AutoModelForImageClassification, CPU, ["classifier"])
        self.width = self.model.config.num_labels
        if absent:
            say(f"{pretrained.name} has no classification head, so its features take the head's place.")
            self.width, self.model.classifier = self.model.classifier.in_features, nn.Identity()

    def encode(self, pixels: Tensor) -> Tensor:
        return self.model(pixel_values=pixels).logits


class Bert(Tower):
    """The pooled output, or the first token's state if the checkpoint has no pooler."""

    def __init__(self, encoders: Encoders, prompt_length: int = 0) -> None:
        super().__init__()
        self.source = encoders.tokens("text", prompt_length)
        self.model = load_bert(encoders.source("text"), CPU)
        self.width = self.model.config.hidden_size

    def encode(self, tokens: TokenIds) -> Tensor:
        states = self.model(input_ids=tokens.ids, attention_mask=tokens.mask.long()).last_hidden_state
        states = states[:, -tokens.ids.shape[1] :]  # peft's prompts stand before [CLS]
        pooler = getattr(self.model, "pooler", None)
        return pooler(states) if pooler else states[:, 0]
