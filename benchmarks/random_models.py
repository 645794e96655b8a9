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


def save_clip(folder: Path) -> Path:
    """The folder's name says which."""
    if not folder.exists():
        torch.manual_seed(0)
        model = open_clip.create_model(ARCHITECTURES[folder.name])
        model.logit_scale.data.fill_(100).log_()
        folder.mkdir(parents=True)
        save_file(model.state_dict(), folder / "open_clip_model.safetensors")
        index = {"model_cfg": open_clip.get_model_config(ARCHITECTURES[folder.name])}
        (folder / "open_clip_config.json").write_text(json.dumps(index))
    return folder


def save_vit(folder: Path, side: int = 224, layers: int = 12) -> None:
    torch.manual_seed(0)
    hf.ViTModel(hf.ViTConfig(image_size=side, num_hidden_layers=layers)).save_pretrained(folder)
    hf.ViTImageProcessor(size={"height": side, "width": side}).save_pretrained(folder)


def save_bert(folder: Path, texts: Iterable[str]) -> None:
    """Its vocabulary is the texts' words, so they make about as many tokens as with the real one."""
    words = sorted({word for text in texts for word in re.findall(r"\w+|\S", text.lower())})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    torch.manual_seed(0)
    hf.BertModel(hf.BertConfig()).save_pretrained(folder)
    hf.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
