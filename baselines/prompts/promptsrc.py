"""PromptSRC (Khattak et al., ICCV 2023): deep prompts in both towers, held close to the frozen model.

FLIP's code overwrites the prompt with an unnormalised partial sum over rounds. Here the normalised mean of
the aggregates is scored and saved, but never broadcast.
"""

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn.functional import l1_loss

from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.baselines.prompts.visual import VisualPrompt
from fedmm.encoders.inputs import Batch
from fedmm.method import Losses
from fedmm.task import Task

ARTICLES = ("a", "the")
QUANTITIES = (
    *("a", "the", "many", "my", "one", "the cool", "a large", "a nice", "a weird"),
    *(f"{article} {look}" for look in ("hard to see", "clean", "dirty") for article in ARTICLES),
)
PICTURES = (
    *(
        f"{kind} photo"
        for kind in ("bad", "low resolution", "cropped", "bright", "close-up", "pixelated", "blurry")
    ),
    *("sculpture", "rendering", "painting", "doodle", "sketch", "rendition"),
)
TEMPLATES = (
    *(f"a photo of {quantity} {{}}." for quantity in QUANTITIES),
    *(f"a {picture} of {article} {{}}." for picture in PICTURES for article in ARTICLES),
    *(f"a {kind} photo of the {{}}." for kind in ("dark", "black and white", "good")),
    *(f"{article} {made} {{}}." for made in ("embroidered", "plastic", "origami") for article in ARTICLES),
    *(f"{article} {{}} in a video game." for article in ARTICLES),
    *("a jpeg corrupted photo of a {}.", "graffiti of a {}.", "a tattoo of a {}.", "a drawing of a {}."),
    *("the toy {}.", "a cartoon {}.", "art of a {}.", "itap of the {}."),
)


class PromptSRC(PromptFL):
    class Options(PromptFL.Options):
        depth: PositiveInt | None = Field(None, description="Prompted text layers; if unset, three quarters.")
        image_depth: NonNegativeInt | None = Field(None, description="The same for the ViT; 0 is text only.")
        text_weight: float = Field(25.0, ge=0, description="Pull towards the frozen class features.")
        image_weight: float = Field(10.0, ge=0, description="Pull towards the frozen image features.")
        average_peak: float = Field(0.6, ge=0, le=1, description="Of the Gaussian, as a share of the rounds.")
        average_width: float = Field(
            0.6, ge=0, description="Its deviation, likewise; 0 scores the last round."
        )

    options: Options
    follows_objective = True

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        self.visual, self.vectorises = None, options.image_depth == 0  # a ViT's batch fills a GPU as it is
        if options.image_depth != 0:
            vit = self.clip.require_vit(options.name, ". For text prompts alone, set method.image_depth=0")
            self.visual = VisualPrompt(vit, task.encoders, self.length, options.image_depth, "image_depth")
            self.inputs = [*self.inputs, self.visual.pixels]

    def image_features(self, batch: Batch) -> Tensor:
        return self.visual(batch) if self.visual else super().image_features(batch)

    def loss(self, batch: Batch) -> Losses:
        images, classes = self.image_features(batch), self.class_features()
        frozen_images, frozen_classes = super().image_features(batch), self.handwritten(*TEMPLATES)
        logits, teacher = self.logits(images, classes), self.logits(frozen_images, frozen_classes)
        divergence = teacher.softmax(-1) * (teacher.log_softmax(-1) - logits.log_softmax(-1))
        losses = {
            "cross_entropy": batch.loss(logits),
            "text_drift": self.options.text_weight * l1_loss(classes, frozen_classes),
            "divergence": batch.mean(divergence.mean(-1)),
        }
        if self.visual:
            losses["image_drift"] = self.options.image_weight * l1_loss(images, frozen_images)
        return losses

    def share_in_average(self, number: int, rounds: int) -> float | None:
        if not self.options.average_width:
            return None
        progress = torch.arange(1, number + 1, dtype=torch.float64) / rounds
        exponents = -((progress - self.options.average_peak) / self.options.average_width).square() / 2
        return exponents.softmax(0)[-1].item()
