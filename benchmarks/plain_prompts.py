"""What the prompt benchmarks share: CLIP's ResNet-50 with random weights, and CoOp written the usual way."""

import json
from collections.abc import Sequence
from pathlib import Path

import open_clip
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import normalize

ARCHITECTURE = "RN50-quickgelu"


def save_resnet(folder: Path) -> Path:
    if not folder.exists():
        torch.manual_seed(0)
        model = open_clip.create_model(ARCHITECTURE)
        folder.mkdir(parents=True)
        save_file(model.state_dict(), folder / "open_clip_model.safetensors")
        index = {"model_cfg": open_clip.get_model_config(ARCHITECTURE)}
        (folder / "open_clip_config.json").write_text(json.dumps(index))
    return folder


class PlainCoOp:
    """Every class runs all 77 positions through open_clip's own transformer. It shares no code with fedmm."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.model, _, self.preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")
        self.model.requires_grad_(False).eval().to(device)

    def class_features(self, names: Sequence[str], context: Tensor) -> Tensor:
        model, length = self.model, len(context)
        ids = open_clip.tokenize([f"{'X ' * length}{name}." for name in names]).to(context.device)
        words = model.token_embedding(ids)
        tokens = torch.cat([words[:, :1], context.expand(len(names), -1, -1), words[:, 1 + length :]], dim=1)
        states = model.ln_final(
            model.transformer(tokens + model.positional_embedding, attn_mask=model.attn_mask)
        )
        return normalize(states[range(len(names)), ids.argmax(1)] @ model.text_projection)
