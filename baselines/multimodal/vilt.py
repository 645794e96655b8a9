"""ViLT (Kim et al., ICML 2021), run so that a modality can be masked and a layer prompted.

transformers' own forward pass shuffles the patches with the global generator, and fails on a masked image.
"""

from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from fedmm.baselines.multimodal.towers import CPU
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.image import SquarePixels
from fedmm.encoders.inputs import Batch, Input
from fedmm.encoders.layers import Prefix, vilt_layer


class Vilt(nn.Module):
    def __init__(self, encoders: Encoders, gradient_checkpointing: bool) -> None:
        from transformers import AutoModel

        super().__init__()
        self.pretrained = pretrained = encoders.source("vilt")
        if pretrained.config.model_type != "vilt":
            raise pretrained.refusal(f"it is a {pretrained.config.model_type} model, not a ViLT")
        self.pixels = SquarePixels(pretrained, encoders.processes.device)
        self.tokens = encoders.tokens("vilt")
        self.inputs: list[Input[Any, Any]] = [self.pixels, self.tokens]
        self.model, _ = pretrained.load_frozen(AutoModel, CPU)
        self.width, self.depth = pretrained.config.hidden_size, pretrained.config.num_hidden_layers
        self.gradient_checkpointing = gradient_checkpointing

    def forward(self, batch: Batch) -> Tensor:
        """The pooled output. No token attends to a masked modality, except to the text's class token."""
        ids, in_text = batch[self.tokens]
        in_text = in_text & batch.has_text[:, None]
        in_text[:, 0] = True
        length = None if batch.present_on_host["text"].any() else 1  # what all rows mask need not be computed
        tokens, mask = self.embed_text(ids[:, :length]), in_text[:, :length]
        if batch.present_on_host["image"].any():
            image = self.embed_image(batch[self.pixels])
            tokens = torch.cat([tokens, image], 1)
            mask = torch.cat([mask, batch.has_image[:, None].expand(image.shape[:2])], 1)
        return self.encode(tokens, mask)

    def embed_text(self, ids: Tensor) -> Tensor:
        embeddings = self.model.embeddings
        return embeddings.text_embeddings(ids) + embeddings.token_type_embeddings.weight[0]

    def embed_image(self, pixels: Tensor) -> Tensor:
        embeddings = self.model.embeddings
        patches = embeddings.patch_embeddings(pixels).flatten(2).mT
        tokens = torch.cat([embeddings.cls_token.expand(len(patches), -1, -1), patches], 1)
        positioned = embeddings.dropout(tokens + embeddings.position_embeddings)
        return positioned + embeddings.token_type_embeddings.weight[1]

    def encode(
        self, tokens: Tensor, mask: Tensor, prompts: Tensor | None = None, as_prefix: bool = False
    ) -> Tensor:
        """Pool at the first token. `prompts`, `[B, layers, length, width]`, go to the first layers.

        They stay in the sequence, unless they are a prefix: half of keys and half of values, for one layer.
        """
        first = 0
        for number, module in enumerate(self.model.encoder.layer):
            prefix: Prefix | None = None
            if prompts is not None and number < prompts.shape[1]:
                if as_prefix:
                    keys, values = prompts[:, number].chunk(2, dim=1)
                    prefix = (keys, values)
                else:
                    tokens, first = torch.cat([prompts[:, number], tokens], 1), first + prompts.shape[2]
            added = first + (prefix[0].shape[1] if prefix else 0)
            seen = pad(mask, (added, 0), value=True)[:, None, None]
            pick = itemgetter(
                (slice(None), slice(first, first + 1) if number == self.depth - 1 else slice(None))
            )
            if self.gradient_checkpointing and self.training:
                tokens = checkpoint(vilt_layer(module), tokens, seen, prefix, pick, use_reentrant=False)
            else:
                tokens = vilt_layer(module)(tokens, seen, prefix, pick)
        return self.model.pooler(self.model.layernorm(tokens))
