"""Scans keep their content, and a run of the earlier rules reads them as it did."""

import io
import sys

import numpy as np
import pytest
from lab import SavedRun
from PIL import Image
from pydicom import Dataset
from pydicom.encaps import encapsulate
from pydicom.uid import MPEG2MPML, JPEGLossless, RLELossless, SecondaryCaptureImageStorage
from stand_ins import sizes, splits_of
from surveys import draw, save, survey, words_for

import fedmm
from fedmm.completion.generator import Fill
from fedmm.completion.store import FillStore, StoredFill
from fedmm.data.images.checking import likeness_of
from fedmm.data.images.decoding import decode
from fedmm.data.images.flaws import BadPicture
from fedmm.data.images.transforms import View
from fedmm.data.rows import Picture, Row
from fedmm.utils.hashing import digest_bytes

pytestmark = pytest.mark.usefixtures("no_pages")


def saved(levels, kind="uint16", form="TIFF"):
    Image.fromarray(np.atleast_2d(np.array(levels, kind))).save(content := io.BytesIO(), form)
    return content.getvalue()


def greys(content, **how):
    return np.asarray(decode(content, **how))[0, :, 0].tolist()


def dicom(levels, kind="uint16", bits=12, colours="MONOCHROME2", syntax=None, **tags):
    scan = Dataset()
    scan.SOPClassUID = SecondaryCaptureImageStorage
    scan.set_pixel_data(np.atleast_2d(np.array(levels, kind)), colours, bits)
    scan.update(tags)
    if syntax == RLELossless:
        scan.compress(syntax)
    elif syntax:
        scan.file_meta.TransferSyntaxUID, scan.PixelData = syntax, encapsulate([b"no such pixels"])
    scan.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()


def item(**tags):
    (own := Dataset()).update(tags)
    return [own]


@pytest.mark.parametrize(
    ("levels", "kind", "right"),
    [
        ([0, 341, 1023], "uint16", [0, 85, 255]),
        ([30000, 31365, 34095], "uint16", [0, 85, 255]),
        ([0, 1365, 4095, 65535], "uint16", [0, 85, 255, 255]),  # with a mark in white
        ([-1000, 0, 2000], "int32", [0, 85, 255]),
        ([np.nan, -1, 0, 2], "float32", [0, 0, 85, 255]),
        ([2571, 51400], "uint16", [10, 200]),  # it fills its range
        ([2570, 5140], "uint16", [10, 20]),  # it had eight bits
        ([25701, 25701], "uint16", [100, 100]),
    ],
)
def test_a_deep_image_is_shown_over_the_range_in_use(levels, kind, right):
    assert greys(saved(levels, kind)) == right


def test_only_a_deep_image_gets_new_features_and_its_earlier_ones_stay_its_own(tmp_path):
    deep, plain = saved([0, 341, 1023], form="PNG"), saved([0, 1, 2], "uint8", "PNG")
    now = Picture("", lambda: deep)
    then = now.stretched(False)
    assert np.asarray(then.decode())[0, :, 0].tolist() == [0, 1, 4] and likeness_of(then) == likeness_of(now)
    assert then.digest == digest_bytes(deep) and View(then).key != View(now).key
    assert Picture("", lambda: plain).digest == digest_bytes(plain)
    for picture in (then, now):
        FillStore(tmp_path).put("key", StoredFill(Fill(picture), 1))
        assert FillStore(tmp_path).get("key").fill.picture.decode() == picture.decode()


@pytest.mark.parametrize(("rules", "white"), [(1, 4), (2, 255)])
def test_a_run_predicts_as_it_decoded_in_training(lab, monkeypatch, rules, white):
    records = survey(lab.folder, 9)
    (scan := lab.folder / "0.png").write_bytes(saved([0, 341, 1023], form="PNG"))
    table = save(lab.folder / "rows.csv", records)
    run = lab.train(*words_for(table, "method=toys:Linear", f"data.rules={rules}", "federation.rounds=1"))
    pictures = splits_of(name="table", root=table, rules=rules).pictures
    assert [np.max(each.decode()) for each in pictures if each.name == str(scan)] == [white]
    seen, render = [], View.render
    monkeypatch.setattr(View, "render", lambda view: seen.append(render(view)) or seen[-1])
    SavedRun(run.folder, serves=True).predict([Row.of("new", Picture.from_file(scan), ["a"])])
    fedmm.load(run.folder, trust_code=True).predict(image=Image.open(scan), text="a")
    assert [np.max(each) for each in seen if each.size == (3, 1)] == [white] * 2


