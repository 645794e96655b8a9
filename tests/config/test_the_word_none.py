"""In an override, "none" is null, unless it is one of the setting's choices."""

from enum import StrEnum
from typing import Annotated, Literal

import pytest

from fedmm.config.files import load_config, read_overrides, validate
from fedmm.options import Section
from fedmm.suites.definition import load_suite
from fedmm.utils.errors import UserError


class Norm(StrEnum):
    LAYER = "layer"
    NONE = "none"


class Options(Section):
    word: Literal["some", "none"] = "some"
    member: Norm = Norm.LAYER
    either: int | Annotated[Literal["none"], "a note"] = 1
    optional: Literal["some"] | None = "some"
    text: str = "some"


def test_any_setting_with_that_choice_takes_it():
    typed = read_overrides(["word=None", "member=none", "either=none", "optional=none"])
    options = validate(typed, Options)
    assert (options.word, options.member, options.either) == ("none", Norm.NONE, "none")
    assert options.optional is None
    with pytest.raises(UserError, match="text: Input should be a text"):
        validate(read_overrides(["text=none"]), Options)


def test_a_run_takes_it():
    config = load_config(["method=gaussian", "method.calibration=none", "optim.class_weights=none"])
    assert (config.method.calibration, config.optim.class_weights) == ("none", None)


@pytest.mark.parametrize("axis", ["seed: [0, 1]", "method.calibration: [rows, none]"])
def test_a_suite_takes_it(tmp_path, axis):
    (tmp_path / "suite.yaml").write_text(f"base: {{method: gaussian}}\ngrid: {{{axis}}}")
    suite = load_suite([str(tmp_path / "suite.yaml"), "method.calibration=none"])
    assert {cell.config.method.calibration for cell in suite.cells} == {"none"}
