"""What stand-ins win where classes lack a modality, and what they cost where none does.

python benchmarks/stand_ins.py SAMPLES FOLDER [lacking] [whole]
"""

import csv
import sys
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path
from statistics import fmean

import torch
from sample_tables import AS_IN_PAPERS, CLIP, READING, WITHOUT_CLIP, write_table

from fedmm import experiment
from fedmm.assembly.dataset import load_data
from fedmm.config.files import load_config
from fedmm.config.schema import Config
from fedmm.data.images.transforms import View
from fedmm.data.rows import MODALITIES, Modality
from fedmm.encoders.catalog import Encoders, EncoderSettings
from fedmm.encoders.clip.paired import Paired, prompts_for
from fedmm.runs.results import Results
from fedmm.testing.lab import without_pages
from fedmm.utils.processes import Processes

SEEDS = (0, 1, 2)
NAMELESS = "meaningless names"
RIVALS = {
    "masking": WITHOUT_CLIP,
    "the default": [],
    NAMELESS: [],
    "`linear`": ["method=linear", "federation={rounds: 20, score_every: 20}"],
}


def without_names(table: Path) -> Path:
    """The same table, with labels such as "type 7"."""
    with table.open(encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    labels = sorted({label for line in lines for label in line["label"].split("|")})
    with (nameless := table.with_stem(f"{table.stem}-nameless")).open(
        "w", encoding="utf-8", newline=""
    ) as file:
        writer = csv.DictWriter(file, list(lines[0]))
        writer.writeheader()
        for line in lines:
            own = (f"type {labels.index(label):03}" for label in line["label"].split("|"))
            writer.writerow(line | {"label": "|".join(own)})
    return nameless


def configs(name: str, rival: str, words: list[str], folder: Path) -> list[Config]:
    table = write_table(name, SAMPLES, folder.parent / f"{name}.csv")
    table = without_names(table) if rival == NAMELESS else table
    words = [
        str(table),
        *READING.get(name, ()),
        *AS_IN_PAPERS,
        "per_method={gaussian: {cuts: half}, linear: {cuts: half}}",
        *RIVALS[rival],
        *words,
        "trackers=[]",
    ]
    return [
        load_config([*words, f"seed={seed}", f"output={folder}/{name}, {rival}, {seed}"]) for seed in SEEDS
    ]


def train(config: Config) -> Results:
    with redirect_stdout(sys.stderr), without_pages():
        return experiment.train(config)


def zero_shot(config: Config, modality: Modality) -> float:
    """CLIP's accuracy from the class names alone, on the same test rows."""
    data = load_data(config).data
    clip = Encoders(EncoderSettings(image=CLIP, text=CLIP), config.cache_dir, Processes()).summaries(modality)
    assert isinstance(clip, Paired)
    features = clip.summaries_now(
        [View(row.picture) if modality == "image" else row.texts[0] for row in data.test]
    )
    said = (features.double() @ clip.embed(prompts_for(data.class_names)).T).argmax(1)
    return (said == torch.tensor([row.label for row in data.test])).double().mean().item()


def percent(figures: list[float | None]) -> str:
    return f"{100 * fmean(figure or 0 for figure in figures):.1f}"


def lacking(folder: Path) -> None:
    """Cells are the accuracy from that modality alone, over all classes / over those that lack it."""
    print(f"| Data | A third lack | zero-shot | {' | '.join(RIVALS)} |\n|" + " --- |" * (3 + len(RIVALS)))
    for name, modality in product(("birds", "flowers"), MODALITIES):
        words, cells = [f"missing.classes_without_{modality}=0.333", "data.val_shots=0"], []
        for rival in RIVALS:
            runs = [train(each) for each in configs(name, rival, words, folder / f"no {modality}")]
            theirs = [run.lacking[modality].score for run in runs if run.lacking]
            cells.append(
                f"{percent([run.metrics[f'{modality}_only_accuracy'] for run in runs])} / {percent(theirs)}"
            )
        untrained = zero_shot(configs(name, "the default", words, folder / "zero-shot")[0], modality)
        print(f"| {name} | {modality}s | {100 * untrained:.1f} | {' | '.join(cells)} |", flush=True)


def whole(folder: Path) -> None:
    """Each seed splits the rows anew. Cells are both / image / text, and the worst calibration error."""
    rivals = ("masking", "the default", NAMELESS)
    print(f"| Data | without CLIP | {' | '.join(rivals[1:])} |\n|" + " --- |" * 4)
    for name in ("birds", "flowers", "genres", "products", "xrays", "houses"):
        cells = []
        for rival in rivals:
            words = ["data.columns.split=null", "data.test_fraction=0.5"]
            runs = [train(each) for each in configs(name, rival, words, folder / "whole")]
            cases = ["", "image_only_", "text_only_"] if runs[0].modalities == [*MODALITIES] else [""]
            scores = [percent([run.metrics[case + run.headline] for run in runs]) for case in cases]
            errors = [percent([run.metrics[f"{case}calibration_error"] for run in runs]) for case in cases]
            cells.append(f"{' / '.join(scores)} ({max(errors, key=float)})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    SAMPLES, FOLDER = map(Path, sys.argv[1:3])
    for part in (lacking, whole):
        if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
            part(FOLDER)
