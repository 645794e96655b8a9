"""`fedmm export`: a finished run as a folder that predicts without fedmm, torch or a network."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from fedmm.assembly.saved_run import SavedRun
from fedmm.config.trust import Trust, no_code
from fedmm.data.rows import MODALITIES
from fedmm.method import FeatureModel, FixedHead
from fedmm.runs.outputs import Output
from fedmm.utils.console import say
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import torch_seeded
from fedmm.utils.storage import read_json, write_json, write_text

TOOLS = ("onnx", "onnxscript", "onnxruntime")
REQUIREMENTS = ("numpy>=1.26", "onnxruntime>=1.22", "pillow>=11", "tokenizers>=0.21")
# model.json comes first, so that what a killed command leaves is still known as ours.
CONTENTS = (
    "model.json",
    "encoders",
    "head.onnx",
    "head.onnx.data",
    "predictor.py",
    "requirements.txt",
    "README.md",
)
# An export computes in fp32, so the run that it is checked against does too.
IN_FULL_PRECISION = ("precision=fp32", "encoders.precision=fp32")


def export(
    folder: Path, out: Path, overrides: Sequence[str] = (), client: str | None = None, trust: Trust = no_code
) -> None:
    if not all(map(find_spec, TOOLS)):
        raise UserError("Exporting needs the tools of ONNX. Install them with: pip install 'fedmm[export]'")
    from fedmm.exporting import predictor
    from fedmm.exporting.card import model_card
    from fedmm.exporting.checking import check
    from fedmm.exporting.model import KIND, identity_of, write_model

    words = [*overrides, *IN_FULL_PRECISION]
    run = SavedRun(
        folder, words, ["encoders.precision"], serves=True, trust=trust, device=torch.device("cpu")
    )
    output = Output(out, "--out", lambda: _objection(out, KIND, identity_of(run), client), CONTENTS)
    output.require_free()
    owner = run.client_named(client)
    # It is made aside, so that an earlier export stays whole until this one has passed its check.
    with torch.no_grad():
        exported = _model_of(run, owner)
        with output.claimed(), TemporaryDirectory(dir=out, prefix=".") as aside:
            draft = Path(aside)
            model = write_model(run, exported, draft) | {"client": client}
            write_json(draft / "model.json", model)
            difference = check(run, owner, draft)
            shutil.copyfile(predictor.__file__, draft / "predictor.py")
            write_text(draft / "requirements.txt", "".join(f"{line}\n" for line in REQUIREMENTS))
            write_text(draft / "README.md", model_card(run, model, client, difference))
            shutil.rmtree(out / "encoders", ignore_errors=True)
            for name in CONTENTS:
                (draft / name).replace(out / name)
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    say(f"On made-up rows, the export's probabilities are within {difference:.1g} of the run's.")
    say(f"Exported: {out} ({size / 1e6:,.0f} MB). Its README.md is the model card.")


def _model_of(run: SavedRun, owner: int | None) -> FeatureModel | FixedHead:
    """Whatever cannot be exported is refused before any long work."""
    method, name = run.load(owner), run.results.method
    with torch_seeded(run.config.seed, "inference"):  # as in scoring
        model = method if isinstance(method, FeatureModel) else method.fixed_head()
    if model is None:
        raise UserError(
            f"{name} cannot be exported. These can: gaussian, linear, and the prompt methods whose class "
            "features do not depend on the image."
        )
    # Where the image is the only input, a row without it gets no answer, and nothing is imputed.
    for modality in (each for each in MODALITIES if each in method.modalities and len(method.modalities) > 1):
        generator = getattr(run.config.completion, modality).name
        if generator not in ("placeholder", "drop"):
            raise UserError(
                f"The run imputes a missing {modality} with {generator}, which an export cannot hold. "
                f"To mask it instead, add completion.{modality}=placeholder."
            )
    return model


def _objection(out: Path, kind: str, identity: str, client: str | None) -> str | None:
    earlier = {}
    with suppress(OSError, UserError):
        earlier = read_json(out / "model.json")
    if earlier.get("kind") != kind:
        return "holds files that fedmm export did not write"
    return (
        None
        if (earlier["run"], earlier["client"]) == (identity, client)
        else "holds the export of another model"
    )
