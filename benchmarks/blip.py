"""The BLIP generator against three plain `generate` calls, on real pictures: same answers, and how fast.

python benchmarks/blip.py DATA    # DATA holds cub200/ and flowers102/
"""

import argparse
import tempfile
import time
from pathlib import Path

from PIL import Image

from fedmm.assembly.dataset import load_data
from fedmm.completion.generator import GeneratorContext
from fedmm.config.files import load_config
from fedmm.encoders.catalog import Encoders
from fedmm.generators.blip import Blip
from fedmm.options import build
from fedmm.utils.processes import Processes


def plain_texts(blip: Blip, images: list[Image.Image]) -> list[str]:
    """The same model and batch, through transformers' own `generate`, once a question."""
    model, processor = blip.answerer
    answers = {}
    for field, question in blip.questions.items():
        inputs = processor(images, [question] * len(images), return_tensors="pt").to(blip.device)
        answers[field] = processor.batch_decode(
            model.generate(**inputs, max_new_tokens=20), skip_special_tokens=True
        )
    return [
        blip.templates[0].format(**{field: answers[field][n] for field in answers})
        for n in range(len(images))
    ]


def measure(dataset: str, root: Path, pictures: int) -> None:
    data = f"data={{name: {dataset}, root: {root}, classes: {pictures}, shots: 1}}"
    config = load_config(["cub200-small", data, "federation.clients=1"])
    loaded = load_data(config)
    encoders = Encoders(config.encoders, Path(tempfile.gettempdir()), Processes())
    blip: Blip = build(
        "generator", config.completion.text, GeneratorContext("text", loaded.source.subject, encoders)
    )
    images = [row.picture.decode() for row in loaded.splits.train]
    blip.describe(images[: blip.batch_size])  # load and warm up

    ours = plain = 0.0
    same = 0
    for start in range(0, pictures, blip.batch_size):  # in turns, so that a busy machine slows both alike
        batch = images[start : start + blip.batch_size]
        began = time.perf_counter()
        fills = blip.describe(batch)
        between = time.perf_counter()
        texts = plain_texts(blip, batch)
        ours, plain = ours + between - began, plain + time.perf_counter() - between
        same += sum(fill.texts == (text,) for fill, text in zip(fills, texts, strict=True))
    print(encoders.processes.describe())
    print(
        f"{dataset}: {same} of {pictures} texts identical; {ours / pictures:.2f} s a picture "
        f"against {plain / pictures:.2f} s plain: {plain / ours:.2f} times faster"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pictures", type=int, default=12, help="a dataset, each of another class")
    arguments = parser.parse_args()
    for name in ("cub200", "flowers102"):
        measure(name, arguments.data / name, arguments.pictures)
