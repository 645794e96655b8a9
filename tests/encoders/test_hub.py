"""A hub that cannot answer is never taken for a file that does not exist, and its failure is named."""

import errno
import os
from unittest.mock import Mock

import pytest
from huggingface_hub import errors

from fedmm.encoders.clip.loading import find_backbone, is_backbone
from fedmm.encoders.pretrained import Pretrained
from fedmm.encoders.sentence_config import SentenceConfig
from fedmm.encoders.text_models import TextModel
from fedmm.utils.errors import UserError

MODEL, COMMIT = "someone/model", "c" * 40


def answer(status, kind=errors.HfHubHTTPError):
    return kind(f"{status}", response=Mock(status_code=status))


def wrapped(cause):
    error = errors.LocalEntryNotFoundError("Not in the cache.")
    error.__cause__ = cause
    return error


NO_ROUTE, MIRRORS_404 = wrapped(ConnectionError("no route")), wrapped(answer(404))
FULL_DISK = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class Hub:
    """Its cache holds a config.json. Asking for a file that is not there raises `error`."""

    def __init__(self, cache):
        self.folder, self.error, self.failed = cache / "models--someone--model", NO_ROUTE, []
        (self.folder / "refs").mkdir(parents=True)
        self.move_to(COMMIT)

    def move_to(self, commit):
        self.snapshot = self.folder / "snapshots" / commit
        self.snapshot.mkdir(parents=True)
        (self.snapshot / "config.json").write_text("{}")
        (self.folder / "refs/main").write_text(commit)

    def download(self, model, name, revision):
        if not (self.snapshot / name).exists():
            self.failed.append(name)
            raise self.error
        return self.snapshot / name


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("fedmm.encoders.pretrained.hf_hub_download", hub.download)
    return hub


def sentence_config():
    return SentenceConfig.of(Pretrained(MODEL, "encoders.text"))


@pytest.mark.parametrize(
    "error",
    [NO_ROUTE, wrapped(answer(503)), wrapped(answer(403)), answer(404, errors.RepositoryNotFoundError)],
)
def test_pooling_is_not_guessed_when_the_hub_cannot_say(hub, error):
    hub.error = error
    for _ in range(2):  # the failure leaves no marker
        with pytest.raises(UserError, match=r"its modules\.json"):
            sentence_config()


@pytest.mark.parametrize("error", [answer(404, errors.RemoteEntryNotFoundError), MIRRORS_404])
def test_a_404_is_remembered_for_its_commit_only(hub, error):
    hub.error = error
    assert sentence_config() is None
    hub.error = NO_ROUTE
    assert sentence_config() is None
    assert hub.failed == ["modules.json"]
    hub.move_to("d" * 40)
    with pytest.raises(UserError, match="no route"):
        sentence_config()


def test_the_hubs_own_marker_is_believed_unless_the_file_is_there(hub):
    (hub.folder / ".no_exist" / COMMIT).mkdir(parents=True)
    (hub.folder / ".no_exist" / COMMIT / "modules.json").touch()
    assert not Pretrained(MODEL, "").has("modules.json")
    (hub.snapshot / "modules.json").touch()
    assert Pretrained(MODEL, "").has("modules.json")


def test_a_pooler_is_read_without_an_answer_from_the_hub(hub):
    source = Pretrained(MODEL, "")
    source.config = Mock(model_type="bert", is_encoder_decoder=False, is_decoder=False)
    assert TextModel(source, "pooler").pool == "pooler"


def test_a_marker_that_cannot_be_written_is_done_without(hub):
    (hub.folder / ".fedmm_no_exist").touch()
    hub.error = MIRRORS_404
    assert sentence_config() is None


def test_a_model_with_only_open_clips_index_needs_no_connection_the_second_time(hub):
    (hub.snapshot / "config.json").rename(hub.snapshot / "open_clip_config.json")
    for hub.error in (MIRRORS_404, NO_ROUTE):
        assert is_backbone(MODEL, "")
        assert find_backbone(MODEL, "").index_file == "open_clip_config.json"
    assert hub.failed == ["config.json"]


def test_whether_a_timm_model_is_a_clip_is_not_guessed(hub):
    with pytest.raises(UserError, match=r"its open_clip_config\.json"):
        is_backbone(MODEL, "")
    for hub.error in (MIRRORS_404, NO_ROUTE):
        assert not is_backbone(MODEL, "")


def test_a_cached_clip_needs_no_answer_about_the_other_library(hub):
    (hub.snapshot / "config.json").write_text('{"model_type": "clip"}')
    assert find_backbone(MODEL, "").index_file == "config.json"


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (answer(403, errors.GatedRepoError), "is gated"),
        (wrapped(answer(403)), "refuses access"),
        (wrapped(answer(429)), "rate limit"),
        (answer(429, errors.EgressLimitError), "download allowance"),
        (wrapped(errors.OfflineModeIsEnabled()), "without HF_HUB_OFFLINE"),
        (FULL_DISK, "disk is full"),
        (NO_ROUTE, "no route. Check the connection"),
        (answer(401, errors.RepositoryNotFoundError), "does not serve it"),
        (answer(404, errors.RevisionNotFoundError), "does not serve it"),
        (MIRRORS_404, "does not serve it"),
    ],
)
def test_a_failed_download_names_its_cause(hub, error, message):
    (hub.snapshot / "config.json").unlink()
    hub.error = error
    with pytest.raises(UserError, match=message):
        find_backbone(MODEL, "")


def test_a_disk_that_the_weights_fill_is_named(hub):
    with pytest.raises(UserError, match="disk is full"):
        Pretrained(MODEL, "").load(Mock(from_pretrained=Mock(side_effect=wrapped(FULL_DISK))))
