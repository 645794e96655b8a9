"""Pairwise masks (Bonawitz et al., CCS 2017, without its recovery of sites that drop out).

Each pair of sites derives one random stream from their keys. One adds it to its values and the other takes it
off, modulo 2^64. A message alone is then uniformly random, and the streams cancel in the total of all.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from torch import Tensor

from fedmm.utils.errors import UserError

LEAST_SITES = 3  # of two, each would learn the other's values from the total
SCALE = 2**32  # a value travels as the nearest whole number of its parts
LARGEST_TOTAL = 2**31
PUBLIC_KEY = r"[0-9a-f]{64}"


class MasksDoNotCancel(UserError):
    pass


def public_key_of(key: X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def session_of(agreement: str, public_keys: Sequence[str]) -> bytes:
    """What all masks derive from, so that they cancel only among sites that agree on everything."""
    return hashlib.sha256("\n".join([agreement, *sorted(public_keys)]).encode()).digest()


def fingerprint_of(session: bytes) -> str:
    """For sites to read to each other."""
    return session[:16].hex(" ", 2)


@dataclass(frozen=True)
class Masks:
    """One site's."""

    key: X25519PrivateKey
    session: bytes

    def cover(self, values: Tensor, message: str, public_keys: Sequence[str]) -> Tensor:
        """A vector as int64, with one more entry that checks the total.

        Args:
            values: To be added to the other sites'.
            message: Names this message within the session. Two different vectors under one name would give
                their difference away, so the caller must send the same bytes if it is asked again.
            public_keys: Of all the sites whose messages are added up, this one among them.
        """
        own, limit = public_key_of(self.key), LARGEST_TOTAL / len(public_keys)
        values = values.detach().cpu().double()
        if not (values.abs() < limit).all():
            raise UserError(
                f"Nothing was sent: a value is not within ±{limit:,.0f}, so the masked total could overflow."
            )
        whole = (values * SCALE).round().long().numpy().view(np.uint64)
        covered = np.append(whole, _check_of(whole))
        for other in public_keys:
            if other > own:
                covered += self._stream(own, other, message, len(covered))
            elif other < own:
                covered -= self._stream(own, other, message, len(covered))
        return torch.from_numpy(covered.view(np.int64))

    def _stream(self, own: str, other: str, message: str, length: int) -> np.ndarray:
        try:
            secret = self.key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(other)))
        except ValueError as error:
            raise UserError(f"{other} is not a key that fedmm made, so nothing was sent.") from error
        purpose = "\n".join([*sorted([own, other]), message]).encode()
        key = HKDF(SHA256(), 32, salt=self.session, info=purpose).derive(secret)
        cipher = Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None)  # the key serves one message only
        return np.frombuffer(cipher.encryptor().update(bytes(8 * length)), "<u8")


def add_covered(messages: Iterable[Tensor]) -> Tensor:
    """Their total, modulo 2^64."""
    total = torch.zeros((), dtype=torch.int64)
    for message in messages:
        total = total + message
    return total


def uncover(total: Tensor) -> Tensor:
    """The sum of the sites' values, in float64, from the total of all their messages."""
    whole = total.cpu().numpy().view(np.uint64)
    if _check_of(whole[:-1]) != whole[-1]:
        raise MasksDoNotCancel(
            "The masks do not cancel: a message is missing or changed, or was masked for other keys or "
            "another plan. Have the sites compare their fingerprints."
        )
    return total[:-1].cpu().double() / SCALE


def _check_of(whole: np.ndarray) -> np.uint64:
    """It is linear, so the total's check is the total of the checks. Odd weights miss no single change."""
    return (whole * np.arange(1, 2 * len(whole), 2, dtype=np.uint64)).sum(dtype=np.uint64)
