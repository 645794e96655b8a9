"""A whole `gaussian` run on 10,000 cached rows, report included, after the imports.

python benchmarks/gaussian_scale.py FOLDER

The encoders are random and one layer deep, and as wide as those of `fedmm train TABLE`.
"""

import csv
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import transformers
from PIL import Image

import fedmm
from fedmm.data.images.checking import forget_looks
from fedmm.utils.tiny_models import PIXELS, VOCABULARY, bert_tokenizer

ROWS, CLASSES, SITES = 10_000, 100, 10
SIZES = {"hidden_size": 384, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    for part, name in (
        (transformers.ViTModel(transformers.ViTConfig(image_size=32, **SIZES)), "vit"),
        (transformers.ViTImageProcessor(**PIXELS), "vit"),
        (transformers.BertModel(transformers.BertConfig(vocab_size=len(VOCABULARY), **SIZES)), "bert"),
        (bert_tokenizer(), "bert"),
    ):
        part.save_pretrained(folder / name)
    rng, lines = np.random.default_rng(0), [["image", "text", "label", "client"]]
    for number in range(ROWS):
        Image.fromarray(rng.integers(0, 255, (32, 32, 3), "uint8")).save(folder / f"{number}.png")
        text = " ".join(rng.choice(VOCABULARY[6:], 12))
        lines.append([f"{number}.png", text, f"c{number % CLASSES}", f"s{rng.integers(SITES)}"])
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows(lines)

    words = [f"encoders.image={folder}/vit", f"encoders.text={folder}/bert", f"cache_dir={folder}/cache"]
    for output in ("cold", "warm", "warm-again"):
        forget_looks()  # as in a new process
        start = time.perf_counter()
        with redirect_stdout(sys.stderr):
            run = fedmm.run(folder / "rows.csv", *words, f"output={folder / output}")
        print(f"{output}: {time.perf_counter() - start:.1f} s; the round took {run.results['seconds']:.1f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
