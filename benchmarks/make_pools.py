"""The two pools of the suite `completion-pays`, as folders of links to the sample pictures.

python benchmarks/make_pools.py SAMPLES data/pools

Both have the bird and flower species that the suite leaves out, as distractors. `whole` also has those of its
own species that are not test pictures; `search` passes over the few that a seed draws for training.
`whole` has 2,700 images, and `lacking` only the 1,860 of other species.
"""

import sys
from pathlib import Path

from sample_tables import Line, birds, flowers

from fedmm.assembly.dataset import load_data
from fedmm.data.tables.cells import key_of
from fedmm.suites.definition import load_suite


def link(lines: list[Line], folder: Path) -> None:
    folder.mkdir(parents=True)
    for picture in (Path(line["image"]) for line in lines):
        (folder / picture.name).symlink_to(picture)
    print(f"{folder}: {len(lines):,} pictures")


if __name__ == "__main__":
    samples, pools = (Path(word).resolve() for word in sys.argv[1:])
    cells = load_suite(["completion-pays", f"data.root={samples}"]).cells
    configs = {cell.config.data.name: cell.config for cell in cells}
    classes = {key_of(name) for config in configs.values() for name in load_data(config).data.class_names}
    lines = [*birds(samples), *flowers(samples)]
    others = [line for line in lines if key_of(line["label"]) not in classes]
    spare = [line for line in lines if key_of(line["label"]) in classes and line["split"] != "test"]
    link(others + spare, pools / "whole")
    link(others, pools / "lacking")
