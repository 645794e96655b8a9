import hashlib
import json
import pickle
import shutil
from collections import Counter
from urllib.error import URLError

import numpy as np
import pytest
import torchvision
from gaps import gap_of
from stand_ins import lay_out, named, numbered, sizes, source_of, splits_of

from fedmm import registry
from fedmm.data.sources.benchmarks import BenchmarkDataset
from fedmm.data.sources.layouts import benchmarks
from fedmm.utils.errors import UserError

PARTS = {"train": "train", "val": "validation", "test": "test"}


def test_every_described_dataset_is_listed_and_says_what_a_wrong_root_lacks(tmp_path):
    assert set(benchmarks()) == {
        name
        for name, (home, _) in registry.PARTS["dataset"].items()
        if home.startswith(".") and issubclass(registry.find("dataset", name), BenchmarkDataset)
    }
    for name, benchmark in benchmarks().items():
        for split in benchmark.splits:
            with pytest.raises(UserError, match=rf"(?s)does not hold {benchmark.title}.*\(from http"):
                splits_of(name=name, root=tmp_path, split=split)
    assert not any(tmp_path.iterdir())


def test_templates_and_default_splits_are_the_papers():
    assert source_of(name="dtd").templates == {
        "coop": "{} texture.",
        "flip": "a texture of {}.",
        "kgcoop": "a photo of a {}, a type of texture.",
    }
    assert source_of(name="flowers102").templates["flip"] == "a type of flower, a photo of a {}."
    assert source_of(name="food101").templates["kgcoop"] == "a photo of {}, a type of food."
    assert set(source_of(name="cub200").templates.values()) == {"a photo of a {}, a type of bird."}
    assert set(source_of(name="imagenet_r").templates.values()) == {"a photo of a {}."}
    defaults = [source_of(name=name).options.split for name in ("dtd", "fgvc_aircraft", "office_home")]
    assert defaults == ["coop", "official", "mod10"]
    with pytest.raises(UserError, match="Choose from: coop, random"):
        source_of(name="caltech101", split="official")


def test_sample_caltech_from_its_parent_folder(sample_data):
    coop = splits_of(name="caltech101", root=sample_data)
    assert sizes(coop) == (400, 100, 300) and not coop.has_text
    row = coop.train[0]
    assert (row.texts, gap_of(row), row.domain, row.picture.decode().mode) == ((), None, None, "RGB")
    drawn = splits_of(name="caltech101", root=sample_data / "caltech-101", split="random")
    assert sizes(drawn) == (640, 0, 160)
    listed = named(coop, "train") | named(coop, "validation") | named(coop, "test")
    assert named(drawn, "train") | named(drawn, "test") == listed
    assert drawn.class_names == coop.class_names and coop.class_names[-1] == "yin yang"


@pytest.mark.parametrize("classes", [None, 10])
def test_sample_office31_holds_out_by_image_folders_index(sample_data, classes):
    splits = splits_of(name="office31", root=sample_data, domains=["webcam", "dslr"], classes=classes)
    expected = [
        (path, label, domain)
        for domain in ("dslr", "webcam")
        for number, (path, label) in enumerate(
            torchvision.datasets.ImageFolder(sample_data / "office31" / domain / "images").samples
        )
        if number % 10 in (8, 9) and label < (classes or 31)
    ]
    assert [(row.picture.name, row.label, row.domain) for row in splits.test] == expected
    assert splits.class_names[0] == "back pack"


