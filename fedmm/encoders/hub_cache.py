"""What the Hugging Face cache knows with no connection: the files that a commit has, and those it lacks.

The hub's client notes a 404 in `.no_exist`, but only if the answer names the commit, which a mirror's may
not. So fedmm keeps markers of its own beside those, and they travel with a copy of the cache.
"""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

HUBS_MARKERS, OWN_MARKERS = ".no_exist", ".fedmm_no_exist"


def is_cached(model: str, name: str, revision: str | None) -> bool:
    try:
        return isinstance(try_to_load_from_cache(model, name, revision=revision), str)
    except HFValidationError:  # such as a mistyped folder
        return False


def is_noted_absent(snapshot: Path, name: str) -> bool:
    """`snapshot` is the cache's folder for one commit. A commit never gains a file, so the answer lasts."""
    is_noted = any(_marker(snapshot, kind, name).exists() for kind in (HUBS_MARKERS, OWN_MARKERS))
    return is_noted and not (snapshot / name).exists()  # a mirror may have lacked what the hub then gave


def note_absent(snapshot: Path, name: str) -> None:
    marker = _marker(snapshot, OWN_MARKERS, name)
    with suppress(OSError):  # with a read-only cache, the hub is asked every time
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def _marker(snapshot: Path, kind: str, name: str) -> Path:
    return snapshot.parent.parent / kind / snapshot.name / name
