"""Only loopback is reachable. The servers and the outer address live in a network namespace of the test's own."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TARGETS = Path(__file__).parent / "targets"


def test_network_is_denied_beyond_loopback_unless_allowed(mechanism, tmp_path):
    unshare = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--net", "--map-root-user"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces are denied here")
    world = [sys.executable, TARGETS / "network_world.py", tmp_path, os.readlink("/proc/self/ns/net")]
    results = json.loads(subprocess.check_output([*unshare, *world], cwd=tmp_path))

    assert results["denied"] == {
        "loopback": True,
        "itself by name": True,
        "itself at the outer address": True,
        "outer": False,
        "outer natively": False,
        "proxy": False,
        "proxy named": False,
        "hub": False,
        "waited to retry": False,
        "datagrams": 0,
        "refused": ["198.51.100.7:8003", "198.51.100.7:8001", "127.0.0.1:8002", "hub.invalid"],
    }
    allowed = results["allowed"]
    assert (allowed.pop("datagrams"), allowed.pop("refused")) == (3, [])
    assert all(allowed.values()), allowed
