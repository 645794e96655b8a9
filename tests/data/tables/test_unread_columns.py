"""Columns that no setting names: subjects and splits are used or asked about, and inputs only suggested."""

import shlex

import datasets
import pytest
from stand_ins import sizes, splits_of
from surveys import save, survey

from fedmm.config.files import load_config, read_overrides
from fedmm.utils.errors import UserError


def table_of(folder, **columns):
    """Of 60 rows. Each further column is a function of the row's number."""
    rows = [
        {"text": f"row {n}", "label": "ab"[n // 4 % 2]} | {name: cell(n) for name, cell in columns.items()}
        for n in range(60)
    ]
    return {"name": "table", "root": str(save(folder / "rows.csv", rows))}


def numbers(rows):
    return {int(row.texts[0].split()[-1]) for row in rows}


def shared_subjects(splits):
    return {n // 4 for n in numbers(splits.train)} & {n // 4 for n in numbers(splits.test)}


@pytest.mark.parametrize("heading", ["Patient ID", "patientid", "subject", "group", "lesion_id", "SpeakerNo"])
def test_an_evident_subject_stays_on_one_side(tmp_path, heading):
    data = table_of(tmp_path, study_id=lambda n: n // 2, **{heading: lambda n: f"s{n // 4}"})
    assert not shared_subjects(splits_of(**data))
    assert shared_subjects(splits_of(**data, columns={"ignore": [heading, "study_id"]}))
    assert shared_subjects(splits_of(**data, rules=1))


def test_categories_and_ids_that_never_repeat_are_no_subjects(tmp_path):
    data = table_of(
        tmp_path, patient=str, class_id=lambda n: n % 2, age_group=lambda n: n % 12, user=lambda _: 1
    )
    assert {row.group for row in splits_of(**data).train} == {None}


@pytest.mark.parametrize(
    ("columns", "advice"),
    [
        ({"group": lambda n: n % 2}, "data.columns.group=group"),
        ({"user": lambda n: n % 11, "patient": lambda n: n // 4}, "data.columns.group=user"),
        ({"test": lambda n: n < 8}, "data.columns.split=test"),
        ({"part": lambda n: ("train", "dev", "test")[n % 3]}, "data.columns.split=part"),
    ],
)
def test_a_doubtful_column_is_asked_about(tmp_path, columns, advice):
    data = table_of(tmp_path, **columns)
    with pytest.raises(UserError, match=rf"set {advice}\. .* set 'data.columns.ignore="):
        splits_of(**data)
    assert sizes(splits_of(**data, columns={"ignore": list(columns)})) == (48, 0, 12)


@pytest.mark.parametrize(
    ("heading", "held", "kept"), [("is_test", 1, ""), ("isTrain", False, True), ("Usage", "Test", "Training")]
)
def test_an_evident_split_is_used(tmp_path, heading, held, kept):
    data = table_of(tmp_path, **{heading: lambda n: held if n < 8 else kept})
    assert numbers(splits_of(**data).test) == set(range(8))
    assert numbers(splits_of(**data, columns={"split": heading}).test) == set(range(8))
    for ignoring in ({"split": "random"}, {"columns": {"split": None}}, {"rules": 1}):
        assert sizes(splits_of(**data, **ignoring)) == (48, 0, 12)


def test_a_guarantee_covers_an_evident_subject(tmp_path):
    table = table_of(tmp_path, patient=lambda n: n // 4)["root"]
    config = load_config([table, "privacy.epsilon=8"])
    assert (config.data.columns.group, config.privacy.unit) == ("patient", "group")


def test_a_hub_dataset_is_asked_about_its_subjects(tmp_path):
    records = [each | {"patient_id": n // 2} for n, each in enumerate(survey(tmp_path))]
    datasets.Dataset.from_list(records).save_to_disk(tmp_path)
    with pytest.raises(UserError, match=r"set data\.columns\.group=patient_id"):
        splits_of(name="hub", root=str(tmp_path))


def test_usable_columns_are_named_with_settings_that_read_them(tmp_path, capsys):
    survey(tmp_path / "photos", 60)
    data = table_of(
        tmp_path,
        image=lambda n: f"{n}.png",
        side=lambda n: f"photos/{n}.png",
        scan_id=str,
        notes=lambda n: f"seen again on day {n}",
        sex=lambda n: "FM"[n % 2],
        number=lambda n: n + 1,
        code=lambda n: f"A{n}",
        link=lambda n: f"https://pictures.invalid/{n}.png",
        unit=lambda _: "cm",
        **{"Age, years": lambda n: 20 + n % 7},
    )
    assert list(splits_of(**data).inputs) == ["image", "text"]
    advice = next(line for line in capsys.readouterr().out.splitlines() if "could be inputs" in line)
    columns = read_overrides(shlex.split(advice.partition("add: ")[2]))["data"]["columns"]
    assert columns == {
        "image": ["image", "side", "scan_id"],
        "text": ["text", "notes"],
        "fields": ["sex", "Age, years"],
    }
    assert len(splits_of(**data, columns=columns).inputs) == 7


def test_a_table_with_no_usual_input_is_told_what_it_has(tmp_path):
    table = save(
        tmp_path / "rows.csv", [{"front": f"{n}.jpg", "area": n * n, "label": n % 2} for n in range(9)]
    )
    with pytest.raises(UserError, match=r"'data.columns.image=\[front\]' 'data.columns.fields=\[area\]'"):
        splits_of(name="table", root=table)


def test_pictures_that_are_not_wanted_do_not_stand_in_the_way(tmp_path):
    linked = table_of(tmp_path, link=lambda n: f"https://pictures.invalid/{n}.png")
    assert sizes(splits_of(**linked)) == (48, 0, 12)
    described = table_of(tmp_path, image=lambda _: "front and side")
    assert sizes(splits_of(**described, columns={"image": None})) == (48, 0, 12)
