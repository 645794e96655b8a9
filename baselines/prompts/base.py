"""What all prompt methods share: a frozen backbone, class names in place of a head, and two recipes."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import torch
from pydantic import AfterValidator, Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedmm.encoders.clip.images import ClipFeatures
from fedmm.encoders.clip.text import from_template
from fedmm.encoders.inputs import Batch, Features
from fedmm.method import FixedHead, Method, Tensors
from fedmm.task import Task
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError

SGD = {"optimizer": "sgd", "momentum": 0.9}
FLIP_RECIPE = SGD | {"lr": 0.002, "weight_decay": 1e-4, "batch_size": 16, "schedule": "cosine"}
STUDY_RECIPE = SGD | {"lr": 0.001, "weight_decay": 1e-5, "batch_size": 32, "schedule": "constant"}


def _check_template(template: str) -> str:
    if template not in ("coop", "flip", "kgcoop") and "{}" not in template:
        raise ValueError(
            "give coop, flip or kgcoop for the dataset's own, or a text with {} for the class name"
        )
    return template


Template = Annotated[
    str,
    AfterValidator(_check_template),
    Field(description="A text with {} for the class name, or the dataset's own: coop, flip or kgcoop."),
]


class PromptMethod(Method):
    """It classifies an image by its likeness to texts about the classes, so it can take new class names."""

    modalities = ("image",)
    takes_multi_label = False  # the class names compete for a picture
    optim_defaults: ClassVar[dict[str, Any]] = FLIP_RECIPE

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__(options, task)
        self.task, self.clip = task, task.encoders.clip
        self.use_classes(task.class_names)
        self._handwritten: dict[tuple[tuple[str, ...], ...], Tensor] = {}

    def use_classes(self, names: Sequence[str]) -> None:
        self.names = tuple(name.replace("_", " ") for name in names)

    def image_features(self, batch: Batch) -> Tensor:
        """The images of `batch` as unit vectors, or zeros where one is missing."""
        return unit(batch[self.inputs[0]].summary, batch)

    def class_features(self) -> Tensor:
        """`[classes, joint width]`, for a method that compares every image with the same texts."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        return self.logits(self.image_features(batch), self.class_features())

    def fixed_head(self) -> FixedHead | None:
        """A subclass that has its own `forward` must give its own, or go without."""
        return self.head_of(self.class_features()) if type(self).forward is PromptMethod.forward else None

    def head_of(self, classes: Tensor) -> FixedHead:
        return FixedHead(self.features_of_pixels, lambda images: self.logits(normalize(images), classes))

    def features_of_pixels(self, pixels: Tensor) -> Tensor:
        """`image_features`, with no cache in between."""
        read: dict[Any, Any] = {self.task.encoders.clip_pixels: pixels}
        for source in self.inputs:
            if isinstance(source, ClipFeatures):
                features = self.clip.vision(pixels, source.patches)
                read[source] = Features(features[:, 0], features[:, 1:], features[:, 1:, 0].isfinite())
        present = pixels.new_ones(len(pixels), dtype=torch.bool)
        return self.image_features(Batch(read, present.long(), {"image": present}))

    def logits(self, images: Tensor, classes: Tensor) -> Tensor:
        """CLIP's logits of unit `images`, `[B, width]`, against unit `classes`, `[classes, width]`."""
        with full_precision(images):
            return self.clip.scale * images @ classes.mT + self.clip.bias

    def handwritten(self, *templates: str) -> Tensor:
        """The classes' unit features under a template with {} for the name, or the mean of several."""
        if (key := (self.names, templates)) not in self._handwritten:
            features = []
            with (
                full_precision(self.clip.text.embeddings),
                progress("Hand-written prompts", len(templates), "template", keep=False) as bar,
            ):
                for template in templates:
                    words = self.task.templates.get(template, template)
                    features.append(from_template(self.clip.text, self.names, words).plain())
                    bar.update()
            self._handwritten[key] = normalize(torch.stack(features).mean(0), dim=-1)
        return self._handwritten[key]

    def prompt_tokens(self, tensors: Tensors) -> Tensors:
        prompts = {name: value for name, value in tensors.items() if name.endswith("context")}
        return {name: value.select(-3, 0).flatten(end_dim=-2) for name, value in prompts.items()}


def full_precision(like: Tensor) -> torch.autocast:
    """At CLIP's scale, logits in bf16 lie a quarter apart, and similar classes would tie."""
    return torch.autocast(like.device.type, enabled=False)


def unit(features: Tensor, batch: Batch) -> Tensor:
    return normalize(features.float(), dim=-1) * batch.has_image.view(-1, *[1] * (features.ndim - 1))


def random_prompt(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


def depth_within(layers: Sequence[object], depth: int | None, setting: str) -> int:
    """If unset, three quarters of the tower: the papers' 9 of 12."""
    if (depth or 0) > len(layers):
        raise UserError(f"method.{setting} is {depth}, but that tower has {len(layers)} layers. Lower it.")
    return depth or max(1, 3 * len(layers) // 4)
