"""FedMVP (Che et al., arXiv 2406.11048): a small joint encoder, taught by a frozen ViT and BERT.

The image's tokens attend to themselves, and then each stream attends to the other. The streams are pooled,
joined and projected to a unit vector, which the classifier reads. Without our additions and in a few hundred
steps, the model leans on the image, and scores at chance on a text alone.

Departures from the paper and its code:
- Its encoders were fine-tuned on each dataset, and are unpublished. These are the public ones.
- The code has three more blocks than the supplement, and joins the streams token by token. Here they are
  pooled first, so texts need no padding.
- The code leaves padding unmasked and the image's linear layer untrained, apparently by oversight.
- RAM divides by the actual batch size, so short batches count fully.
- Test captions are drawn once a run, so rounds are comparable.
- Its "linear constant decay" after the warm-up is taken to be a constant rate.
- Its non-IID partition is unpublished, so shards are dealt at random. Stable Diffusion replaces DALL-E.
"""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, layer_norm, normalize

from fedmm.baselines.multimodal.attention import Block, sinusoids
from fedmm.encoders.image import ImageFeatures
from fedmm.encoders.inputs import Batch
from fedmm.method import LocalWork, Losses, Method, Tensors, TrainedBy
from fedmm.options import Size
from fedmm.task import Task
from fedmm.utils.products import PatchEmbedding, QuickLinear

HEADS = 4
BALANCE_PACE = 30  # one number that must cross orders of magnitude needs larger steps than the matrices


