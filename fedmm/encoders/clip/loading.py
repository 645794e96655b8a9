"""From `encoders.clip` to a Backbone."""

import torch

from fedmm.encoders.clip import from_open_clip, from_transformers
from fedmm.encoders.clip.backbone import Backbone
from fedmm.encoders.pretrained import Pretrained


def load_backbone(
    name: str, setting: str, device: torch.device, kind: type[Pretrained] = Pretrained
) -> Backbone:
    """A model that is published for both libraries is read with transformers."""
    source, other = kind(name, setting), kind(name, setting, from_open_clip.INDEX)
    if other.exists() and not (source.exists() and source.model_type in from_transformers.KINDS):
        return from_open_clip.load(other, device)
    if source.model_type not in from_transformers.KINDS:
        raise source.refusal(f"it is a {source.model_type} model, not a CLIP or a SigLIP")
    return from_transformers.load(source, device)
