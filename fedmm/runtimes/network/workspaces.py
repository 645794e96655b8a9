"""NVFlare's configuration. Each party writes its own, from no more than certificates and an address."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmm.runtimes.network.credentials import ADMINISTRATOR, Credentials, identity_of
from fedmm.utils.permissions import OWNER_ONLY, make_folder

DISPATCHER, COURIER = (f"fedmm.runtimes.network.relay.{name}" for name in ("Dispatcher", "Courier"))
RIGHTS = dict.fromkeys(("submit_job", "manage_job", "view"), "any")
RIGHTS |= dict.fromkeys(("byoc", "shell_commands", "operate"), "none")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(name)s %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {"root": {"level": "ERROR", "handlers": ["console"]}},
}


def _write(folder: Path, files: dict[str, Any]) -> Path:
    for name, content in files.items():
        make_folder((folder / name).parent, OWNER_ONLY)
        (folder / name).touch(OWNER_ONLY)
        (folder / name).write_text(
            content if isinstance(content, str) else json.dumps(content), encoding="utf-8"
        )
    return folder


def _keys(own: Credentials, stem: str) -> dict[str, str]:
    return {
        "startup/rootCA.pem": own.authority,
        f"startup/{stem}.crt": own.certificate,
        f"startup/{stem}.key": own.key,
    }


def _tls(stem: str) -> dict[str, str]:
    files = {"ssl_private_key": f"{stem}.key", "ssl_cert": f"{stem}.crt", "ssl_root_cert": "rootCA.pem"}
    return files | {"connection_security": "mtls"}


def _service(own: Credentials) -> dict[str, Any]:
    return {"name": own.federation, "service": {"target": own.address, "scheme": "http"}}


def _component(name: str, path: str, **arguments: Any) -> dict[str, Any]:
    return {"id": name, "path": f"nvflare.{path}", "args": arguments}


def _policy(allowed: str, **resources: Any) -> dict[str, Any]:
    """A job may name one class, and bring no code."""
    classes = {"class_list_enforcement_mode": "enforce", "class_allow_list": [allowed]}
    return {
        "local/resources.json": {"format_version": 2, **classes, **resources},
        "local/authorization.json": {"format_version": "1.0", "permissions": {"project_admin": RIGHTS}},
        "local/log_config.json": LOGGING,
    }


def for_site(folder: Path, own: Credentials, name: str) -> Path:
    """It has no component that streams logs."""
    components = [
        _component(
            "resource_manager",
            "app_common.resource_managers.list_resource_manager.ListResourceManager",
            resources={},
        ),
        _component(
            "resource_consumer", "app_common.resource_consumers.list_resource_consumer.ListResourceConsumer"
        ),
        _component(
            "process_launcher", "app_common.job_launcher.client_process_launcher.ClientProcessJobLauncher"
        ),
    ]
    client = {
        "format_version": 2,
        "servers": [_service(own) | {"identity": identity_of(own.host)}],
        "client": _tls("client") | {"fqsn": name, "is_leaf": True},
    }
    policy = _policy(COURIER, allow_log_streaming=False, client={"retry_timeout": 30}, components=components)
    return _write(folder, _keys(own, "client") | {"startup/fed_client.json": client} | policy)


def for_server(folder: Path, own: Credentials, sites: int) -> Path:
    storage = "app_common.storages.filesystem_storage.FilesystemStorage"
    snapshots = _component("storage", storage, root_dir=str(folder / "snapshots"), uri_root="/")
    policy = _policy(
        DISPATCHER,
        servers=[
            {
                "admin_storage": "transfer",
                "max_num_clients": sites,
                "heart_beat_timeout": 600,
                "admin_timeout": 10.0,
            }
        ],
        snapshot_persistor=_component(
            "persistor",
            "app_common.state_persistors.storage_state_persistor.StorageStatePersistor",
            uri_root="/",
            storage=snapshots,
        ),
        components=[
            _component(
                "job_scheduler",
                "app_common.job_schedulers.job_scheduler.DefaultJobScheduler",
                max_jobs=4,
                min_schedule_interval=1,
            ),
            _component(
                "job_manager",
                "apis.impl.job_def_manager.SimpleJobDefManager",
                uri_root=str(folder / "jobs"),
                job_store_id="job_store",
            ),
            _component("job_store", storage),
            _component(
                "process_launcher", "app_common.job_launcher.server_process_launcher.ServerProcessJobLauncher"
            ),
        ],
    )
    server = _service(own) | {"admin_server": own.host, "admin_port": own.port} | _tls("server")
    return _write(
        folder,
        _keys(own, "server")
        | {"startup/fed_server.json": {"format_version": 2, "servers": [server]}}
        | policy,
    )


def local_host(own: Credentials) -> str:
    """Where the server is on its own machine. Unless its name is a loopback one, it listens on all."""
    return own.host if own.host.startswith("127.") else "127.0.0.1"


def for_administrator(folder: Path, own: Credentials) -> Path:
    host = local_host(own)
    session = {"project_name": own.federation, "username": ADMINISTRATOR, "uid_source": "user_input"}
    session |= {"server_identity": identity_of(own.host), "scheme": "http", "host": host}
    session |= {"connection_security": "mtls"}
    files = {"client_key": "client.key", "client_cert": "client.crt", "ca_cert": "rootCA.pem"}
    transfer = {
        "with_file_transfer": True,
        "upload_dir": "transfer",
        "download_dir": "transfer",
        "port": own.port,
    }
    settings = {"startup/fed_admin.json": {"format_version": 1, "admin": session | files | transfer}}
    return _write(
        folder,
        _keys(own, "client")
        | settings
        | {"local/resources.json": {"format_version": 1, "admin": {}}, "transfer/.keep": ""},
    )


def for_job(folder: Path, sites: Sequence[str]) -> Path:
    server = {"task_request_interval": 0.1, "heart_beat_timeout": 600}
    files = {
        "meta.json": {"name": "fedmm", "deploy_map": {"app": ["server", *sites]}, "min_clients": 1},
        "app/config/config_fed_server.json": {
            "format_version": 2,
            "server": server,
            "workflows": [{"id": "relay", "path": DISPATCHER}],
        },
        "app/config/config_fed_client.json": {
            "format_version": 2,
            "executors": [{"tasks": ["relay"], "executor": {"path": COURIER}}],
        },
    }
    return _write(folder, files)
