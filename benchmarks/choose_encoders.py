"""`gaussian`'s accuracy with each candidate for the encoders of `fedmm train TABLE`, on validation rows.

python benchmarks/choose_encoders.py SAMPLES FOLDER

No test row is read. The rows of a class are limited, so that it takes minutes.
"""

import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import torch
from sample_tables import write_table

import fedmm
from fedmm.data.images.transforms import View
from fedmm.data.placeholders import noise
from fedmm.encoders.catalog import Encoders, EncoderSettings
from fedmm.testing.lab import without_pages
from fedmm.utils.processes import Processes

CLIP = "timm/vit_base_patch32_clip_224.openai"
MINILM = "sentence-transformers/"
CANDIDATES = {
    "image": ["facebook/dinov2-small", "timm/convnext_tiny.fb_in22k", CLIP],
    "text": [f"{MINILM}paraphrase-multilingual-MiniLM-L12-v2", f"{MINILM}all-MiniLM-L6-v2", CLIP],
}
ROWS_A_CLASS = {"birds": 4, "flowers": 2, "films": 12, "products": 4}


def items_a_second(modality: str, model: str, folder: Path) -> float:
    encoders = Encoders(EncoderSettings.model_validate({modality: model}), folder, Processes())
    items = (
        [View(noise())] * 16
        if modality == "image"
        else [f"{n} small brown birds with long tails " * 3 for n in range(64)]
    )
    with torch.no_grad():
        (encode := encoders.summaries(modality).encode)(items)
        start = time.perf_counter()
        encode(items)
    return len(items) / (time.perf_counter() - start)


def accuracy(name: str, modality: str, model: str, samples: Path, folder: Path) -> str:
    if (name, modality) == ("products", "text"):
        return ""
    most = ROWS_A_CLASS[name] if modality == "image" else None
    table = write_table(name, samples, folder / f"{name}-{modality}.csv", for_choosing=True, most=most)
    other = "data.columns.text=null" if modality == "image" else "missing={ratio: 1, image_share: 1}"
    output = folder / f"{name}-{modality}-{Path(model).name}"
    with redirect_stdout(sys.stderr), without_pages():
        run = fedmm.run(table, f"encoders.{modality}={model}", other, "trackers=[]", f"output={output}")
    return f"{100 * run.results['metrics']['accuracy']:.1f}"


if __name__ == "__main__":
    samples, folder = map(Path, sys.argv[1:])
    print(
        f"| Reads | Encoder | {' | '.join(map(str.capitalize, ROWS_A_CLASS))} | A second |\n|" + " --- |" * 7
    )
    for modality, models in CANDIDATES.items():
        for model in models:
            cells = [accuracy(name, modality, model, samples, folder) for name in ROWS_A_CLASS]
            speed = items_a_second(modality, model, folder)
            print(f"| {modality} | `{model}` | {' | '.join(cells)} | {speed:.0f} |", flush=True)
