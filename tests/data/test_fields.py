"""Columns of numbers and categories, and the limits on a record."""

import pytest
from stand_ins import source_of, splits_of
from surveys import KINDS, save

from fedmm.data.fields import Range, learned_from, number_in, require_declared, with_known_values
from fedmm.data.rows import Row
from fedmm.utils import limits
from fedmm.utils.errors import UserError


def rows_of(cells):
    return [Row(str(n), 0, {"own": cell}, inputs={"own": "field"}) for n, cell in enumerate(cells)]


def learned(cells):
    return learned_from(rows_of(cells), ["own"], {})["own"]


def read(cells, values):
    return [row.values.get("own") for row in with_known_values(rows_of(cells), {"own": values})]


def test_numbers_as_people_write_them():
    numbers = {
        "38,5": 38.5,
        "1 250": 1250,
        "1,250.5": 1250.5,
        "1,250,000": 1.25e6,
        "\u22123": -3,
        "1e3": 1000,
    }
    assert {cell: number_in(cell) for cell in numbers} == numbers
    assert {number_in(cell) for cell in ("1,250", "inf", "1_2", "12 kg", "")} == {None}


def test_a_range_is_round_and_leaves_out_an_outlier():
    assert learned([*map(str, range(20, 81))] * 10 + ["9999", "NA"]) == Range(min=20, max=81)
    assert learned(["5"] * 4) == Range(min=5, max=6)


def test_categories_take_their_usual_spelling_and_rare_ones_are_missing(capsys):
    categories = learned(["Male", "Male", "male ", "F", "F", "F", "other"])
    assert categories == ("F", "Male")
    assert read(["MALE", "f", "other"], categories) == ["Male", "F", None]
    assert "count as missing: own (1)" in capsys.readouterr().out


def test_a_number_is_read_or_missing_or_refused():
    ages = Range(min=0, max=100)
    assert read(["7", "7,5", "N/A"], ages) == ["7.0", "7.5", None]
    for cell, cause in (("old", "is no number"), ("1,250", "may be read in two ways")):
        with pytest.raises(UserError, match=cause):
            read([cell], ages)


def test_marks_and_units_never_turn_numbers_into_others_or_into_categories():
    assert [*map(number_in, ["$1,250.50", "1.250,5", "1.250.000", "97 %"])] == [1250.5, 1250.5, 1.25e6, 97]
    assert read(["1.200", "0.950", "0"], Range(min=0, max=2)) == ["1.2", "0.95", "0.0"]
    with pytest.raises(UserError, match=r"'1\.200' may be read in two ways"):
        read(["1.200", "950"], Range(min=0, max=2000))
    with pytest.raises(UserError, match="numbers with the unit 'kg'"):
        learned(["71 kg", "72.5 kg", "90 kg"])
    assert learned(["1st", "2nd", "3rd"] * 3) == ("1st", "2nd", "3rd")


def test_how_a_number_is_written_does_not_move_the_split(tmp_path):
    def held_out(form):
        table = save(
            tmp_path / "rows.csv", [{"age": form.format(n), "label": "ab"[n % 2]} for n in range(30)]
        )
        return [row.values for row in splits_of(name="table", root=table, columns={"fields": "age"}).test]

    assert held_out("{}") == held_out("{},0") == held_out("{:e}")


def test_declared_values_hold_and_are_required_where_rows_are_not_seen():
    assert learned_from(rows_of(["1", "2"]), ["own"], {"own": ("1", "2", "3")}) == {"own": ("1", "2", "3")}
    with pytest.raises(UserError, match="Declare those of sex"):
        require_declared(["age", "sex"], {"age": Range(min=0, max=1)})
    with pytest.raises(ValueError, match="min must be less than max"):
        Range(min=1, max=1)


def test_fields_are_the_same_in_every_format(tmp_path):
    records = [
        {"age": [30.0, 41.5, None][n % 3], "smokes": n % 2 == 0, "label": "ab"[n % 2]} for n in range(12)
    ]
    for kind in KINDS:
        table = save(tmp_path / f"rows.{kind}", records)
        splits = splits_of(name="table", root=table, columns={"fields": ["age", "smokes"]})
        values = {(row.values.get("age"), row.values["smokes"]) for row in splits.train + splits.test}
        assert values == {(age, smokes) for age in ("30.0", "41.5", None) for smokes in ("True", "False")}


@pytest.mark.parametrize(
    ("role", "most"),
    [("image", limits.ENCODED_COLUMNS), ("text", limits.ENCODED_COLUMNS), ("fields", limits.FIELDS)],
)
def test_too_many_inputs_are_refused_before_a_table_is_opened(role, most):
    names = [f"c{n}" for n in range(most + 1)]
    source_of(name="table", columns={role: names[:-1]})
    with pytest.raises(UserError, match=f"{role} lists {most + 1} columns, and the limit is {most}"):
        source_of(name="table", columns={role: names})


def test_too_many_categories_or_pictures_are_refused(tmp_path):
    names = [f"c{n}" for n in range(limits.CATEGORIES + 1)]
    with pytest.raises(UserError, match="201 different values, and the limit is 200"):
        learned(names)
    with pytest.raises(UserError, match="201 categories, and the limit is 200"):
        source_of(name="table", field_values={"own": names})
    cell = ";".join(f"{n}.png" for n in range(limits.PICTURES_A_CELL + 1))
    with pytest.raises(UserError, match="Over 64 pictures in a cell in row 2"):
        splits_of(name="table", root=save(tmp_path / "rows.csv", [{"image": cell, "label": "a"}]))
