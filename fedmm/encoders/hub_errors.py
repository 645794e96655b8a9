"""What a failed download says: that the file does not exist, or why it could not be had."""

import errno
import os
from collections.abc import Iterator

from huggingface_hub.errors import (
    EgressLimitError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)


def says_no_model(error: BaseException) -> bool:
    """The hub says the same of a private model to someone who is not logged in."""
    is_unknown = _includes(error, RepositoryNotFoundError, RevisionNotFoundError, HFValidationError)
    return is_unknown and not _includes(error, GatedRepoError)


def says_no_file(error: BaseException) -> bool:
    """It goes by the status, since a mirror's 404 lacks the headers that give the error its own class."""
    return _status(error) == 404 and not _includes(error, RepositoryNotFoundError, RevisionNotFoundError)


def known_obstacle(error: BaseException) -> str | None:
    """The cause and its remedy, if it is a known one that is no fault of the model's files."""
    if _includes(error, GatedRepoError):
        return "the model is gated. Accept its terms on its Hugging Face page, and run `hf auth login`"
    if _includes(error, EgressLimitError):
        return "your account has used up its download allowance on the hub. Wait until it is renewed"
    if _status(error) == 429:
        return "the hub's rate limit was reached. Wait a few minutes, or run `hf auth login` for a higher one"
    if _status(error) in (401, 403):
        return "the hub refuses access. Check your token (`hf auth login`), or that your mirror has the model"
    if _includes(error, OfflineModeIsEnabled):
        return (
            "offline mode is on, and the cache has no record of it. "
            "Run once with a connection and without HF_HUB_OFFLINE"
        )
    # By its words, since the downloader of large files gives no error number.
    if any(os.strerror(errno.ENOSPC) in str(each) for each in _causes(error)):
        return "the disk is full. Free some space, or set HF_HOME to a folder on another disk"
    return None


def obstacle(error: BaseException) -> str:
    """The cause and its remedy. One that is not known is quoted."""
    *_, root = _causes(error)
    detail = str(root).strip().partition("\n")[0][:200]
    advice = "Check the connection to the hub, and that its cache is writable"
    return known_obstacle(error) or f"{type(root).__name__}: {detail}. {advice}"


def _status(error: BaseException) -> int | None:
    answers = (each.response for each in _causes(error) if isinstance(each, HfHubHTTPError))
    return next((answer.status_code for answer in answers), None)


def _includes(error: BaseException, *kinds: type[BaseException]) -> bool:
    return any(isinstance(each, kinds) for each in _causes(error))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The libraries wrap the telling error in vaguer ones."""
    while error is not None:
        yield error
        error = error.__cause__
