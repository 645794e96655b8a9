"""Tiny random models with a config and a suite for them, to rehearse the papers' experiments offline."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fedmm.config.yaml_text import to_yaml
from fedmm.utils.console import without_bars
from fedmm.utils.tiny_models import TinyModels

BASELINES = ("fedvit", "fedbert", "fedclip", "fedvilt", "mmfed", "prompt_tuning", "prefix_tuning", "lora")
MODELS = ("vit", "bert", "vilt", "vqa", "captioner", "sd")


def rehearsal_files(out: Path) -> dict[str, bytes]:
    """By their paths within `out`."""
    files = {}
    with TemporaryDirectory() as scratch, without_bars():
        models = TinyModels(Path(scratch))
        for name in MODELS:
            for file in filter(Path.is_file, Path(models[name]).rglob("*")):
                files[f"models/{file.relative_to(scratch).as_posix()}"] = file.read_bytes()

    place = {name: str(out.absolute() / "models" / name) for name in MODELS}
    small: dict[str, Any] = {
        "data": {"name": "demo", "classes": 3, "rows_per_class": 10},
        "encoders": {"image": place["vit"], "text": place["bert"], "vilt": place["vilt"], "views": 1},
        "federation": {"clients": 3, "participation": 1, "rounds": 2, "local_epochs": 1},
    }
    completion = {
        "image": {"name": "diffusion", "model": place["sd"], "steps": 2, "size": 16},
        "text": {"name": "blip", "vqa_model": place["vqa"], "caption_model": place["captioner"]},
    }
    methods = {"fedmvp": {"method": "fedmvp", "completion": completion}}
    methods |= {name: {"method": name} for name in BASELINES}
    config = {"extends": "fedmvp-cub200", **small, "completion": completion}
    suite = {"base": {"extends": "baselines-cub200", **small}, "grid": {"method": methods}}
    return files | {"tiny.yaml": to_yaml(config).encode(), "tiny-methods.yaml": to_yaml(suite).encode()}
