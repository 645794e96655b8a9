import zipfile

import datasets
import pytest
from gaps import gap_of
from stand_ins import lay_out, named, numbered, picture, sizes, source_of, splits_of

from fedmm.assembly.dataset import load_data
from fedmm.data.dataset_table import make_table, rows_of
from fedmm.utils.errors import UserError


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))


def test_class_folders_without_the_litter(tmp_path):
    litter = ["__MACOSX/bus/a.jpg", ".cache/a.jpg", "bus/._00.jpg", "bus/Thumbs.db", "notes/read.txt"]
    lay_out(tmp_path, [*numbered(["bus", "fire_engine", "train"], 4), "bus/more/A.PNG", *litter])
    splits = splits_of(name="folder", root=tmp_path, test_fraction=0.25)
    assert splits.class_names == ["bus", "fire engine", "train"] and sizes(splits) == (10, 0, 3)
    assert (named(splits, "train") | named(splits, "test"))["bus/more/A.PNG"] == "bus"


@pytest.mark.parametrize(
    ("folders", "expected", "said"),
    [
        (["Train", "VALID", "test"], (10, 10, 10), ""),
        (["train", "val"], (10, 0, 10), "validation rows are the test rows"),
        (["train"], (8, 0, 2), ""),
        (["train", "test", "extra"], (10, 0, 10), "'extra'"),
    ],
)
def test_split_folders(tmp_path, capsys, folders, expected, said):
    lay_out(tmp_path, numbered([f"{split}/{name}" for split in folders for name in ("cat", "dog")], 5))
    splits = splits_of(name="folder", root=tmp_path)
    assert sizes(splits) == expected and splits.class_names == ["cat", "dog"]
    assert all(row.id.lower().startswith("train/") for row in splits.train)
    assert said in (output := capsys.readouterr().out) and bool(output) == bool(said)
    assert sum(sizes(splits_of(name="folder", root=tmp_path, split="random"))) == 10 * len(folders)


def test_an_unlabelled_test_folder_is_left_out_aloud(tmp_path, capsys):
    lay_out(tmp_path, numbered(["train/cat", "train/dog", "test"], 5))
    assert sizes(splits_of(name="folder", root=tmp_path)) == (8, 0, 2)
    assert "in no class folder" in capsys.readouterr().out


def test_mistakes_with_folders(tmp_path, capsys):
    lay_out(tmp_path, numbered(["train/cat", "train/dog", "test/Cat"], 2))
    assert splits_of(name="folder", root=tmp_path).class_names == ["Cat", "dog"]
    assert "'cat' with 'Cat'" in capsys.readouterr().out
    splits_of(name="folder", root=tmp_path, exact_names=True)
    assert "no training pictures: Cat" in (said := capsys.readouterr().out) and "share a name" in said
    for data, message in [
        ({"root": tmp_path / "train/cat"}, "has no class"),
        ({"root": tmp_path / "test"}, "only the class 'Cat'"),
        ({"root": tmp_path / "absent"}, "Cannot list"),
        ({"root": tmp_path, "test_fraction": 0.5}, "has its own split"),
        ({"root": tmp_path, "template": "a {name}"}, r"put \{\} once"),
    ]:
        with pytest.raises(UserError, match=message):
            splits_of(name="folder", **data)
    assert set(source_of(name="folder", root=tmp_path, template="{} skin").templates.values()) == {"{} skin"}


def test_domain_folders(tmp_path):
    folders = ["day/images/cat", "day/images/dog", "night/dog", "night/owl", "dusk/cat"]
    lay_out(tmp_path, [*numbered(folders, 5), "splits/list.txt"])
    splits = splits_of(name="domains", root=tmp_path, domains=["night", "day"])
    assert sorted((row.domain, splits.class_names[row.label]) for row in splits.test) == [
        ("day", "cat"),
        ("day", "dog"),
        ("night", "dog"),
        ("night", "owl"),
    ]
    assert {row.domain for row in splits_of(name="domains", root=tmp_path).train} == {"day", "dusk", "night"}
    with pytest.raises(UserError, match="dog has no class folders"):
        splits_of(name="domains", root=tmp_path / "night")


def part(labels, **columns):
    images = [{"bytes": picture(number), "path": "same.png"} for number in range(len(labels))]
    return datasets.Dataset.from_dict({"image": images, "label": labels, **columns})


def test_hub_parquet_with_hidden_test_labels_and_blank_texts(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
    for split, labels in (("train", [1, 0, 1]), ("validation", [0, 1, 0]), ("test", [-1, -1, -1])):
        table = part(labels, caption=[" one ", " ", None]).cast_column("image", datasets.Image())
        table = table.cast_column("label", datasets.ClassLabel(names=["zebra", "sea_lion"]))
        table.to_parquet(tmp_path / f"{split}.parquet")
    splits = splits_of(name="hub", root=str(tmp_path), columns={"text": "caption"})
    assert named(splits, "train") == {"train/0": "sea lion", "train/1": "zebra", "train/2": "sea lion"}
    assert [row.id for row in splits.test] == [f"validation/{number}" for number in range(3)]
    assert [(row.texts, gap_of(row)) for row in splits.train] == [
        (("one",), None),
        ((), "text"),
        ((), "text"),
    ]
    assert splits.test[2].picture.read() == picture(2)
    assert "3 rows of 'test' that have no label" in capsys.readouterr().out
    assert not datasets.config.HF_UPDATE_DOWNLOAD_COUNTS
    assert {gap_of(row) for row in splits_of(name="hub", root=str(tmp_path)).train} == {None}


def test_hub_image_folder(tmp_path):
    lay_out(tmp_path, numbered(["train/cat", "train/dog", "test/cat", "test/dog"], 2))
    splits = splits_of(name="hub", root=str(tmp_path))
    assert sizes(splits) == (4, 0, 4) and splits.train[0].picture.decode().size == (4, 4)
    assert all(f"/test/{splits.class_names[row.label]}/" in row.picture.name for row in splits.test)


def test_hub_pictures_in_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "train.zip", "w") as archive:
        archive.writestr(
            "metadata.csv", "file_name,label\n" + "".join(f"{n}.png,{n % 2}\n" for n in range(6))
        )
        for number in range(6):
            archive.writestr(f"{number}.png", picture(number))
    rows = splits_of(name="hub", root=str(tmp_path)).train
    assert len(rows) == 5 and all(row.picture.read() == picture(int(row.id[-1])) for row in rows)


