"""Environment variables that keep a rehearsal's junk out of trackers and proxies."""

from __future__ import annotations

import ipaddress
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

_TRACKERS = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "COMET_DISABLE_AUTO_LOGGING": "1",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# These name things on the user's MLflow server, which the throwaway store does not have.
_MLFLOW_SERVER = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_REGISTRY_URI")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_SOCKS_PORT = 1080


def without_trackers(env: Mapping[str, str], store: Path) -> dict[str, str]:
    """Turns trackers off or offline. MLflow has neither mode, so it logs to the throwaway folder `store`."""
    kept = {name: value for name, value in env.items() if name not in _MLFLOW_SERVER}
    local = {"MLFLOW_TRACKING_URI": (store / "mlruns").as_uri(), "COMET_OFFLINE_DIRECTORY": str(store)}
    return {**kept, **_TRACKERS, **local}


def without_network(env: Mapping[str, str]) -> dict[str, str]:
    """Drops proxies, so that a refusal names the host that was wanted, and keeps collectives on loopback."""
    kept = {name: value for name, value in env.items() if not _is_proxy(name)}
    return {**kept, "GLOO_SOCKET_IFNAME": "lo", "TP_SOCKET_IFNAME": "lo"}


def proxy_ports(env: Mapping[str, str]) -> set[int]:
    """Ports of proxies on this machine. They are on loopback, yet lead beyond it."""
    ports = set()
    for value in (value for name, value in env.items() if _is_proxy(name)):
        with suppress(ValueError):
            url = urlsplit(value if "://" in value else f"http://{value}")
            if url.hostname and (url.hostname in local_names() or _is_loopback(url.hostname)):
                ports.add(url.port or _DEFAULT_PORTS.get(url.scheme, _SOCKS_PORT))
    return ports


def local_names() -> set[str]:
    """Names that mean this machine, found without asking a name server."""
    own = socket.gethostname().lower()
    names = {"localhost", own, own.partition(".")[0]}
    with suppress(OSError):
        for line in Path("/etc/hosts").read_text(errors="replace").lower().splitlines():
            address, *aliases = line.partition("#")[0].split() or [""]
            if own in aliases or address in ("127.0.0.1", "127.0.1.1", "::1"):
                names.update(aliases)
    return names


def _is_proxy(name: str) -> bool:
    return name.lower() in ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "socks_proxy", "grpc_proxy")


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified
