"""PromptFL (Guo et al., IEEE TMC 2023): CoOp's learned context, averaged over the clients.

FLIP's code returns logits for each prompt, whereas this averages them.
"""

from functools import cache, partial
from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from fedmm.baselines.prompts.base import PromptMethod, depth_within, random_prompt
from fedmm.encoders.clip.text import Position, Texts, around_names
from fedmm.encoders.inputs import Input
from fedmm.method import RoundContext
from fedmm.options import Size
from fedmm.task import Task
from fedmm.utils.errors import UserError


class PromptFL(PromptMethod):
    """The base of a CLIP prompt method. `context` is its prompt, `[prompts, depth, length, width]`."""

    class Options(PromptMethod.Options):
        prompts: Size = Field(1, description="Their logits are averaged.")
        length: Size | None = Field(4, description="Learned tokens; null is as many as `words` makes.")
        depth: PositiveInt | None = Field(1, description="Prompted text layers; null is three quarters.")
        words: str | None = Field(
            None, description="The first prompt starts as these, after zeros; if unset, at random."
        )
        position: Position = Field("end", description="Of the class name.")

    reads_patches: ClassVar[bool] = False
    vectorises = True

    def __init__(self, options: Options, task: Task) -> None:
        super().__init__(options, task)
        if self.reads_patches:
            self.clip.require_patches(options.name)
        self.length = options.length or len(self.clip.text.tokenize(options.words or ""))
        if not self.length:
            raise UserError("With no method.words, a prompt needs a length. Set method.length.")
        self.inputs = self.image_inputs()
        self.context = self.new_context(options.words)
        self.texts = cache(partial(around_names, self.clip.text))
        self.class_texts()  # a name too long is refused before long work

    def image_inputs(self) -> list[Input[Any, Any]]:
        return [self.task.encoders.clip_features(self.reads_patches)]

    def new_context(self, words: str | None) -> nn.Parameter:
        """`[prompts, depth, length, width]`."""
        options, tower = self.options, self.clip.text
        depth = depth_within(tower.layers, options.depth, "depth")
        context = random_prompt(options.prompts, depth, self.length, tower.width)
        if words:
            ids = tower.tokenize(words)
            if (spare := self.length - len(ids)) < 0:
                raise UserError(f"method.words makes {len(ids)} tokens. Set method.length to that or more.")
            context.data[0, 0] = torch.cat([torch.zeros(spare, tower.width), tower.embeddings[ids].cpu()])
        return context

    def class_texts(self, position: Position | None = None) -> Texts:
        return self.texts(self.names, self.length, position or self.options.position)

    def enter_round(self, context: RoundContext) -> None:
        super().enter_round(context)
        if context.client is not None:
            self.class_texts().share_first_step()

    def max_vectorised(self) -> int:
        """Past one chunk, the texts would be computed twice."""
        return max(
            1, min(super().max_vectorised(), self.class_texts().contexts_per_chunk // len(self.contexts()))
        )

    def encode(self, contexts: Tensor, position: Position | None = None) -> Tensor:
        """The classes' features under each context: `[contexts, classes, joint width]`, not normalised.

        Args:
            contexts: Shaped like `self.context`, with any number of prompts.
            position: Of the class name; if unset, `method.position`.
        """
        return self.class_texts(position)(contexts)

    def contexts(self) -> Tensor:
        """Those that a prediction uses."""
        return self.context

    def class_features(self) -> Tensor:
        """`[classes, joint width]`: the mean of the prompts' unit features."""
        return normalize(self.encode(self.contexts()), dim=-1).mean(0)

    def shifted_class_features(self, shifts: Tensor) -> Tensor:
        """The same, `[..., classes, joint width]`, with each shift added to the first layer's tokens."""
        by_layer = pad(shifts[..., None, :], (0, 0, 0, self.context.shape[1] - 1))
        contexts = self.context + by_layer[..., None, :, None, :]
        features = normalize(self.encode(contexts.flatten(end_dim=-4)), dim=-1)
        return features.unflatten(0, contexts.shape[:-3]).mean(-3)