CT = {"RescaleSlope": 2, "RescaleIntercept": -1000}
WINDOW = {"WindowCenter": [50.5, 900], "WindowWidth": [301, 10]}  # the first is from -100 to 200


@pytest.mark.parametrize(
    ("levels", "tags", "right"),
    [
        ([100, 200, 400], {}, [0, 85, 255]),
        ([100, 200, 400], {"syntax": RLELossless}, [0, 85, 255]),
        ([100, 200, 400], {"colours": "MONOCHROME1"}, [255, 170, 0]),
        ([100, 200, 400], {"WindowCenter": None, "WindowWidth": None}, [0, 85, 255]),
        ([10, 20], {"kind": "uint8", "bits": 8}, [10, 20]),
        ([-2000, -100, 0, 200], {"kind": "int16", "PixelPaddingValue": -2000}, [0, 0, 85, 255]),
        ([0, 450, 500, 600, 4000], CT | WINDOW, [0, 0, 85, 255, 255]),
        ([500, 550], CT | WINDOW | {"colours": "MONOCHROME1"}, [170, 85]),
        ([100, 200], {"WindowCenter": 150, "WindowWidth": 200, "VOILUTFunction": "SIGMOID"}, [69, 186]),
        (
            [5, 6, 7],
            {"VOILUTSequence": item(LUTDescriptor=[3, 5, 12], LUTData=[0, 1365, 2730])},
            [0, 85, 170],
        ),
        ([5, 6, 7], {"ModalityLUTSequence": item(LUTDescriptor=[3, 5, 16], LUTData=[9, 3, 0])}, [255, 85, 0]),
        (
            [500, 550],
            {
                "SharedFunctionalGroupsSequence": item(
                    PixelValueTransformationSequence=item(**CT), FrameVOILUTSequence=item(**WINDOW)
                )
            },
            [85, 170],
        ),
    ],
)
def test_dicom_is_shown_as_a_viewer_shows_it(levels, tags, right):
    for own in (each[0] for name, each in tags.items() if name.endswith("LUTSequence")):
        own["LUTData"].VR = own["LUTDescriptor"].VR = "US"
    assert greys(dicom(levels, **tags)) == right


def test_dicom_keeps_its_colours():
    palette = {}
    for colour, values in {"Red": [0, 65535], "Green": [0, 0], "Blue": [65535, 0]}.items():
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [2, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = np.array(values, "<u2").tobytes()
    for content in (
        dicom([[[0, 0, 255], [255, 0, 0]]], "uint8", 8, "RGB"),
        dicom([[[29, 255, 107], [76, 85, 255]]], "uint8", 8, "YBR_FULL"),
        dicom([0, 1], "uint8", 8, "PALETTE COLOR", **palette),
    ):
        np.testing.assert_allclose(np.asarray(decode(content), int), [[[0, 0, 255], [255, 0, 0]]], atol=1)


def test_dicom_that_cannot_be_shown_is_refused_by_its_cause(monkeypatch):
    plain = dicom([[1, 2], [3, 4]])
    for content, cause in (
        (dicom(np.zeros((2, 4, 4))), "several frames"),
        (dicom([1, 2], syntax=JPEGLossless), r"compression \(JPEG Lossless"),
        (dicom([1, 2], syntax=MPEG2MPML), r"compression \(MPEG2"),
        (plain[:-20], "without an image"),
        (plain[:-3], "does not open"),
    ):
        with pytest.raises(BadPicture, match=cause):
            decode(content)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(BadPicture, match=r"fedmm\[dicom\]"):
        decode(plain)


def test_dicom_is_found_under_any_name_but_not_by_the_earlier_rules(tmp_path):
    names = [draw(tmp_path / "ab"[n % 2] / f"{n}.png", seed=n) for n in range(6)]
    records = [{"image": f"{'ab'[n % 2]}/{name}", "label": "ab"[n % 2]} for n, name in enumerate(names)]
    for number, name in enumerate(("a/1.DCM", "a/IM0001", "b/1.2.840.7", "b/DICOMDIR")):
        (tmp_path / name).write_bytes(dicom([0, number + 1, 9]))
        records += [{"image": name, "label": name[0]}] * (number < 3)
    table = {"name": "table", "root": save(tmp_path / "rows.csv", records), "bad_images": "gap"}
    for data in ({"name": "folder", "root": tmp_path}, table):
        assert [sum(sizes(splits_of(**data, rules=rules))) for rules in (1, 2)] == [6, 9]
