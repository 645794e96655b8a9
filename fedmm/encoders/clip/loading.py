"""From the name of a CLIP or SigLIP model to a Backbone."""

from pathlib import Path

import torch

from fedmm.encoders.clip import from_open_clip, from_transformers
from fedmm.encoders.clip.backbone import Backbone
from fedmm.encoders.pretrained import Pretrained


def is_backbone(name: str, setting: str) -> bool:
    source = Pretrained(name, setting)
    if source.exists() and source.model_type:
        return source.model_type in from_transformers.KINDS
    return Pretrained(name, setting, from_open_clip.INDEX).exists()


def find_backbone(
    name: str, setting: str, kind: type[Pretrained] = Pretrained, cache_dir: Path | None = None
) -> Pretrained:
    """It reads no weights. A model that is published for both libraries is read with transformers."""
    source, other = (kind(name, setting, index, cache_dir) for index in ("config.json", from_open_clip.INDEX))
    if other.exists() and not (source.exists() and source.model_type in from_transformers.KINDS):
        return other
    if source.model_type not in from_transformers.KINDS:
        raise source.refusal(f"it is a {source.model_type} model, not a CLIP or a SigLIP")
    return source


def load_backbone(source: Pretrained, device: torch.device) -> Backbone:
    library = from_open_clip if source.index_file == from_open_clip.INDEX else from_transformers
    return library.load(source, device)


def joint_width_of(source: Pretrained) -> int:
    with source.trying(f"its {source.index_file} gives no width"):
        if source.index_file == from_open_clip.INDEX:
            return source.json(source.index_file)["model_cfg"]["embed_dim"]
        config = source.config
        return config.projection_dim if config.model_type == "clip" else config.vision_config.hidden_size
