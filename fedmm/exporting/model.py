"""A run's loaded model as the graphs of an export, and the model.json that ties them together."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from fedmm.assembly.saved_run import SavedRun
from fedmm.data.fields import Range
from fedmm.data.objectives import THRESHOLD
from fedmm.encoders.whole import AMPLITUDES, TURNS
from fedmm.evaluation.unfamiliar import cut_for, familiar_numbers
from fedmm.exporting.encoders import FOLDER, Entry, write_encoder, write_image_tower
from fedmm.exporting.graphs import write_graph
from fedmm.method import FeatureModel, FixedHead
from fedmm.method.feature_model import strangeness
from fedmm.utils.console import progress
from fedmm.utils.hashing import digest_bytes

KIND = "exported model"


def write_model(run: SavedRun, model: FeatureModel | FixedHead, folder: Path) -> dict[str, Any]:
    """Returns the content of model.json."""
    (folder / FOLDER).mkdir()
    if isinstance(model, FixedHead):
        parts = _write_prompt_method(run, model, folder)
    else:
        parts = _write_feature_model(run, model, folder)
    return {
        "kind": KIND,
        "run": identity_of(run),
        "classes": run.results.classes,
        "has_records": run.task.has_records,
        "stretches": run.settings.rules > 1,
        "scales": run.results.scales,
        "thresholds": _thresholds(run),
        **parts,
    }


def identity_of(run: SavedRun) -> str:
    return digest_bytes((run.folder / "results.json").read_bytes())


def _thresholds(run: SavedRun) -> list[list[float]] | None:
    if not run.task.objective.is_multi_label:
        return None
    thresholds = run.inference.method.thresholds()
    shape = 1 + len(run.task.modalities), len(run.results.classes)
    return (torch.tensor(THRESHOLD) if thresholds is None else thresholds).expand(shape).tolist()


def _write_feature_model(run: SavedRun, model: FeatureModel, folder: Path) -> dict[str, Any]:
    # Inputs of one kind share their encoders.
    read = {each: own.kind for own in model.features.values() if own.kind != "field" for each in own.encoders}
    names = {encoder: f"{kind}_{number}" for number, (encoder, kind) in enumerate(read.items())}
    encoders = {}
    with progress("Exporting", len(names), "encoder") as bar:
        for encoder, name in names.items():
            encoders[name] = write_encoder(encoder, folder, name)
            bar.update()

    inputs: dict[str, Entry] = {}
    for own in model.features.values():
        entry = inputs[own.name] = {"kind": own.kind, "width": own.width}
        values = run.task.fields.get(own.name)
        if values is None:
            entry["encoders"] = [names[encoder] for encoder in own.encoders]
        elif isinstance(values, Range):
            entry |= {"range": [values.min, values.max], "familiar": familiar_numbers(values)}
            entry |= {"turns": TURNS.tolist(), "amplitudes": AMPLITUDES.tolist()}
        else:
            entry["categories"] = values

    fitted = model.fitted_familiarity()

    def head(features: list[Tensor], weights: Tensor) -> tuple[Tensor, Tensor]:
        by_key = dict(zip(model.features, features, strict=True))
        scores = [
            strangeness(own, fitted[key]) if key in fitted else 0 * own[:, 0] for key, own in by_key.items()
        ]
        return model.logits_of(by_key, weights), torch.stack(scores, 1)

    _write_head(run, head, [own.width for own in model.features.values()], folder)
    return {
        "reads_whole": any(own.is_whole for own in model.features.values()),
        "inputs": inputs,
        "weighing": {name: value.tolist() for name, value in model.weighing_values().items()},
        "strangeness_cuts": [cut_for(count) for count in range(len(inputs) + 1)] if fitted else [],
        "encoders": encoders,
    }


def _write_prompt_method(run: SavedRun, model: FixedHead, folder: Path) -> dict[str, Any]:
    clip, method = run.encoders.clip, run.inference.method
    with progress("Exporting", 1, "encoder") as bar, clip.source.trying("fedmm cannot export it"):
        encoder = write_image_tower(clip, model.features, [method], folder, "image_0")
        bar.update()
    width = model.features(clip.preprocess(Image.new("RGB", (8, 8)))[None]).shape[1]
    _write_head(run, lambda features, weights: (model.logits(features[0]), 0 * weights), [width], folder)
    return {
        "reads_whole": False,
        "inputs": {"image": {"kind": "image", "width": width, "encoders": ["image_0"]}},
        "weighing": {},
        "strangeness_cuts": [],
        "encoders": {"image_0": encoder},
    }


def _write_head(
    run: SavedRun,
    head: Callable[[list[Tensor], Tensor], tuple[Tensor, Tensor]],
    widths: list[int],
    folder: Path,
) -> None:
    examples = {f"features_{number}": torch.ones(1, width) for number, width in enumerate(widths)}
    write_graph(
        folder / "head.onnx",
        lambda *given: head(list(given[:-1]), given[-1]),
        [run.inference.method],
        examples | {"weights": torch.ones(1, len(widths))},
        ["logits", "strangeness"],
    )
