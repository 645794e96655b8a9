"""Certificates and keys, made by NVFlare's provisioner. The authority's own key is not kept."""

import io
import re
import sys
import uuid
from contextlib import redirect_stdout
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from tempfile import gettempdir
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedmm.runtimes.network.scratch import scratch_folder
from fedmm.utils.errors import UserError

ADMINISTRATOR, ORGANISATION = "coordinator@fedmm.invalid", "fedmm"
LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
HOST = rf"{LABEL}(\.{LABEL})*"
HOST_CHARACTERS, COMMON_NAME_CHARACTERS = 253, 64  # the most that DNS and X.509 allow


class Credentials(BaseModel):
    """One party's."""

    model_config = ConfigDict(hide_input_in_errors=True)  # it has a private key

    federation: Annotated[str, Field(pattern=r"^[a-z0-9]+$")]
    host: Annotated[str, Field(pattern=f"^{HOST}$", max_length=HOST_CHARACTERS)]
    port: Annotated[int, Field(gt=0, lt=2**16)]
    authority: str
    certificate: str
    key: str

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @model_validator(mode="after")
    def _refuse_damage(self) -> Self:
        require_nvflare()  # which brings cryptography
        from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
        from cryptography.hazmat.primitives.serialization import load_pem_private_key
        from cryptography.x509 import InvalidVersion, load_pem_x509_certificate

        try:
            authority = load_pem_x509_certificate(self.authority.encode())
            certificate = load_pem_x509_certificate(self.certificate.encode())
            authority.verify_directly_issued_by(authority)
            certificate.verify_directly_issued_by(authority)
            key = load_pem_private_key(self.key.encode(), password=None)
        except (ValueError, TypeError, InvalidSignature, InvalidVersion, UnsupportedAlgorithm) as error:
            raise ValueError("a certificate or the key is cut off or altered") from error
        if key.public_key() != certificate.public_key():
            raise ValueError("the key is not the certificate's")
        return self

    def require_current(self, name: str, remedy: str) -> None:
        """`name` is what the user knows these as, and `remedy` is for when they have expired."""
        from cryptography.x509 import load_pem_x509_certificate

        chain = [load_pem_x509_certificate(each.encode()) for each in (self.authority, self.certificate)]
        start = max(each.not_valid_before_utc for each in chain)
        end = min(each.not_valid_after_utc for each in chain)
        now = _now()
        clock = f"this machine's clock says {_spelt(now)}"
        if now < start:
            raise UserError(
                f"{name} cannot be used before {_spelt(start)}, and {clock}. Either this clock is behind, "
                "or that of the machine that ran fedmm invite was ahead. Set it right."
            )
        if now > end:
            raise UserError(f"{name} expired at {_spelt(end)}, and {clock}. If that is right, {remedy}.")


def _now() -> datetime:
    return datetime.now(UTC)


def _spelt(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def require_nvflare() -> None:
    if spaced := [path for path in (gettempdir(), sys.executable) if len(path.split()) > 1]:
        raise UserError(
            f"NVFlare cannot start from a path with a space: {spaced[0]}. Move it, or set TMPDIR."
        )
    if not find_spec("nvflare"):
        raise UserError(
            "A federation over a network needs NVFlare, on Linux or macOS: pip install 'fedmm[sites]'."
        )


def name_of(site: int) -> str:
    """In its certificate."""
    return f"site-{site}"


def identity_of(host: str) -> str:
    """The server's common name, which NVFlare checks. The whole host is among its alternative names."""
    return host if len(host) <= COMMON_NAME_CHARACTERS else "coordinator"


def provision(address: str, sites: int) -> tuple[Credentials, Credentials, list[Credentials]]:
    """The server's, its administrator's, and each site's."""
    require_nvflare()
    from nvflare.lighter.entity import Project
    from nvflare.lighter.impl.cert import CertBuilder
    from nvflare.lighter.impl.workspace import WorkspaceBuilder
    from nvflare.lighter.provisioner import Provisioner

    if (
        not (found := re.fullmatch(rf"(?P<host>{HOST}):(?P<port>\d{{1,5}})", address))
        or not 0 < int(found["port"]) < 2**16
        or len(found["host"]) > HOST_CHARACTERS
        or found["host"] == "0.0.0.0"
    ):
        raise UserError(
            f"'{address}' is not an address for the sites to dial. Give HOST:PORT, as in fl.example.org:8002."
        )
    host, port, federation = found["host"], int(found["port"]), f"f{uuid.uuid4().hex}"
    project = Project(federation, "")
    project.set_server(identity_of(host), ORGANISATION, {"fed_learn_port": port, "default_host": host})
    project.add_admin(ADMINISTRATOR, ORGANISATION, {"role": "project_admin"})
    for site in range(sites):
        project.add_client(name_of(site), ORGANISATION, {})
    with scratch_folder() as root, redirect_stdout(io.StringIO()):
        Provisioner(str(root), [WorkspaceBuilder(), CertBuilder()]).provision(project)

        def read(name: str, stem: str = "client") -> Credentials:
            kit = Path(root, federation, "prod_00", name, "startup")
            authority, certificate, key = (
                (kit / file).read_text() for file in ("rootCA.pem", f"{stem}.crt", f"{stem}.key")
            )
            return Credentials(
                federation=federation,
                host=host,
                port=port,
                authority=authority,
                certificate=certificate,
                key=key,
            )

        server = read(identity_of(host), "server")
        return server, read(ADMINISTRATOR), [read(name_of(site)) for site in range(sites)]
