"""Where the time of `fedmm train TABLE` goes, on 1,000 birds with an empty cache and the default encoders.

python benchmarks/cold_table.py SAMPLES

The encoders' passes are the plain way: no program could train on this table in less.
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path
from typing import Any

import sample_tables

from fedmm.utils.allocation import tune_allocation

ROWS = 1000
SECONDS = Counter[str]()


def meter(owner: Any, name: str, part: str) -> None:
    """Its time counts for that part, less that of any metered call within it."""
    plain: Callable[..., Any] = getattr(owner, name)

    def metered(*arguments: Any, **keywords: Any) -> Any:
        started, within = time.perf_counter(), SECONDS.total()
        result = plain(*arguments, **keywords)
        SECONDS[part] += time.perf_counter() - started - (SECONDS.total() - within)
        return result

    setattr(owner, name, metered)


def main(samples: Path, folder: Path) -> None:
    sample_tables.DATASETS["some"] = lambda data: islice(sample_tables.birds(data), ROWS)
    table, started = sample_tables.write_table("some", samples, folder / "birds.csv"), time.perf_counter()
    tune_allocation()
    from fedmm import cli, experiment
    from fedmm.encoders import image, image_models, pretrained, text_models
    from fedmm.encoders.clip import backbone, paired, text

    SECONDS["imports"] = time.perf_counter() - started
    for owner, name, part in (
        (image_models.ImageModel, "read", "the encoders' passes"),
        (text_models.TextModel, "read", "the encoders' passes"),
        (backbone.VisionTransformer, "__call__", "the encoders' passes"),
        (text.Texts, "plain", "the encoders' passes"),
        (image.Pixels, "collate", "decoding and resizing"),
        (pretrained.Pretrained, "load", "loading models, with their libraries"),
        (paired, "load_backbone", "loading models, with their libraries"),
        (experiment, "load_data", "reading and checking the table"),
        (experiment, "fit", "fitting, scoring and the pages"),
    ):
        meter(owner, name, part)
    with redirect_stdout(sys.stderr):
        cli.train([str(table), f"cache_dir={folder / 'cache'}", f"output={folder / 'run'}"])
    total = time.perf_counter() - started
    SECONDS["the rest"] = total - SECONDS.total()
    for part, seconds in SECONDS.most_common():
        print(f"{part}: {seconds:.1f} s, {seconds / total:.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch))
