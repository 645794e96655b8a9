"""The sample datasets as a user's tables: one text a row, and a split column."""

import csv
import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

Line = dict[str, str]
CLIP = "timm/vit_base_patch32_clip_224.openai"
DINO, MINILM = "facebook/dinov2-small", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
WITHOUT_CLIP = [f"encoders.image={DINO}", f"encoders.text={MINILM}"]  # the first of a table's encoders alone
AS_IN_PAPERS = ["encoders.reading=drawn", "data.rules=1"]  # an image's middle, and the start of a text
SOME_FILMS = 900


def _caption(path: Path) -> str:
    lines = path.read_text(encoding="utf-8", errors="replace").replace("\ufffd", " ").splitlines()
    return random.Random(path.name).choice([line for line in lines if line.strip()])


def _line(image: Path, text: str, label: str, split: str) -> Line:
    return {"image": str(image), "text": text, "label": label, "split": split}


def _read(table: Path) -> list[Line]:
    with table.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _split_of(number: int) -> str:
    """Of every five, three train, one validates and one tests."""
    return {3: "validation", 4: "test"}.get(number % 5, "train")


def birds(data: Path) -> Iterator[Line]:
    """Of each class's 14 official training rows, 8 train and 6 validate."""
    inner, seen = data / "cub200/CUB_200_2011", Counter[str]()
    files, trains = (
        dict(line.split() for line in (inner / name).read_text().splitlines())
        for name in ("images.txt", "train_test_split.txt")
    )
    for number, file in files.items():
        label = file.split("/")[0].split(".")[1].replace("_", " ")
        seen[label] += int(trains[number])
        split = "test" if trains[number] == "0" else "train" if seen[label] <= 8 else "validation"
        text = _caption((data / "cub200/text_c10" / file).with_suffix(".txt"))
        yield _line(inner / "images" / file, text, label, split)


def flowers(data: Path) -> Iterator[Line]:
    """CoOp's split: 10, 4 and 6 rows of each class."""
    root = data / "flowers102"
    for split, entries in json.loads((root / "split_zhou_OxfordFlowers.json").read_text()).items():
        for file, number, label in entries:
            text = _caption((root / f"text_c10/class_{number + 1:05}" / file).with_suffix(".txt"))
            yield _line(root / "jpg" / file, text, label, {"val": "validation"}.get(split, split))


def films(data: Path) -> Iterator[Line]:
    """Each by its rarest genre."""
    lines = _read(data / "movies/table.csv")
    counts = Counter(genre for line in lines for genre in line["label"].split("|"))
    for number, line in enumerate(lines):
        label = min(line["label"].split("|"), key=counts.__getitem__)
        yield _line(data / "movies" / line["image"], line["text"], label, _split_of(number))


def genres(data: Path) -> Iterator[Line]:
    """The first films, with all their genres."""
    for number, line in enumerate(_read(data / "movies/table.csv")[:SOME_FILMS]):
        yield _line(data / "movies" / line["image"], line["text"], line["label"], _split_of(number))


def products(data: Path) -> Iterator[Line]:
    """Office-31, which has no text: 4, 2 and 2 pictures of each class in each of its three domains."""
    for folder in sorted({path.parent for path in (data / "office31").rglob("*.jpg")}):
        for number, image in enumerate(sorted(folder.glob("*.jpg"))):
            split = "train" if number < 4 else "validation" if number < 6 else "test"
            yield {"image": str(image), "label": folder.name.replace("_", " "), "split": split}


def xrays(data: Path) -> Iterator[Line]:
    """COVID-19 or not, from a scan and its clinical notes. The split is by patient."""
    patients: dict[str, int] = {}
    for line in _read(data / "xrays/table.csv"):
        split = _split_of(patients.setdefault(line["patientid"], len(patients)))
        label = {"yes": "COVID-19", "no": "another finding"}[line["covid"]]
        scan = _line(data / "xrays/images" / line["filename"], line["clinical_notes"], label, split)
        yield scan | {"patient": line["patientid"]}


def houses(data: Path) -> Iterator[Line]:
    """The quarter of the price, from a picture of the front."""
    for number, line in enumerate(_read(data / "houses/table.csv")):
        image = data / "houses" / line["frontal"]
        yield {"image": str(image), "label": line["label"], "split": _split_of(number)}


def objects(data: Path) -> Iterator[Line]:
    """Caltech-101, which has no text: 4, 1 and 3 images of each class."""
    root = data / "caltech-101"
    for split, entries in json.loads((root / "split_zhou_Caltech101.json").read_text()).items():
        for file, _, label in entries:
            image = root / "101_ObjectCategories" / file
            yield {"image": str(image), "label": label, "split": {"val": "validation"}.get(split, split)}


DATASETS = {each.__name__: each for each in (birds, flowers, films, genres, products, xrays, houses, objects)}
READING = {"genres": ["data.label_separator=|"], "xrays": ["data.columns.group=patient"]}


def write_table(
    name: str, data: Path, path: Path, for_choosing: bool = False, most: int | None = None
) -> Path:
    """`for_choosing` leaves the test rows out, and scores the validation rows in their place.

    `most` limits the rows of a class in each split.
    """
    groups = defaultdict(list)
    for line in DATASETS[name](data.resolve()):
        if not for_choosing:
            groups[line["label"], line["split"]].append(line)
        elif line["split"] != "test":
            split = line["split"].replace("validation", "test")
            groups[line["label"], split].append(line | {"split": split})
    lines = [line for group in groups.values() for line in group[:most]]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(lines[0]))
        writer.writeheader()
        writer.writerows(lines)
    return path