@pytest.mark.parametrize(
    ("name", "pictures", "a_class"),
    [
        ("dtd", "images", "banded"),
        ("oxford_pets", "images", "american pit bull terrier"),
        ("stanford_cars", ".", "2012 Audi TTS Coupe"),
        ("ucf101", "UCF-101-midframes", "Apply Eye Makeup"),
    ],
)
def test_coops_real_lists(sample_data, tmp_path, name, pictures, a_class):
    folder = shutil.copytree(sample_data / "layouts" / name, tmp_path / name, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    lists = json.loads(next(folder.iterdir()).read_text())
    lay_out(folder / pictures, [file for entries in lists.values() for file, _, _ in entries])
    splits = splits_of(name=name, root=tmp_path)
    assert a_class in splits.class_names
    for key, part in PARTS.items():
        assert named(splits, part) == {file: text.replace("_", " ") for file, _, text in lists[key]}
    if name in ("stanford_cars", "ucf101"):
        assert sizes(splits_of(name=name, root=folder, split="official")) == (400, 0, 200)


def test_aircrafts_real_lists(sample_data, tmp_path):
    real = sample_data / "layouts/fgvc_aircraft"
    train, val = ((real / f"images_variant_{key}.txt").read_text().splitlines() for key in ("train", "val"))
    lists = {"train": train[::20], "val": val[::200], "test": val[1::200]}
    lay_out(
        tmp_path,
        [f"images/{line[:7]}.jpg" for lines in lists.values() for line in lines],
        {f"images_variant_{key}.txt": "\n".join(lines) for key, lines in lists.items()},
    )
    splits = splits_of(name="fgvc_aircraft", root=tmp_path)
    assert splits.class_names == (real / "variants.txt").read_text().splitlines()
    for key, part in PARTS.items():
        assert named(splits, part) == {f"{line[:7]}.jpg": line[8:] for line in lists[key]}


def test_domainnets_real_lists_keep_short_classes(sample_data, tmp_path, capsys):
    real = sample_data / "layouts/domainnet"
    lists = {f"splits/{path.name}": path.read_text() for path in real.glob("clipart_*")}
    lay_out(tmp_path, [line.split()[0] for text in lists.values() for line in text.splitlines()], lists)
    splits = splits_of(name="domainnet", root=tmp_path, domains=["clipart"], shots=16)
    assert Counter(row.label for row in splits.train) == {0: 16, 1: 16, 2: 16, 3: 16, 4: 10}
    assert "angel (10 in clipart), animal migration (0 in clipart)" in capsys.readouterr().out
    assert (
        named(splits, "test")["clipart/" + lists["splits/clipart_test.txt"].split()[0][8:]]
        == "aircraft carrier"
    )
    with pytest.raises(UserError, match=r"(?s)real_train\.txt.*data\.domains"):
        splits_of(name="domainnet", root=tmp_path)
    with pytest.raises(UserError, match="Did you mean 'clipart'"):
        splits_of(name="domainnet", root=tmp_path, domains=["clip_art"])


def test_tiny_imagenets_real_lists(sample_data, tmp_path):
    real = sample_data / "layouts/tiny-imagenet-200"
    texts = {path: (real / path).read_text() for path in ("words.txt", "val/val_annotations.txt")}
    train = [f"train/{key}/images/{key}_0.JPEG" for key in (real / "wnids.txt").read_text().split()]
    lay_out(tmp_path, train + [f"val/images/val_{number}.JPEG" for number in range(200)], texts)
    splits = splits_of(name="tiny_imagenet", root=tmp_path)
    assert sizes(splits) == (len(train), 0, 200) and splits.class_names[0] == "goldfish"
    assert named(splits, "test")["val/images/val_1.JPEG"] == named(splits, "train")[train[1]] == "reel"


def test_imagenet_a_with_its_real_classes(sample_data, tmp_path):
    names = (sample_data / "layouts/imagenet/classnames.txt").read_text()
    readme = (sample_data / "layouts/imagenet-a/README.txt").read_text()
    targets = [line[:9] for line in readme.splitlines() if line[:1] == "n" and line[1:9].isdigit()]
    train = numbered([f"images/train/{key}" for key in (*targets, "n01440764")], 1)
    lay_out(tmp_path / "imagenet", [*train, "images/val/n01440764/a.JPEG"], {"classnames.txt": names})
    lay_out(tmp_path / "imagenet-adversarial/imagenet-a", numbered(targets, 1), {"README.txt": readme})
    splits = splits_of(name="imagenet_a", root=tmp_path)
    assert sizes(splits) == (200, 0, 200) and splits.class_names[:2] == ["stingray", "goldfinch"]


@pytest.fixture
def imagenet(tmp_path):
    keys = [f"n0000000{number}" for number in range(4)]
    names = "".join(
        f"{key} {name}\n" for key, name in zip(keys, ["ant", "bee", "crane", "crane"], strict=True)
    )
    folders = [f"images/{split}/{key}" for split in ("train", "val") for key in keys]
    lay_out(tmp_path / "imagenet", numbered(folders, 2), {"classnames.txt": names})
    return tmp_path


def test_imagenet_warns_of_classes_with_one_name(imagenet, capsys):
    assert sizes(splits_of(name="imagenet", root=imagenet, classes=3, shots=1)) == (3, 0, 6)
    assert capsys.readouterr().out == ""
    assert splits_of(name="imagenet", root=imagenet / "imagenet").class_names[2:] == ["crane", "crane"]
    assert "share a name" in (said := capsys.readouterr().out) and "'crane'" in said


@pytest.mark.parametrize(
    ("name", "folder"),
    [("imagenet_r", "imagenet-rendition/imagenet-r"), ("imagenet_sketch", "imagenet-sketch/images")],
)
def test_a_shifted_imagenet_trains_on_imagenets_pictures_of_its_classes(imagenet, name, folder):
    target = lay_out(imagenet / folder, ["n00000001/x.jpg", "n00000002/x.jpg"])
    for root in (imagenet, target.parent, target):
        splits = splits_of(name=name, root=root)
        assert named(splits, "test") == {"n00000001/x.jpg": "bee", "n00000002/x.jpg": "crane"}
        assert named(splits, "train") == {
            f"train/n0000000{key}/0{number}.jpg": text
            for key, text in ((1, "bee"), (2, "crane"))
            for number in (0, 1)
        }
    elsewhere = (imagenet / "imagenet").rename(imagenet / "ilsvrc")
    with pytest.raises(UserError, match=r"Set data\.imagenet_root"):
        splits_of(name=name, root=imagenet)
    lay_out(target, ["n00000009/x.jpg"])
    with pytest.raises(UserError, match="no training pictures of: n00000009"):
        splits_of(name=name, root=imagenet, imagenet_root=elsewhere)


def test_office_home_under_either_spelling(tmp_path):
    found = []
    for folder, domains in [
        ("OfficeHomeDataset_10072016", ["Art", "Clipart", "Product", "Real World"]),
        ("office_home", ["art", "clipart", "product", "real_world"]),
    ]:
        root = tmp_path / str(len(found))
        lay_out(
            root / folder,
            numbered([f"{each}/{name}" for each in domains for name in ("Alarm_Clock", "TV")], 5),
        )
        found.append(named(splits_of(name="office_home", root=root), "test"))
    assert found[0] == found[1] and len(found[0]) == 8 and found[0]["real_world/TV/04.jpg"] == "TV"


# What each archive holds, where torchvision unpacks it: the folder, a picture of each class, the lists.
ARCHIVES = {
    "dtd": (
        "dtd/dtd",
        [f"{name}/{number}.jpg" for name in ("a_b", "c") for number in range(3)],
        {f"labels/{key}1.txt": f"a_b/{number}.jpg\nc/{number}.jpg\n" for number, key in enumerate(PARTS)},
    ),
    "food101": (
        "food-101",
        ["a_b/1.jpg", "a_b/2.jpg", "c/3.jpg", "c/4.jpg"],
        {"meta/train.txt": "a_b/1\nc/3\n", "meta/test.txt": "a_b/2\nc/4\n", "meta/train.json": "{}"},
    ),
    "oxford_pets": (
        "oxford-iiit-pet",
        ["a_b_1.jpg", "a_b_2.jpg", "C_1.jpg", "C_2.jpg"],
        {
            f"annotations/{key}.txt": f"a_b_{number} 1 2 1\nC_{number} 2 1 1\n"
            for key, number in (("trainval", 1), ("test", 2))
        },
    ),
    "fgvc_aircraft": (
        "fgvc-aircraft-2013b/data",
        [f"{number}{label}.jpg" for number in range(3) for label in range(2)],
        {f"images_variant_{key}.txt": f"{n}0 a b\n{n}1 c\n" for n, key in enumerate(PARTS)}
        | {"variants.txt": "a b\nc\n", "images_variant_trainval.txt": ""},
    ),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_download_happens_once_and_only_when_asked(tmp_path, monkeypatch, name):
    folder, pictures, lists = ARCHIVES[name]
    calls = []

    def unpack(*_, **__):
        calls.append(lay_out(tmp_path / folder, [f"images/{file}" for file in pictures], lists))

    # torchvision's own class runs, and fails unless it finds the files where it would have put them.
    module = getattr(torchvision.datasets, benchmarks()[name].torchvision).__module__
    monkeypatch.setattr(f"{module}.download_and_extract_archive", unpack)
    with pytest.raises(UserError, match=r"data\.download=true"):
        splits_of(name=name, root=tmp_path, split="official")
    assert not calls
    splits = splits_of(name=name, root=tmp_path, split="official", download=True)
    assert [text.lower() for text in splits.class_names] == ["a b", "c"]
    assert [row.label for row in splits.train + splits.test] == [0, 1, 0, 1]
    calls.clear()
    splits_of(name=name, root=tmp_path / folder, split="random", download=True)
    assert not calls
    if name != "fgvc_aircraft":
        with pytest.raises(UserError, match=r"(?s)split_zhou.*data\.split=official"):
            splits_of(name=name, root=tmp_path)


def test_a_download_that_cannot_be(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr("torchvision.datasets.caltech.download_and_extract_archive", fail)
    with pytest.raises(UserError, match=r"Cannot download Caltech101.*no route"):
        splits_of(name="caltech101", root=tmp_path, download=True)
    with pytest.raises(UserError, match="torchvision cannot download UCF-101"):
        source_of(name="ucf101", download=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a_b/1\nc/9\n", r"lacks pictures that its index lists: c/9\.jpg"),
        ("a_b/1\n<html>\n", "damaged at the line '<html>'"),
        ("\n", "is empty"),
    ],
)
def test_a_damaged_list_is_named(tmp_path, text, message):
    _, pictures, lists = ARCHIVES["food101"]
    lay_out(tmp_path, [f"images/{file}" for file in pictures], lists | {"meta/train.txt": text})
    with pytest.raises(UserError, match=message):
        splits_of(name="food101", root=tmp_path, split="official")
    lay_out(tmp_path, texts={"split_zhou_Food101.json": text})
    with pytest.raises(UserError, match="is not one of CoOp's split files"):
        splits_of(name="food101", root=tmp_path)


def test_cifar_is_unpickled_only_with_the_published_checksums(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3072), np.uint8)
    batch = pickle.dumps({"data": pixels, "fine_labels": [1, 0]})
    meta = pickle.dumps({"fine_label_names": ["apple", "maple_tree"]})
    (folder := tmp_path / "cifar-100-python").mkdir()
    for file, content in (("train", batch), ("test", batch), ("meta", meta)):
        (folder / file).write_bytes(content)
    with monkeypatch.context() as guarded, pytest.raises(UserError, match="checksums differ"):
        guarded.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
        splits_of(name="cifar100", root=tmp_path)

    cifar = torchvision.datasets.CIFAR100
    for split in ("train", "test"):
        monkeypatch.setattr(cifar, f"{split}_list", [[split, hashlib.md5(batch).hexdigest()]])
    monkeypatch.setitem(cifar.meta, "md5", hashlib.md5(meta).hexdigest())
    splits = splits_of(name="cifar100", root=tmp_path)
    assert named(splits, "test") == {"test/0": "maple tree", "test/1": "apple"}
    assert np.array_equal(splits.train[1].picture.decode(), pixels[1].reshape(3, 32, 32).transpose(1, 2, 0))


def link_flowers(sample_data, folder, *files):
    folder.mkdir()
    for file in ("jpg", *files):
        (folder / file).symlink_to(sample_data / "flowers102" / file)


def test_flowers_in_a_coop_users_folder(sample_data, tmp_path):
    link_flowers(
        sample_data, tmp_path / "oxford_flowers", "cat_to_name.json", "split_zhou_OxfordFlowers.json"
    )
    source = source_of(name="flowers102", root=tmp_path, split="coop", classes=3)
    source.load()
    bare, captioned = (
        splits_of(name="flowers102", root=root, split="coop", classes=3)
        for root in (tmp_path, sample_data / "flowers102")
    )
    assert not bare.has_text and named(bare, "train") == named(captioned, "train")
    assert {(row.texts, gap_of(row)) for row in bare.train} == {((), None)}
    with pytest.raises(UserError, match=r"(?s)setid\.mat.*data\.split=coop"):
        splits_of(name="flowers102", root=tmp_path)
    (tmp_path / "oxford_flowers/imagelabels.mat").symlink_to(sample_data / "flowers102/imagelabels.mat")
    assert sizes(splits_of(name="flowers102", root=tmp_path, split="random", classes=3)) == (48, 0, 12)


def test_downloaded_flowers_take_torchvisions_names(sample_data, tmp_path, monkeypatch):
    def download(*_, **__):
        link_flowers(sample_data, tmp_path / "flowers-102", "imagelabels.mat", "setid.mat")

    monkeypatch.setattr(torchvision.datasets.Flowers102, "__init__", download)
    fetched = splits_of(name="flowers102", root=tmp_path, download=True, classes=3)
    own = splits_of(name="flowers102", root=sample_data / "flowers102", classes=3)
    assert named(fetched, "test") == named(own, "test")
