"""Environment variables that keep a rehearsal's junk out of trackers and proxies."""

from __future__ import annotations

import ipaddress
import random
import re
import socket
from collections.abc import Mapping, Sequence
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
    "SWANLAB_MODE": "disabled",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# These name things on the user's servers. Without them MLflow uses the throwaway store, and trackio local files.
_SERVERS = (
    "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_REGISTRY_URI", "TRACKIO_SPACE_ID", "TRACKIO_SERVER_URL",
    "TRACKIO_DATASET_ID", "TRACKIO_BUCKET_ID", "TRACKIO_REGISTRY_BUCKET_ID", "TRACKIO_WEBHOOK_URL",
)  # fmt: skip
_USUAL_PORTS = (29500, 29400, 12355)  # of torch's static and c10d rendezvous, and of its tutorials
_PORT_OPTION = re.compile(
    r"(?:(?:master|process)[-_]port[= ]|(?:rdzv[-_]endpoint|dist[-_]url)[= ]\S+:)(\d+)", re.IGNORECASE
)
_SPARE_PORTS = range(20000, 29000)  # below those that the kernel hands out
_DEFAULT_PORTS = {"http": 80, "https": 443}
_SOCKS_PORT = 1080


def without_trackers(env: Mapping[str, str], store: Path) -> dict[str, str]:
    """Turns trackers off or offline. MLflow has neither mode, so it logs to the throwaway folder `store`."""
    kept = {name: value for name, value in env.items() if name not in _SERVERS}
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


def own_ports(command: Sequence[str], env: Mapping[str, str]) -> dict[int, int]:
    """A free port for each at which the ranks may meet. A real job or another rehearsal may be using the usual one."""
    named = _PORT_OPTION.findall(" ".join([*command, f"master_port={env.get('MASTER_PORT')}"]))
    free = filter(_is_free, random.SystemRandom().sample(_SPARE_PORTS, 100))
    return dict(zip({*_USUAL_PORTS, *map(int, named)} - {0}, free, strict=False))


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.socket() as trial:
        trial.bind(("", port))
        return True
    return False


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
