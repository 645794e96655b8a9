"""`fedmm keygen`: a site's own key, from which its masks derive."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedmm.federation.privacy.masks import public_key_of
from fedmm.runs.outputs import Output
from fedmm.utils.console import say
from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.permissions import OWNER_ONLY
from fedmm.utils.storage import read_json, write_json

KIND, MOST_BYTES = "site key", 4096


def keygen(out: Path) -> None:
    output = Output(out, "--out", lambda: "exists, and a new key would not stand for the old one")
    with output.claimed():
        key = write_new_key(out)
    say(f"{out} is this site's private key. Keep it, and never send it.")
    say("Give the public key below to the other sites, for the plan's `sites`:")
    say(public_key_of(key))


def write_new_key(path: Path) -> X25519PrivateKey:
    key = X25519PrivateKey.generate()
    record = {"kind": KIND, "private_key": key.private_bytes_raw().hex(), "public_key": public_key_of(key)}
    write_json(path, record, OWNER_ONLY)
    return key


def read_key(path: Path) -> X25519PrivateKey:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the key that fedmm keygen wrote.")
    try:
        record = read_json(path) if path.stat().st_size <= MOST_BYTES else {}
        key = X25519PrivateKey.from_private_bytes(bytes.fromhex(record["private_key"]))
        if record["kind"] == KIND and record["public_key"] == public_key_of(key):
            return key
    except (Damaged, KeyError, ValueError, TypeError):
        pass
    raise Damaged(f"{path} is damaged, or is not a key from fedmm keygen.")
