"""What prompt methods need of a frozen CLIP-like model, whichever library holds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor, nn

from fedmm.encoders.layers import Layer, Transform
from fedmm.encoders.pretrained import Pretrained


@dataclass(frozen=True)
class TextTower:
    tokenize: Callable[[str], list[int]]  # with no special token
    start: list[int]  # empty for SigLIP
    end: int
    pad: int
    causal: bool  # read at the end token; otherwise at the last position, however much padding precedes it
    embeddings: Tensor  # [vocabulary, width]
    positions: Tensor  # [longest text, width]
    layers: Sequence[Layer]
    project: Transform  # from the last layer's state to the joint space

    @property
    def width(self) -> int:
        return self.embeddings.shape[1]


@dataclass(frozen=True)
class VisionTransformer:
    embed: Transform  # from pixels to the first layer's tokens
    first_norm: Transform  # the last step of `embed`, which prompts also take
    layers: Sequence[Layer]
    project: Transform  # token by token if there is a class token; otherwise it pools them
    has_class_token: bool
    width: int

    def __call__(self, pixels: Tensor, patches: bool = False, prompts: Tensor | None = None) -> Tensor:
        """`prompts`, `[depth, length, width]`, follow the image's tokens. Each layer's replace the last's."""
        tokens = self.embed(pixels)
        own = tokens.shape[1]
        read = 1 if self.has_class_token and not patches else own
        for number, layer in enumerate(self.layers):
            if prompts is not None and number < len(prompts):
                prompt = prompts[number] if number else self.first_norm(prompts[0])
                tokens = torch.cat([tokens[:, :own], prompt.expand(len(tokens), -1, -1)], dim=1)
            is_last = number == len(self.layers) - 1
            tokens = layer(tokens, pick=lambda states: states[:, :read]) if is_last else layer(tokens)
        return self.project(tokens)


@dataclass(frozen=True)
class Backbone:
    source: Pretrained
    model: nn.Module  # the library's, whose weights the rest are views of
    text: TextTower
    # From pixels to `[B, 1, joint_width]`, followed by the patches' features if they are asked for.
    vision: Callable[[Tensor, bool], Tensor]
    preprocess: Callable[[Image.Image], Tensor]
    patches: int  # how many have features in the joint space
    joint_width: int
    scale: float
    bias: float

    def require_patches(self, method: str) -> None:
        if not self.patches:
            raise self.source.refusal(
                f"{method} compares patches with texts, and only its pooled feature can be"
            )

    def require_vit(self, method: str, remedy: str = "") -> VisionTransformer:
        if not isinstance(self.vision, VisionTransformer):
            raise self.source.refusal(f"{method} prompts a ViT, and its image tower is a ResNet{remedy}")
        return self.vision
