"""One warm `Run.predict`, against the bare forward passes of the encoders that it needs.

python benchmarks/predict_latency.py SAMPLES FOLDER [key=value ...]

Every call has a picture and a text that the run has not seen. The bare passes are transformers' own models
on tensors that are made beforehand; `predict` also reads the file, decodes it and tokenises the text.
"""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median

import torch
from PIL import Image
from sample_tables import WITHOUT_CLIP, birds, write_table
from timing import seconds
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

import fedmm
from fedmm.testing.lab import without_pages

CALLS, WARM_UP = 60, 5


def main(samples: Path, folder: Path, overrides: list[str]) -> None:
    table = write_table("birds", samples, folder / "birds.csv", most=2)
    with redirect_stdout(sys.stderr), without_pages():
        run = fedmm.run(table, *WITHOUT_CLIP, "data.classes=20", f"output={folder / 'run'}", *overrides)
    names = run.results["config"]["encoders"]
    models = {modality: AutoModel.from_pretrained(names[modality]).eval() for modality in ("image", "text")}
    processor, tokenizer = (
        AutoImageProcessor.from_pretrained(names["image"]),
        AutoTokenizer.from_pretrained(names["text"]),
    )

    def bare(modality: str, line: dict[str, str]) -> Callable[[], object]:
        if modality == "image":
            inputs = processor(images=Image.open(line["image"]).convert("RGB"), return_tensors="pt")
        else:
            inputs = tokenizer(line["text"], return_tensors="pt")
        return torch.no_grad()(partial(models[modality].__call__, **inputs))

    unseen = list(birds(samples))[::-1]
    print("| Given | Bare passes, ms | `predict`, ms | Ratio |\n| --- | --- | --- | --- |")
    for number, given in enumerate((("image", "text"), ("image",), ("text",))):
        passes, calls = [], []
        for line in unseen[number::3][: WARM_UP + CALLS]:  # in turn, so that both meet the same noise
            passes.append(sum(seconds(bare(modality, line)) for modality in given))
            calls.append(seconds(partial(run.predict, **{modality: line[modality] for modality in given})))
        theirs, ours = (1000 * median(each[WARM_UP:]) for each in (passes, calls))
        print(f"| {' and '.join(given)} | {theirs:.1f} | {ours:.1f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
