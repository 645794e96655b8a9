"""Faults of GPUs, clusters and model folders, provoked without any of them."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from surveys import draw, save, survey, words_for

from fedmm.assembly.dataset import load_data
from fedmm.config.files import load_config
from fedmm.data.images import checking
from fedmm.data.images.transforms import View
from fedmm.data.placeholders import noise
from fedmm.encoders.pretrained import Pretrained
from fedmm.reporting import terminal
from fedmm.utils import files, processes
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest_bytes


def test_loading_asks_the_hub_for_no_kernel_and_no_conversion(lab, monkeypatch):
    """Given kernels, a model asks for them again whenever it is set to train on a GPU."""
    seen, plain = [], hf.PreTrainedModel.set_use_kernels

    def watched(model, use_kernels, *rest, **options):
        seen.append((use_kernels, os.environ.get("DISABLE_SAFETENSORS_CONVERSION")))
        return plain(model, use_kernels, *rest, **options)

    monkeypatch.setattr(hf.PreTrainedModel, "set_use_kernels", watched)
    lab.method("method=lora", "missing.ratio=0.2", *lab.diffusion())
    assert len(seen) >= 3 and set(seen) == {(False, "1")}
    assert "USE_HUB_KERNELS" not in os.environ


def test_a_folder_of_pickled_weights_is_refused_with_a_command_that_mends_it(lab, monkeypatch):
    folder = shutil.copytree(lab.tiny["bert"], lab.folder / "my model")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(UserError, match="a pickle") as caught:
        lab.encoders(f"encoders.text={folder}").text.prepare(["red"])
    _, _, program, argument = shlex.split(str(caught.value).splitlines()[-1])
    monkeypatch.setattr(sys, "argv", ["-c", argument])
    exec(program, {})
    encoders = [lab.encoders(f"encoders.text={each}").text for each in (folder, lab.tiny["bert"])]
    torch.testing.assert_close(*(each.encode(["red"]) for each in encoders))


def test_a_pipeline_whose_text_encoder_lacks_weights_is_refused(lab):
    folder = shutil.copytree(lab.tiny["sd"], lab.folder / "pipeline")
    weights = load_file(file := folder / "text_encoder/model.safetensors")
    save_file({name: value.clone() for name, value in weights.items() if ".mlp." not in name}, file)
    with pytest.raises(UserError, match="would be random"):
        lab.complete("missing.ratio=0.2", *lab.diffusion(), f"completion.image.model={folder}")


def test_a_process_that_works_alone_names_its_own_gpu(monkeypatch):
    state = SimpleNamespace(num_processes=1, process_index=0, device=torch.device("cuda"))
    monkeypatch.setattr(processes, "PartialState", lambda *_, **__: state)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    assert processes.Processes().device == torch.device("cuda:3")


def test_a_process_takes_its_share_of_the_cores_that_it_is_allowed(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(os, "environ", {"SLURM_CPUS_PER_TASK": "24", "LOCAL_WORLD_SIZE": "4"})
    assert processes.own_cores() == 6
    processes.work_alone()
    assert processes.own_cores() == 6


def test_flowers_are_found_where_the_other_datasets_are(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config(["flip", "data.name=flowers102"]).data.root == tmp_path / "data"
    (tmp_path / "data/flowers102").mkdir(parents=True)
    assert load_config(["flip", "data.name=flowers102"]).data.root == tmp_path / "data/flowers102"


@pytest.mark.parametrize("tower", ["vit", "open_resnet"])
def test_bf16_features_are_near_the_plain_ones_and_cached_apart(lab, tower):
    found, view = [], View(noise())
    for precision in ("fp32", "bf16"):
        encoder = lab.encoders(f"encoders={{image: {lab.tiny[tower]}, precision: {precision}}}").summaries(
            "image"
        )
        encoder.prepare([view])
        found.append(encoder.lookup(view))
        assert encoder.encoded == 1
        torch.testing.assert_close(encoder.collate([View(noise(), recurs=False)]).summary, found[-1])
    assert found[1].dtype == torch.float32 and 0 < (found[1] - found[0]).norm() < 0.05 * found[0].norm()


@pytest.mark.parametrize(
    ("is_fast", "words", "advice"),
    [
        (True, ["precision=bf16"], "so encoders.precision=bf16 should be faster"),
        (False, ["precision=bf16"], "faster without precision=bf16"),
        (False, [], "fp32.\n"),
    ],
)
def test_a_run_says_which_precision_is_faster(lab, monkeypatch, capsys, is_fast, words, advice):
    monkeypatch.setattr(terminal, "has_fast_bf16", lambda _: is_fast)
    terminal.show_machine(processes.Processes(), lab.config(*words))
    said = capsys.readouterr().out
    assert advice in said and ("bf16" in said) == bool(words)


def test_validation_rows_can_be_limited(lab):
    counts = [
        len(load_data(lab.config("data.val_fraction=0.5", f"data.val_shots={n}")).data.validation)
        for n in (0, 2, 99)
    ]
    assert counts == [0, 6, 12]


@pytest.mark.skipif(os.name != "posix", reason="files have no change time")
def test_an_untouched_model_folder_is_not_hashed_again_and_a_changed_one_is(tmp_path, monkeypatch):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text("{}")
    (weights := folder / "model.safetensors").write_text("before")
    monkeypatch.setattr(files, "_digest_of", hashing := Mock(wraps=files._digest_of))

    def revision():
        return Pretrained(str(folder), "encoders.image", cache_dir=tmp_path / "cache").revision

    assert revision() == revision() and hashing.call_count == 2  # a write might yet fall in the same tick
    monkeypatch.setattr(files, "SETTLED_NS", 0)
    assert (first := revision()) == revision() and hashing.call_count == 3
    status = weights.stat()
    while weights.stat().st_ctime_ns == status.st_ctime_ns:
        weights.write_text("after!")
        os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert first != (second := revision()) == files.folder_digest(folder)
    weights.unlink()
    assert revision() not in (first, second)


@pytest.mark.skipif(os.name != "posix", reason="files have no change time")
def test_an_untouched_picture_is_not_read_again_and_a_changed_one_is(lab, monkeypatch):
    config = lab.config(*words_for(save(lab.folder / "rows.csv", survey(lab.folder))))
    monkeypatch.setattr(checking, "WORTH_STORING", 1)
    monkeypatch.setattr(files, "SETTLED_NS", 0)
    load_data(config)
    changed, read, plain = lab.folder / "0.png", [], Path.read_bytes
    status = changed.stat()
    draw(changed, "blue")
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path) or plain(path))
    splits = load_data(config).splits
    found = {row.picture.name: row.picture.digest for row in splits.train + splits.test}
    assert {path for path in read if path.suffix == ".png"} == {changed}
    assert found == {name: digest_bytes(plain(Path(name))) for name in found}
