"""A frozen ViLT or CLIP that reads a row under prompts, as Lee et al. (CVPR 2023) have it read gaps.

Nothing is masked: an absent text is the empty string, and an absent image is all ones.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad
from torch.utils.checkpoint import checkpoint

from fedmm.baselines.multimodal.towers import FineTuned
from fedmm.baselines.multimodal.vilt import Vilt
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.inputs import Batch, Input
from fedmm.encoders.layers import Layer
from fedmm.encoders.text_models import TokenIds

Embedded = tuple[Tensor, Tensor, Tensor]  # the image's tokens, the text's, and the text's mask


class PromptedOptions(FineTuned.Options):
    backbone: Literal["vilt", "clip"] = Field("vilt", description="`encoders.vilt` or `encoders.clip`.")


def wide_head(width: int, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, 2 * width), nn.LayerNorm(2 * width), nn.GELU(), nn.Linear(2 * width, classes)
    )


def _without_gaps(
    batch: Batch, pixels: Tensor, text: TokenIds, empty: TokenIds
) -> tuple[Tensor, Tensor, Tensor]:
    ids, in_text = (
        own.where(batch.has_text[:, None], pad(blank, (0, own.shape[1] - blank.shape[1])))
        for own, blank in zip(text, empty, strict=True)
    )
    return pixels.where(batch.has_image[:, None, None, None], 1), ids, in_text


def _most(tokens: Tensor, mask: Tensor) -> Tensor:
    return tokens.masked_fill(~mask[..., None], -torch.inf).amax(1)


class PromptedVilt(Vilt):
    """Its pooler is trained."""

    def __init__(self, encoders: Encoders, gradient_checkpointing: bool) -> None:
        super().__init__(encoders, gradient_checkpointing)
        self.model.pooler.requires_grad_(True)
        self.empty_text, self.pooled_width = self.tokens.collate([""]), self.width

    def embed(self, batch: Batch) -> Embedded:
        pixels, ids, in_text = _without_gaps(batch, batch[self.pixels], batch[self.tokens], self.empty_text)
        return self.embed_image(pixels), self.embed_text(ids), in_text

    def peak(self, image: Tensor, text: Tensor, in_text: Tensor) -> Tensor:
        """The element-wise maximum of a row's tokens, as wide as a prompt."""
        return image.amax(1).maximum(_most(text, in_text))

    def read(self, embedded: Embedded, prompts: Tensor, as_prefix: bool = False) -> Tensor:
        image, text, in_text = embedded
        mask = pad(in_text, (0, image.shape[1]), value=True)
        return self.encode(torch.cat([text, image], 1), mask, prompts, as_prefix)


class PromptedClip(nn.Module):
    """A prompt is one for the image tower beside one for the text tower. So is the pooled vector."""

    def __init__(self, encoders: Encoders, gradient_checkpointing: bool) -> None:
        super().__init__()
        clip, self.gradient_checkpointing = encoders.clip, gradient_checkpointing
        self.vision, self.text = clip.require_vit("this method"), clip.text
        if not self.text.causal or not self.vision.has_class_token:
            raise clip.source.refusal("this method prompts a CLIP, and it is a SigLIP")
        self.pixels, self.tokens = encoders.clip_pixels, encoders.clip_tokens
        self.inputs: list[Input[Any, Any]] = [self.pixels, self.tokens]
        self.width, self.pooled_width = self.vision.width + self.text.width, 2 * clip.joint_width
        self.depth = min(len(self.vision.layers), len(self.text.layers))
        self.empty_text = self.tokens.collate([""])

    def embed(self, batch: Batch) -> Embedded:
        pixels, ids, in_text = _without_gaps(batch, batch[self.pixels], batch[self.tokens], self.empty_text)
        return (
            self.vision.embed(pixels),
            self.text.embeddings[ids] + self.text.positions[: ids.shape[1]],
            in_text,
        )

    def peak(self, image: Tensor, text: Tensor, in_text: Tensor) -> Tensor:
        return torch.cat([image.amax(1), _most(text, in_text)], 1)

    def read(self, embedded: Embedded, prompts: Tensor, as_prefix: bool = False) -> Tensor:
        """`prompts` is `[B, layers, length, width]`. Each layer's take the place of the last's."""
        image, text, in_text = embedded
        for_image, for_text = prompts.split([self.vision.width, self.text.width], -1)
        ends = in_text.sum(1) - 1
        towers = (
            self.vision.project(
                self._through(self.vision.layers, image, for_image, as_prefix, 0 * ends, False)
            ),
            self.text.project(self._through(self.text.layers, text, for_text, as_prefix, ends, True)),
        )
        return torch.cat([layer_norm(each[:, 0].float(), each.shape[2:]) for each in towers], 1)

    def _through(
        self,
        layers: Sequence[Layer],
        tokens: Tensor,
        prompts: Tensor,
        as_prefix: bool,
        reads: Tensor,
        causal: bool,
    ) -> Tensor:
        """The last state at each row's `reads`. In a text, prompts stand as if just after the start."""
        own = tokens.shape[1]
        for number, layer in enumerate(layers):
            prefix = None
            if number < prompts.shape[1] and as_prefix:
                prefix = prompts[:, number].chunk(2, dim=1)
            elif number < prompts.shape[1]:
                tokens = torch.cat([tokens[:, :own], prompts[:, number]], 1)
            turns = pad(
                torch.arange(own, device=tokens.device).float(), (0, tokens.shape[1] - own), value=0.5
            )
            keys = pad(turns, (prefix[0].shape[1] if prefix else 0, 0), value=0.5)
            mask = keys <= turns[:, None] if causal else None
            if self.gradient_checkpointing and self.training:
                tokens = checkpoint(layer, tokens, mask, prefix, use_reentrant=False)
            else:
                tokens = layer(tokens, mask, prefix)  # type: ignore[arg-type]
        return tokens.take_along_dim(reads[:, None, None], 1)


def prompted_backbone(options: PromptedOptions, encoders: Encoders) -> PromptedVilt | PromptedClip:
    kind = PromptedClip if options.backbone == "clip" else PromptedVilt
    return kind(encoders, options.gradient_checkpointing)