class FedMVP(Method):
    """Its defaults learn in a few hundred steps. The paper's values are in the preset `fedmvp-paper`."""

    class Options(Method.Options):
        joint_input: Literal["tokens", "pixels"] = Field("tokens", description="`pixels` is the paper's.")
        mcm_weight: float = Field(0.01, ge=0, description="Multimodal contrastive matching; 0 is off.")
        ram_weight: float = Field(0.5, ge=0, description="Representation aligned margin; 0 is off.")
        temperature: float = Field(0.1, gt=0, description="Of the contrastive loss.")
        common_width: Size = Field(64, multiple_of=HEADS, description="Of the joint encoder.")
        latent_width: Size = Field(256, description="Of the space where the encoders meet.")
        logit_scale: float = Field(
            25.0, gt=0, description="The classifier reads a unit vector, so 1 is timid."
        )
        shortcut: float = Field(
            20.0, ge=0, description="Weight of the encoders' summaries in the joint vector."
        )
        summary_dropout: float = Field(0.5, ge=0, lt=1, description="Of the summaries' values, in training.")
        single_weight: float = Field(
            1.0, ge=0, description="Of a cross-entropy on each modality's own vector."
        )

    options: Options
    follows_objective = True
    default_dropout = 0.5
    trained_by: ClassVar[TrainedBy] = {
        "image": ["embed_image.", "image_", "text_from_image.attention.", "balance"],
        "text": ["embed_text.", "text_", "image_from_text.attention.", "balance"],
    }
    optim_defaults: ClassVar[dict[str, Any]] = {
        "optimizer": "adamw",
        "lr": 0.002,
        "batch_size": 16,
        "weight_decay": 0.01,
        "schedule": "warmup_cosine",
    }

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.vit, self.bert = task.encoders.image, task.encoders.text
        common, latent = options.common_width, options.latent_width
        vit_width, bert_width = self.vit.width, self.bert.width

        self.inputs = [self.vit, self.bert]
        if options.joint_input == "pixels":
            if not isinstance(self.vit, ImageFeatures):
                raise self.vit.source.refusal("joint_input=pixels needs a ViT, and it is a CLIP or a SigLIP")
            self.pixels, patch = self.vit.pixels, self.vit.patch_size
            self.inputs.append(self.pixels)
            self.embed_image: nn.Module = PatchEmbedding(common, patch)
        else:
            self.embed_image = QuickLinear(vit_width, common)
        self.embed_text = QuickLinear(bert_width, common)
        self.image_self, self.image_from_text, self.text_from_image = (Block(common, HEADS) for _ in range(3))
        self.joint_norm = nn.LayerNorm(2 * common)

        self.image_head, self.text_head = nn.Linear(vit_width, 2 * common), nn.Linear(bert_width, 2 * common)
        self.projector = nn.Linear(2 * common, latent)
        self.refine = nn.Sequential(
            nn.Linear(latent, latent), nn.ReLU(), nn.Dropout(0.1), nn.Linear(latent, latent)
        )
        self.classifier = nn.Linear(latent, len(task.class_names))
        if options.shortcut:
            self.balance = nn.Parameter(torch.zeros(()))  # the log of the text's weight beside an image
            # Most of a BERT's summary is the same for every text, and would drown the rest.
            self.image_centre, self.text_centre = (
                nn.Parameter(torch.zeros(n)) for n in (vit_width, bert_width)
            )
            for value in (*self.image_head.parameters(), *self.text_head.parameters(), self.projector.bias):
                value.data /= 10  # or a few steps would not outgrow their random start

    def forward(self, batch: Batch) -> Tensor:
        return self.classify(self.representation(batch))

    def classify(self, joint: Tensor) -> Tensor:
        return self.options.logit_scale * self.classifier(joint + self.refine(joint))

    def project(self, features: Tensor) -> Tensor:
        return normalize(self.projector(features).float(), dim=-1)

    def representation(self, batch: Batch) -> Tensor:
        image = self.with_positions(self.image_tokens(batch))
        text = self.with_positions(self.embed_text(batch[self.bert].tokens))
        image_mask = batch.has_image[:, None].expand(image.shape[:2])
        text_mask = batch.has_text[:, None] & batch[self.bert].mask

        image = self.image_self(image, image, image_mask)
        streams = [
            self.image_from_text.pooled(image, text, text_mask, image_mask),
            self.text_from_image.pooled(text, image, image_mask, text_mask),
        ]
        joint = self.joint_norm(torch.cat(streams, dim=-1))
        if self.options.shortcut:
            (image, has_image), (text, has_text) = self.singles(batch)
            text_weight = has_text * (BALANCE_PACE * self.balance * has_image).exp()
            joint = joint + self.options.shortcut * (image * has_image[:, None] + text * text_weight[:, None])
        return self.project(joint)

    def singles(self, batch: Batch) -> list[tuple[Tensor, Tensor]]:
        """Each encoder's summary in the joint encoder's space, and the rows that have it."""
        image, text = batch[self.vit].summary, batch[self.bert].summary
        if self.options.shortcut:  # encoders' scales differ a hundredfold
            image, text = image - self.image_centre.detach(), text - self.text_centre.detach()
            image, text = (layer_norm(each, each.shape[1:], eps=1e-8) for each in (image, text))
        if chance := self.options.summary_dropout:  # it upsets a modality that only memorises its rows
            image, text = dropout(image, chance, self.training), dropout(text, chance, self.training)
        return [(self.image_head(image), batch.has_image), (self.text_head(text), batch.has_text)]

    def client_update(self, work: LocalWork) -> Tensors:
        """A centre starts as the mean of the first clients' summaries, and then stays."""
        for encoder in self.inputs[:2] if self.options.shortcut else ():
            centre, total, count = self.get_parameter(f"{encoder.modality}_centre"), torch.zeros(()), 0
            for features, *_ in () if centre.any() else work.variants(encoder):
                total, count = total + features.summary.sum(0), count + len(features.summary)
            if count:
                centre.data.copy_(total / count)
        return super().client_update(work)

    def image_tokens(self, batch: Batch) -> Tensor:
        if self.options.joint_input == "pixels":
            return self.embed_image(batch[self.pixels])
        class_token, cells, _ = batch[self.vit]
        return self.embed_image(torch.cat([class_token[:, None], cells], dim=1))

    def with_positions(self, tokens: Tensor) -> Tensor:
        _, length, width = tokens.shape
        # The paper's model shrinks the content far below the position code, and so starts slowly.
        scale = width**-0.5 if self.options.joint_input == "pixels" else 1
        return sinusoids(length, width, tokens.device).add(tokens, alpha=scale)

    def loss(self, batch: Batch) -> Losses:
        joint = self.representation(batch)
        errors = batch.errors(self.classify(joint))
        losses = {"cross_entropy": errors.mean()}
        # A placeholder teaches nothing, so each teacher sees only the rows that have its modality.
        teachers = [(self.project(own), rows) for own, rows in self.singles(batch)]
        if self.options.single_weight:
            terms = [(batch.errors(self.classify(single)) * rows).mean() for single, rows in teachers]
            losses["single"] = self.options.single_weight * torch.stack(terms).sum()
        if self.options.mcm_weight:
            terms = [matching(joint, single, rows, self.options.temperature) for single, rows in teachers]
            losses["mcm"] = self.options.mcm_weight * torch.stack(terms).sum()
        if self.options.ram_weight:
            terms = []
            for single, rows in teachers:
                logits = self.options.logit_scale * self.classifier(single)
                terms.append(margin(joint, single, rows, errors, batch.errors(logits)))
            losses["ram"] = self.options.ram_weight * torch.stack(terms).sum()
        return losses


def matching(joint: Tensor, single: Tensor, rows: Tensor, temperature: float) -> Tensor:
    """MCM: among both views of the chosen rows, each should pick out its own row's other view."""
    views, chosen = torch.cat([joint, single]), rows.repeat(2)
    own = torch.arange(len(views), device=views.device)
    scores = (views @ views.T).float() / temperature
    scores = scores.masked_fill((own[:, None] == own) | ~chosen, torch.finfo(scores.dtype).min)
    errors = cross_entropy(scores, own.roll(len(joint)), reduction="none")
    return errors.where(chosen, 0).sum() / chosen.sum().clamp(min=1)


def margin(
    joint: Tensor, single: Tensor, rows: Tensor, joint_errors: Tensor, single_errors: Tensor
) -> Tensor:
    """RAM: if one modality classifies the chosen rows better than the joint view, draw the two together."""
    is_better = (single_errors - joint_errors).where(rows, 0).sum() < 0
    distance = torch.linalg.vector_norm((joint - single).where(rows[:, None], 0))  # its gradient at 0 is 0
    return is_better * distance / len(joint)
