"""A frozen encoder as files in an export, and the entry in model.json that says how to feed it."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from fedmm.encoders.clip import from_open_clip
from fedmm.encoders.clip.backbone import Backbone, TextTower
from fedmm.encoders.clip.images import ClipFeatures
from fedmm.encoders.clip.paired import PairedImages, PairedTexts
from fedmm.encoders.frozen import FrozenEncoder
from fedmm.encoders.image import ImageFeatures
from fedmm.encoders.text import TextFeatures
from fedmm.encoders.text_models import TokenIds
from fedmm.exporting import tokenizing
from fedmm.exporting.graphs import write_graph
from fedmm.exporting.image_steps import steps_of

FOLDER = "encoders"
Entry = dict[str, Any]
BLANK = Image.new("RGB", (256, 256))


def write_encoder(encoder: FrozenEncoder[Any], folder: Path, name: str) -> Entry:
    with encoder.source.trying("fedmm cannot export it"):
        if isinstance(encoder, TextFeatures):
            return _write_text_model(encoder, folder, name)
        if isinstance(encoder, PairedTexts):
            return _write_text_tower(encoder.model, folder, name)
        if isinstance(encoder, ImageFeatures):
            return _write_image_model(encoder, folder, name)
        assert isinstance(encoder, PairedImages | ClipFeatures)
        backbone = encoder.pixels.backbone
        return write_image_tower(
            backbone, lambda pixels: backbone.vision(pixels, False)[:, 0], [], folder, name
        )


def write_image_tower(
    backbone: Backbone, read: Callable[[Tensor], Tensor], owners: Sequence[nn.Module], folder: Path, name: str
) -> Entry:
    """`read` goes through the backbone, and perhaps through the prompts of `owners`."""
    file, pixels = f"{FOLDER}/{name}.onnx", backbone.preprocess(BLANK)[None]
    write_graph(folder / file, read, [backbone.model, *owners], {"pixels": pixels}, ["features"])
    return {
        "file": file,
        **steps_of(backbone.preprocess if _is_open_clips(backbone) else backbone.source.processor),
    }


def _is_open_clips(backbone: Backbone) -> bool:
    return backbone.source.index_file == from_open_clip.INDEX


def _write_image_model(encoder: ImageFeatures, folder: Path, name: str) -> Entry:
    def read(pixels: Tensor) -> Tensor:
        return encoder.reader.read(encoder.model, pixels).summary

    file, pixels = f"{FOLDER}/{name}.onnx", encoder.pixels.process(BLANK)[None]
    write_graph(folder / file, read, [encoder.model], {"pixels": pixels}, ["features"])
    return {"file": file, **steps_of(encoder.source.processor)}


def _write_text_model(encoder: TextFeatures, folder: Path, name: str) -> Entry:
    (model, head), tokens = encoder.model, encoder.tokens

    def read(ids: Tensor) -> Tensor:
        return head(encoder.reader.read(model, TokenIds(ids, torch.ones_like(ids, dtype=torch.bool)))[0])

    found = tokens.tokenizer("a a a", return_special_tokens_mask=True)
    ids, is_special = found["input_ids"], found["special_tokens_mask"]
    start, end = ids[: is_special.index(0)], ids[len(ids) - is_special[::-1].index(0) :]
    prefix = tokens.tokenizer(tokens.prefix.rstrip(), add_special_tokens=False)["input_ids"]
    file, tokenizer = f"{FOLDER}/{name}.onnx", f"{FOLDER}/{name}.tokenizer.json"
    write_graph(folder / file, read, [model, head], {"ids": torch.tensor([ids])}, ["features"], True)
    tokenizing.of_transformers(tokens.tokenizer).save(str(folder / tokenizer), pretty=False)
    return {
        "file": file,
        "tokenizer": tokenizer,
        "lowers": False,
        "prefix": tokens.prefix,
        "prefix_tokens": len(prefix),
        "start": start,
        "end": end,
        "room": max(tokens.limit - len(start) - len(prefix) - len(end), 1),
        "padding": [],
    }


def _write_text_tower(backbone: Backbone, folder: Path, name: str) -> Entry:
    tower, length = backbone.text, len(backbone.text.positions)
    file, tokenizer, more = f"{FOLDER}/{name}.onnx", f"{FOLDER}/{name}.tokenizer.json", {}
    ids = torch.full((1, min(length, 5) if tower.causal else length), tower.end)
    write_graph(
        folder / file, partial(_read_text, tower), [backbone.model], {"ids": ids}, ["features"], tower.causal
    )
    if _is_open_clips(backbone):
        built, more["repairs"] = tokenizing.of_open_clip()
    else:
        built = tokenizing.of_transformers(backbone.source.load_tokenizer())
    built.save(str(folder / tokenizer), pretty=False)
    return {
        "file": file,
        "tokenizer": tokenizer,
        "lowers": tower.tokenize("A Bird") == tower.tokenize("a bird"),
        "prefix": "",
        "prefix_tokens": 0,
        "start": tower.start,
        "end": [tower.end],
        "room": length - len(tower.start) - 1,
        "padding": [] if tower.causal else [tower.pad] * length,
        **more,
    }


def _read_text(tower: TextTower, ids: Tensor) -> Tensor:
    places = torch.arange(ids.shape[1])
    tokens = tower.embeddings[ids] + tower.positions[places]
    for layer in tower.layers:
        tokens = layer(tokens, places[:, None] >= places if tower.causal else None)
    return tower.project(tokens[:, -1])
