"""The real architectures with random weights, which take as long as real ones and need no download."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import open_clip
import torch
import transformers as hf
from safetensors.torch import save_file

ARCHITECTURES = {"rn50": "RN50-quickgelu", "vit-b16": "ViT-B-16-quickgelu"}
TINY_TOWERS = {
    "rn50": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 4, "head_width": 32},
    "vit-b16": {"image_size": 32, "patch_size": 8, "layers": 3, "width": 16, "head_width": 8},
}
TINY = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}


def save_clip(folder: Path, is_tiny: bool = False) -> Path:
    """The folder's name says which."""
    if not folder.exists():
        config = open_clip.get_model_config(ARCHITECTURES[folder.name])
        if is_tiny:
            text = {"width": 16, "heads": 2, "layers": 3}
            config |= {"embed_dim": 32, "vision_cfg": TINY_TOWERS[folder.name], "text_cfg": text}
        torch.manual_seed(0)
        model = open_clip.CLIP(**config)
        model.logit_scale.data.fill_(100).log_()
        folder.mkdir(parents=True)
        save_file(model.state_dict(), folder / "open_clip_model.safetensors")
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return folder


def save_vit(folder: Path, is_tiny: bool = False, **sizes: int) -> None:
    config = hf.ViTConfig(**(TINY | {"image_size": 32} if is_tiny else sizes))
    torch.manual_seed(0)
    hf.ViTModel(config).save_pretrained(folder)
    hf.ViTImageProcessor(size=dict.fromkeys(("height", "width"), config.image_size)).save_pretrained(folder)


def save_bert(folder: Path, texts: Iterable[str], is_tiny: bool = False) -> None:
    """Its vocabulary is the texts' words, so they make about as many tokens as with the real one."""
    words = sorted({word for text in texts for word in re.findall(r"\w+|\S", text.lower())})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    torch.manual_seed(0)
    hf.BertModel(hf.BertConfig(**TINY if is_tiny else {})).save_pretrained(folder)
    hf.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
