"""MM-IMDb, UPMC Food-101, Hateful Memes and CrisisMMD, from real index excerpts where there are some."""

import csv
import json
import shutil

import pytest
from stand_ins import lay_out, named, sizes, source_of, splits_of

from fedmm.utils.errors import UserError


def excerpt(sample_data, name, folder):
    return shutil.copytree(sample_data / "layouts" / name, folder / name)


def films(root, index, about="dataset", posters="dataset"):
    genres = [["Drama"], ["News", "Comedy"], ["War", "Drama"], ["News"], ["Comedy"]]
    names = [name for part in index.values() for name in part]
    texts = {
        f"{about}/{name}.json": json.dumps(
            {"genres": genres[n % 5], "plot": ["short", f"the longer {n}"]} | outline
        )
        for n, name in enumerate(names)
        for outline in [{"plot outline": "outline"} if n else {}]
    }
    return lay_out(
        root, [f"{posters}/{name}.jpeg" for name in names], texts | {"split.json": json.dumps(index)}
    )


@pytest.mark.parametrize("folders", [("dataset", "dataset"), ("labels", "images")])
def test_mmimdb(sample_data, tmp_path, folders):
    index = json.loads((sample_data / "layouts/mmimdb/split.json").read_text())
    films(tmp_path / "mmimdb", index, *folders)
    splits = splits_of(name="mmimdb", root=tmp_path)
    assert (sizes(splits), len(splits.class_names)) == ((10, 10, 10), 23)
    assert [row.id for row in splits.test] == index["test"]
    genres = [[splits.class_names[label] for label in row.labels] for row in splits.train[:4]]
    assert genres == [["Drama"], ["Comedy"], ["Drama", "War"], []]
    for plot, texts in (
        ("longest", [("the longer 0",), ("the longer 1",)]),
        ("outline", [("short",), ("outline",)]),
        ("all", [("short", "the longer 0"), ("short", "the longer 1")]),
    ):
        assert [row.texts for row in splits_of(name="mmimdb", root=tmp_path, plot=plot).train[:2]] == texts


def test_fedprimes_films_have_one_genre_and_no_validation_rows(tmp_path):
    films(tmp_path, {part: [f"{part}{n}" for n in range(5)] for part in ("train", "dev", "test")})
    splits = splits_of(name="mmimdb", root=tmp_path, subset="fedprime")
    assert (splits.class_names, sizes(splits), splits.is_multi_label) == (
        ["Drama", "Comedy"],
        (6, 0, 3),
        False,
    )
    (tmp_path / "dataset/dev1.json").write_text("{")
    with pytest.raises(UserError, match="damaged"):
        splits_of(name="mmimdb", root=tmp_path)


def dishes(root, place, names):
    lay_out(root, [f"images/{place}/{name.rpartition('_')[0]}/{name}" for name in names])


def test_upmc_food101_as_kaggle_has_it(sample_data, tmp_path):
    shutil.copytree(sample_data / "layouts/upmc_food101/texts", tmp_path / "texts")
    titles = tmp_path / "texts/test_titles.csv"
    (tmp_path / "texts/train_titles.csv").write_text('tacos_1.jpg,"Tacos, &amp; more",tacos\n')
    lines = list(csv.reader(titles.read_text("utf-8").splitlines()))
    dishes(tmp_path, "test", [line[0] for line in lines])
    dishes(tmp_path, "train", ["tacos_1.jpg"])
    splits = splits_of(name="upmc_food101", root=tmp_path)
    assert list(named(splits, "test").values()) == [
        line[2].replace("_", " ") for line in lines
    ]  # the first too
    assert splits.train[0].texts == ("Tacos, & more",)
    with pytest.raises(UserError, match=r"split\.json"):
        splits_of(name="upmc_food101", root=tmp_path, subset="fedprime")


def test_upmc_food101_with_lees_lists(sample_data, tmp_path, capsys):
    root = excerpt(sample_data, "upmc_food101", tmp_path)
    lists = json.loads((root / "split.json").read_text())
    (root / "text.json").write_text(
        json.dumps({name: "a title" for part in lists.values() for name in part[:9]})
    )
    for part, names in lists.items():
        dishes(root, part.replace("val", "train"), names)
    splits = splits_of(name="upmc_food101", root=tmp_path)
    assert (sizes(splits), splits.class_names[:2]) == ((9, 9, 9), ["frozen yogurt", "tacos"])
    assert len(splits.class_names) == 101 and "3 listed picture(s) with no title" in capsys.readouterr().out
    subset = splits_of(name="upmc_food101", root=tmp_path, subset="fedprime")
    assert (len(subset.class_names), subset.validation) == (8, [])
    assert named(subset, "train") == {"train/frozen_yogurt_282.jpg": "frozen yogurt"}


def test_hateful_memes_refuses_the_first_releases_test_file(tmp_path):
    def memes(start, labelled=True):
        rows = ({"id": n, "img": f"img/{n:05}.png", "text": f"meme {n}"} for n in range(start, start + 4))
        return "\n".join(json.dumps(row | {"label": row["id"] % 2} if labelled else row) for row in rows)

    files = {"train.jsonl": memes(0), "dev.jsonl": memes(4), "test.jsonl": memes(8, labelled=False)}
    lay_out(tmp_path, [f"img/{n:05}.png" for n in range(12)], files)
    data = {"name": "hateful_memes", "root": tmp_path}
    with pytest.raises(UserError, match=r"test\.jsonl has no labels.*test_seen\.jsonl"):
        splits_of(**data)
    assert sizes(splits_of(**data, test_file="dev")) == (4, 0, 4)
    (tmp_path / "test_seen.jsonl").write_text(memes(8))
    splits = splits_of(**data)
    assert (sizes(splits), named(splits, "test")["test/img/00009.png"]) == ((4, 4, 4), "hateful")
    assert source_of(**data).headline == "auroc"


def test_crisismmd(sample_data, tmp_path):
    tables = shutil.copytree(sample_data / "layouts/crisismmd", tmp_path / "crisismmd_datasplit_all")
    posts = {
        path.stem.rpartition("_")[2]: [line.split("\t") for line in path.read_text("utf-8").splitlines()[1:]]
        for path in tables.glob("*agreed*")
    }
    data = {"name": "crisismmd", "root": tmp_path}
    lay_out(tmp_path, [post[4] for part in posts.values() for post in part])
    with pytest.raises(UserError, match=r"task_humanitarian_text_img_train\.tsv"):
        splits_of(**data)
    splits = splits_of(**data, agreed=True)
    for rows, part in ((splits.train, "train"), (splits.validation, "dev"), (splits.test, "test")):
        found = [(row.site, row.group, splits.class_names[row.label].replace(" ", "_")) for row in rows]
        assert found == [(post[0], post[1], post[5]) for post in posts[part]]
    assert splits.train[0].texts == ('Supplies arrive "tonight 11',)
    assert "https://" in splits_of(**data, agreed=True, links=True).train[0].texts[0]
