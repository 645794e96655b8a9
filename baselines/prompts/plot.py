"""PLOT (Chen et al., ICLR 2023): several prompts, matched to an image's patches by optimal transport.

CLIP's ViT was not trained to align its patches with text. There `add_pooled` takes validation rows of ten
birds from 36% to 92%; on ResNet-50 it changes next to nothing. `epsilon=0.01` needs about 1,000 iterations.
With a single prompt, as in FLIP's code and the preset `flip`, the transport has no effect.
"""

from functools import partial

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from fedmm.baselines.prompts.base import full_precision, unit
from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.baselines.prompts.transport import transport_plan
from fedmm.encoders.inputs import Batch
from fedmm.method import FixedHead
from fedmm.options import Size
from fedmm.utils.vectorising import for_all_clients


class Plot(PromptFL):
    class Options(PromptFL.Options):
        prompts: Size = Field(4, description="Each is matched to its own patches.")
        epsilon: float = Field(0.1, gt=0, description="The weight of the plan's entropy.")
        mass: float = Field(1.0, gt=0, le=1, description="The share of the patches that is matched.")
        iterations: PositiveInt = Field(100, description="The most that the solver takes.")
        tolerance: float = Field(1e-3, ge=0, description="It stops at this relative change.")
        add_pooled: bool = Field(True, description="Add the pooled feature's logit, which a ViT needs.")

    reads_patches = True
    vectorises = True

    def forward(self, batch: Batch) -> Tensor:
        patches = unit(batch[self.inputs[0]].tokens, batch)
        return self._matched(self.image_features(batch), patches, self.encode(self.contexts()))

    def _matched(self, pooled: Tensor, patches: Tensor, classes: Tensor) -> Tensor:
        options = self.options
        with full_precision(patches):
            cosines = torch.einsum("bmd,pcd->bcpm", patches, normalize(classes, dim=-1))
        settings = options.model_dump(include={"epsilon", "mass", "iterations", "tolerance"})
        solver = partial(transport_plan, **settings, may_wait=not torch.is_grad_enabled())
        plan = for_all_clients(solver, 1 - cosines.detach())
        logits = self.clip.scale * (plan * cosines).sum((2, 3))
        if options.add_pooled:
            return logits + self.logits(pooled, normalize(classes.mean(0), dim=-1))
        return logits

    def fixed_head(self) -> FixedHead:
        classes = self.encode(self.contexts())

        def logits(features: Tensor) -> Tensor:
            tokens = normalize(features.unflatten(1, (-1, self.clip.joint_width)), dim=-1)
            return self._matched(tokens[:, 0], tokens[:, 1:], classes)

        return FixedHead(lambda pixels: self.clip.vision(pixels, True).flatten(1), logits)
