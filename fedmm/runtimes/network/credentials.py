"""Certificates and keys, made by NVFlare's provisioner. The authority's own key is not kept."""

import io
import re
import sys
import uuid
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Annotated

from pydantic import BaseModel, Field

from fedmm.utils.errors import UserError

ADMINISTRATOR, ORGANISATION = "coordinator@fedmm.invalid", "fedmm"
HOST = r"[A-Za-z0-9]([A-Za-z0-9.-]{0,61}[A-Za-z0-9])?"


class Credentials(BaseModel):
    """One party's."""

    federation: Annotated[str, Field(pattern=r"^[a-z0-9]+$")]
    host: Annotated[str, Field(pattern=f"^{HOST}$")]
    port: Annotated[int, Field(gt=0, lt=2**16)]
    authority: str
    certificate: str
    key: str

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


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
        or found["host"] == "0.0.0.0"
    ):
        raise UserError(
            f"'{address}' is not an address for the sites to dial. Give HOST:PORT, as in fl.example.org:8002."
        )
    host, port, federation = found["host"], int(found["port"]), f"f{uuid.uuid4().hex}"
    project = Project(federation, "")
    project.set_server(host, ORGANISATION, {"fed_learn_port": port})
    project.add_admin(ADMINISTRATOR, ORGANISATION, {"role": "project_admin"})
    for site in range(sites):
        project.add_client(name_of(site), ORGANISATION, {})
    with TemporaryDirectory() as root, redirect_stdout(io.StringIO()):
        Provisioner(root, [WorkspaceBuilder(), CertBuilder()]).provision(project)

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

        return read(host, "server"), read(ADMINISTRATOR), [read(name_of(site)) for site in range(sites)]
