"""Every source's pictures are read as a viewer shows them, or named before any work."""

import io
import runpy
import struct
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps
from stand_ins import sizes, splits_of
from surveys import draw, save, survey, words_for

from fedmm.assembly.dataset import load_data
from fedmm.data.images import checking, decoding
from fedmm.data.images.flaws import BadPicture
from fedmm.data.rows import Picture
from fedmm.utils.errors import UserError

PIXELS = np.random.default_rng(0).integers(0, 255, (6, 8, 3), "uint8")


def saved(kind, image=None, **options):
    (image or Image.fromarray(PIXELS)).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def decoded(content):
    return np.asarray(Picture("", lambda: content).decode())


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "HEIF"])
def test_each_orientation_is_turned_as_pillow_turns_it(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(kind, exif=exif.tobytes())
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    assert expected.size == ((6, 8) if orientation > 4 else (8, 6))
    np.testing.assert_array_equal(decoded(content), expected)


def test_bad_metadata_does_not_hide_good_pixels():
    for kind, options in (("PNG", {}), ("WEBP", {"lossless": True})):
        np.testing.assert_array_equal(decoded(saved(kind, exif=b"Exif\0\0damaged!", **options)), PIXELS)
    # Turned clockwise, with its resolution as text where a fraction belongs.
    tags = struct.pack("<HHHIHxxHHI4sI", 2, 274, 3, 1, 6, 282, 2, 3, b"72", 0)
    assert decoded(saved("JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)).shape == (8, 6, 3)
    green = saved("JPEG", Image.new("CMYK", (4, 4), (255, 0, 255, 0)), icc_profile=b"damaged")
    assert decoded(green)[0, 0].tolist() == pytest.approx([0, 255, 0], abs=2)


def test_heic_is_read_and_other_files_are_counted_and_named(tmp_path, capsys):
    for number in range(10):
        draw(tmp_path / "ab"[number % 2] / f"{number}.{('png', 'HEIC')[number % 2]}", seed=number)
    (tmp_path / "c").mkdir()
    for name in ("a/scan.nii", "c/1.CR2", "c/2.cr2", "a/Thumbs.db"):
        (tmp_path / name).write_text("x")
    splits = splits_of(name="folder", root=tmp_path)
    assert (splits.class_names, sizes(splits)) == (["a", "b"], (8, 0, 2))
    assert (
        "3 file(s) of a kind that fedmm does not read (2 .cr2, 1 .nii): a/scan.nii" in capsys.readouterr().out
    )


def test_heic_names_its_extra_if_that_is_not_installed(monkeypatch):
    content = saved("HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setitem(Image.OPEN, "HEIF", (None, lambda start: False))
    decode = runpy.run_path(decoding.__file__)["decode"]
    assert decode(saved("PNG")).size == (8, 6)
    with pytest.raises(BadPicture, match=r"fedmm\[heic\]"):
        decode(content)


def test_all_bad_files_in_class_folders_are_listed_at_once(tmp_path):
    for number in range(8):
        draw(tmp_path / ("train", "test")[number % 2] / "ab"[number // 4] / f"{number}.png", seed=number)
    (tmp_path / "train/a/empty.jpg").touch()
    (tmp_path / "test/b/cut.png").write_bytes(saved("PNG")[:60])
    with pytest.raises(UserError, match=r"empty\.jpg is an empty file\n.*cut\.png does not open"):
        splits_of(name="folder", root=tmp_path)


def test_a_picture_that_changes_during_a_run_leaves_no_features_under_its_old_digest(
    lab, monkeypatch, no_pages
):
    words = words_for(save(lab.folder / "rows.csv", survey(lab.folder)), "method=toys:Linear")
    clean = lab.train(*words, f"cache_dir={lab.folder / 'clean'}", output="clean")
    with (
        monkeypatch.context() as patch,
        pytest.raises(UserError, match=r"0\.png has changed since it was first"),
    ):
        patch.setattr(
            "fedmm.reporting.terminal.show_completion", lambda _: draw(lab.folder / "0.png", "blue")
        )
        lab.train(*words)
    survey(lab.folder)
    assert lab.train(*words).column("loss") == pytest.approx(clean.column("loss"))


def test_a_later_command_decodes_only_the_pictures_that_have_changed(lab, monkeypatch):
    config = lab.config(*words_for(save(lab.folder / "rows.csv", survey(lab.folder))))
    monkeypatch.setattr(checking, "WORTH_STORING", 1)
    checking.forget_looks()
    load_data(config)
    checking.forget_looks()
    draw(lab.folder / "0.png", seed=99)
    calls, decode = [], checking.decode
    monkeypatch.setattr(
        checking, "decode", lambda content, **how: calls.append(content) or decode(content, **how)
    )
    load_data(config)
    assert calls == [(lab.folder / "0.png").read_bytes()]
