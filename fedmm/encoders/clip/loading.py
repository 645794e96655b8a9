"""From the name of a CLIP or SigLIP model to a Backbone."""

from pathlib import Path

import torch

from fedmm.encoders.clip import from_open_clip, from_transformers
from fedmm.encoders.clip.backbone import Backbone
from fedmm.encoders.pretrained import Pretrained

CONFIG = "config.json"  # transformers' index file


def is_backbone(name: str, setting: str) -> bool:
    source = _by_either_index(name, setting)
    if source is None:
        return False
    if source.has(CONFIG) and source.model_type:
        return source.model_type in from_transformers.KINDS
    return source.has(from_open_clip.INDEX)


def find_backbone(
    name: str,
    setting: str,
    kind: type[Pretrained] = Pretrained,
    cache_dir: Path | None = None,
    keep_capitals: bool = False,
) -> Pretrained:
    """It reads no weights. A model that is published for both libraries is read with transformers.

    `keep_capitals` is for a run that was trained before SigLIP 2 was given lower case.
    """
    found = _by_either_index(name, setting)
    is_for_transformers = found and found.has(CONFIG) and found.model_type in from_transformers.KINDS
    if found and not is_for_transformers and found.has(from_open_clip.INDEX):
        return kind(name, setting, from_open_clip.INDEX, cache_dir)
    source = kind(name, setting, CONFIG, cache_dir)
    if source.model_type not in from_transformers.KINDS:
        raise source.refusal(f"it is a {source.model_type} model, not a CLIP or a SigLIP")
    source.lower_case = not keep_capitals and from_transformers.needs_lower_case(source)
    return source


def _by_either_index(name: str, setting: str) -> Pretrained | None:
    """Either file gives the commit, at which the cache can tell with no connection if the other exists."""
    sources = [Pretrained(name, setting, index) for index in (CONFIG, from_open_clip.INDEX)]
    cached_first = sorted(sources, key=lambda source: not source.is_cached)
    return next((source for source in cached_first if source.exists()), None)


def load_backbone(source: Pretrained, device: torch.device) -> Backbone:
    library = from_open_clip if source.index_file == from_open_clip.INDEX else from_transformers
    return library.load(source, device)


def joint_width_of(source: Pretrained) -> int:
    with source.trying(f"its {source.index_file} gives no width"):
        if source.index_file == from_open_clip.INDEX:
            return source.json(source.index_file)["model_cfg"]["embed_dim"]
        config = source.config
        return config.projection_dim if config.model_type == "clip" else config.vision_config.hidden_size
