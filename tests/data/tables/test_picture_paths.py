"""Cells that name a picture in part."""

import pytest
from stand_ins import splits_of
from surveys import draw, save, survey

from fedmm.data.tables.cells import BadCell
from fedmm.data.tables.picture_paths import PicturePaths
from fedmm.utils import limits
from fedmm.utils.errors import UserError


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("7", "7.jpg"),
        ("1.2.840", "1.2.840.PNG"),
        ("7.png", "images/7.png"),
        ("7", "data/train/cats/7.png"),
        ("cats/7", "images/cats/7.png"),
        ("study", "study/study.png"),
    ],
)
def test_the_one_file_that_matches_is_read(tmp_path, cell, file):
    for name in (file, "17.png", "dogs/cats7.png", ".thumbnails/7.png"):
        draw(tmp_path / name)
    (tmp_path / "7.json").touch()
    assert PicturePaths(tmp_path, searches=True).find(cell) == tmp_path / file


def test_a_picture_and_its_mask_need_the_image_root(tmp_path):
    survey(tmp_path / "masks", 9)
    data = {"name": "table", "root": save(tmp_path / "rows.csv", survey(tmp_path / "images", 9))}
    with pytest.raises(UserError, match=r"matches several files in rows 2 .*set data\.image_root"):
        splits_of(**data)
    pictures = splits_of(**data, image_root=tmp_path / "images").pictures
    assert {picture.name for picture in pictures} == {f"{tmp_path}/images/{n}.png" for n in range(9)}
    with pytest.raises(UserError, match="which is not a folder"):
        splits_of(**data, image_root=tmp_path / "imgs")


def test_what_a_stored_run_took_as_a_gap_stays_one(tmp_path):
    data = {"name": "table", "root": save(tmp_path / "rows.csv", survey(tmp_path / "images", 9))}
    assert [len(splits_of(**data, bad_images="gap", rules=rules).pictures) for rules in (1, 2)] == [0, 9]


def test_a_runs_image_root_never_stands_in_for_another_picture(tmp_path):
    for name in ("old/1.png", "old/2.png", "new/2.png", "new/3.png"):
        draw(tmp_path / name)
    paths = PicturePaths(tmp_path / "new", searches=True, former=tmp_path / "old")
    assert [paths.find("1"), paths.find("3")] == [tmp_path / "old/1.png", tmp_path / "new/3.png"]
    with pytest.raises(BadCell, match="both beside the table"):
        paths.find("2.png")


def test_a_huge_folder_is_not_searched(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SEARCHED_FILES", 2)
    survey(tmp_path / "images", 3)
    with pytest.raises(BadCell, match="too large to search"):
        PicturePaths(tmp_path, searches=True).find("1.png")