def test_hub_saved_folder_with_paths_and_a_split_column(tmp_path):
    files = ["a.png", "b.png", "c.png"]
    table = {"photo": files, "label": ["owl", " cat", "owl"], "part": ["Train", "train", "TEST"]}
    datasets.Dataset.from_dict(table).save_to_disk(tmp_path)
    data = {"name": "hub", "root": str(tmp_path), "columns": {"image": "photo", "split": "part"}}
    lay_out(tmp_path, files[:2])
    with pytest.raises(UserError, match=r"have no picture: .*c\.png"):
        splits_of(**data)
    lay_out(tmp_path, files)
    splits = splits_of(**data)
    assert (named(splits, "train"), sizes(splits)) == ({"train/0": "owl", "train/1": "cat"}, (2, 0, 1))


def test_hub_by_id(monkeypatch):
    asked, parts = [], {"train": part([10, 2, 0, -1], score=[0.5] * 4), "test": part([2], score=[0.5])}
    monkeypatch.setattr(
        datasets, "load_dataset", lambda *names, revision: asked.append((*names, revision)) or parts
    )
    splits = splits_of(name="hub", root="someone/birds@abc", subset="small")
    assert asked == [("someone/birds", "small", "abc")]
    assert splits.class_names == ["0", "2", "10"] and [row.label for row in splits.train] == [2, 1, 0]
    for columns, message in [
        ({"image": "img"}, "Did you mean 'image'"),
        ({"image": "score"}, "holds no pictures"),
        ({"label": "score"}, "holds 0.5, not a class"),
    ]:
        with pytest.raises(UserError, match=message):
            splits_of(name="hub", root="someone/birds", columns=columns)


def test_hub_folder_without_data(tmp_path):
    with pytest.raises(UserError, match="Cannot load the dataset"):
        splits_of(name="hub", root=str(tmp_path))


def test_a_hubs_sites_are_read_as_a_tables(lab, tmp_path):
    def load(name, **columns):
        given = {"image": [{"bytes": picture(n)} for n in range(8)], "label": [0, 1] * 4} | columns
        datasets.Dataset.from_dict(given).cast_column("image", datasets.Image()).save_to_disk(tmp_path / name)
        data = f"data={{name: hub, root: {tmp_path / name}, columns: {{client: site}}}}"
        return load_data(lab.config(data, "partition=column")).data

    assert load("spelt", site=["Oslo"] * 3 + ["oslo "] + ["Bergen"] * 4).sites == ["Bergen", "Oslo"]
    with pytest.raises(UserError, match="no site: train/7"):
        load("blank", site=["Oslo"] * 7 + [""])
    with pytest.raises(UserError, match="only the class '0'"):
        load("bare", site=["Oslo"] * 8, image=[{"bytes": picture(0)}, None] * 4)


def test_hub_rows_may_lack_a_picture_and_name_their_site(lab, tmp_path, capsys, no_pages):
    table = datasets.Dataset.from_dict(
        {
            "image": [{"bytes": picture(n)} if n % 4 else None for n in range(13)],
            "label": [n // 7 for n in range(13)],
            "note": [*["red"] * 12, " "],
            "client": [1.0, 2.0] * 6 + [None],
        }
    )
    table.cast_column("image", datasets.Image()).save_to_disk(tmp_path / "rows")
    words = [f"data={{name: hub, root: {tmp_path / 'rows'}, columns: {{text: note}}}}", "method=toys:Linear"]
    plain = lab.train(*words).results
    assert "leaving out 1 rows that have neither a picture nor a text: train/12" in capsys.readouterr().out
    assert plain["missing"]["no_image"] + plain["missing_test"]["no_image"] == 3
    assert plain["by_site"] is None  # as in the first release, which also stored no such key:
    assert plain["config"]["data"]["columns"] == {
        "image": "image",
        "label": "label",
        "text": "note",
        "split": None,
        "group": None,
        "fields": [],
        "ignore": [],
    }

    with pytest.raises(UserError, match=r"no site: train/.*set data.columns.client"):
        lab.train(*words, "partition=column", output="refused")
    sites = lab.train(*words, "partition=column", "data.columns.client=client", output="sites")
    assert sites.results["sites"] == ["1", "2"]


def test_a_plug_ins_records_without_texts_make_a_dataset_of_pictures():
    records = [{"id": str(n), "image": {"bytes": picture(n)}, "label": n % 2} for n in range(4)]
    assert "texts" not in make_table(records, ["a", "b"]).column_names
    records[0]["texts"] = ["one"]
    assert [gap_of(row) for row in rows_of(make_table(records, ["a", "b"]))] == [None, "text", "text", "text"]
