"""FedMVP on pixels, written the usual way. Nothing here comes from fedmm.

The architecture is ours. The ViT and BERT run at every step, and texts are padded to 196 tokens.
"""

from pathlib import Path

import torch
import transformers as hf
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

TOKENS, HEADS, COMMON, LATENT = 196, 4, 256, 512
Encoded = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.attention = (
            nn.LayerNorm(COMMON),
            nn.MultiheadAttention(COMMON, HEADS, batch_first=True),
        )
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(COMMON), nn.Linear(COMMON, 4 * COMMON), nn.ReLU(), nn.Linear(4 * COMMON, COMMON)
        )

    def forward(self, tokens: Tensor, context: Tensor, padding: Tensor | None = None) -> Tensor:
        context = self.norm(context)
        tokens = tokens + self.attention(self.norm(tokens), context, context, padding, need_weights=False)[0]
        return tokens + self.feed_forward(tokens)


def with_positions(tokens: Tensor) -> Tensor:
    angles = torch.outer(torch.arange(tokens.shape[1]), 10_000 ** -(torch.arange(0, COMMON, 2) / COMMON))
    return tokens / COMMON**0.5 + torch.stack([angles.sin(), angles.cos()], -1).flatten(1).to(tokens.device)


class FedMVP(nn.Module):
    def __init__(self, vit: Path, bert: Path, classes: int) -> None:
        super().__init__()
        self.vit, self.bert = (
            hf.AutoModel.from_pretrained(each).requires_grad_(False) for each in (vit, bert)
        )
        self.processor, self.tokenizer = (
            hf.AutoImageProcessor.from_pretrained(vit),
            hf.AutoTokenizer.from_pretrained(bert),
        )
        width, patch = self.vit.config.hidden_size, self.vit.config.patch_size
        self.embed_image, self.embed_text = nn.Conv2d(3, COMMON, patch, patch), nn.Linear(width, COMMON)
        self.image_self, self.image_from_text, self.text_from_image = Block(), Block(), Block()
        self.joint_norm, self.projector = nn.LayerNorm(2 * COMMON), nn.Linear(2 * COMMON, LATENT)
        self.image_head, self.text_head = nn.Linear(width, 2 * COMMON), nn.Linear(width, 2 * COMMON)
        self.refine = nn.Sequential(
            nn.Linear(LATENT, LATENT), nn.ReLU(), nn.Dropout(0.1), nn.Linear(LATENT, LATENT)
        )
        self.classifier = nn.Linear(LATENT, classes)

    def read(self, pictures: list[object], texts: list[str]) -> list[Tensor]:
        tokens = self.tokenizer(texts, padding="max_length", max_length=TOKENS, return_tensors="pt")
        pixels = self.processor(images=pictures, return_tensors="pt")["pixel_values"]
        return [pixels, tokens["input_ids"], tokens["attention_mask"]]

    def set_up(self) -> None:
        pass

    def classes(self) -> None:
        pass

    def encode(self, pixels: Tensor, ids: Tensor, mask: Tensor) -> Encoded:
        text = self.bert(ids, mask)
        return (
            pixels,
            text.last_hidden_state,
            mask,
            self.vit(pixels).last_hidden_state[:, 0],
            text.pooler_output,
        )

    def joint(self, pixels: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        image, text = (
            with_positions(self.embed_image(pixels).flatten(2).mT),
            with_positions(self.embed_text(words)),
        )
        image = self.image_self(image, image)
        text_mean = (self.text_from_image(text, image) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        both = torch.cat([self.image_from_text(image, text, mask == 0).mean(1), text_mean], 1)
        return normalize(self.projector(self.joint_norm(both)))

    def score(self, _: None, pixels: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        """The ViT only teaches, so scoring does without it."""
        joint = self.joint(pixels, self.bert(ids, mask).last_hidden_state, mask)
        return self.classifier(joint + self.refine(joint))

    def loss(self, encoded: Encoded, labels: Tensor) -> Tensor:
        joint, size = self.joint(*encoded[:3]), len(labels)
        error = total = cross_entropy(self.classifier(joint + self.refine(joint)), labels)
        for head, summary in zip((self.image_head, self.text_head), encoded[3:], strict=True):
            single = normalize(self.projector(head(summary)))
            views = torch.cat([joint, single])
            scores = (views @ views.T / 0.1).fill_diagonal_(-torch.inf)
            total = total + 0.01 * cross_entropy(
                scores, torch.arange(2 * size, device=labels.device).roll(size)
            )
            if cross_entropy(self.classifier(single), labels) < error:
                total = total + 0.5 * (joint - single).norm() / size
        return total

    def backward(self, loss: Tensor) -> None:
        loss.backward()
