import pytest

from fedmm.assembly.dataset import load_data
from fedmm.data.gaps import Missing, choose_lacking, classes_without
from fedmm.utils.errors import UserError

NAMES = [f"class {number}" for number in range(30)]
SIX = "data={classes: 6, val_fraction: 0.3}"


def test_the_classes_lose_it_in_training_and_validation_but_not_in_test(lab):
    words = [SIX, "missing={classes_without_image: 0.333, classes_without_text: [Circle], ratio: 0.2}"]
    data = load_data(lab.config(*words)).data
    lacking = classes_without(data.train)
    assert (
        len(lacking["image"]) == 2 and lacking["text"] == [0] and classes_without(data.validation) == lacking
    )
    assert not any(row.gaps() for row in data.test) and all(row.values for row in data.train)
    assert len(data.train) == len(load_data(lab.config(SIX)).data.train)


@pytest.mark.parametrize("seed", range(5))
def test_a_larger_share_includes_a_smaller_and_moves_no_other(seed):
    small, large = (
        choose_lacking(NAMES, Missing(classes_without_image=share, classes_without_text=0.5), seed)
        for share in (0.1, 0.5)
    )
    assert [len(small["image"]), len(large["image"]), len(large["text"])] == [3, 15, 15]
    assert small["image"] < large["image"] and small["text"] == large["text"]
    assert small != choose_lacking(
        NAMES, Missing(classes_without_image=0.1, classes_without_text=0.5), seed + 1
    )


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("classes_without_image: 0.6, classes_without_text: 0.6", "would lose their images and their texts"),
        ("classes_without_text: [sqare]", "Did you mean 'square'"),
        ("classes_without_image: 10", "a share from 0 to 1, or a list of names"),
        ("classes_without_image: star", "a share from 0 to 1, or a list of names"),
    ],
)
def test_what_cannot_be_is_refused(lab, missing, message):
    with pytest.raises(UserError, match=message):
        load_data(lab.config(SIX, f"missing={{{missing}}}"))
