"""Runs in a network namespace of its own: gives it an outer address and servers, and tries them from sandboxes."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from oomless.rehearse.sandbox import Sandbox

OUTER = "198.51.100.7"
SET_FLAGS, SET_ADDRESS, UP = 0x8914, 0x8916, 1

assert socket.if_nameindex()[0][1] == "lo" and os.readlink("/proc/self/ns/net") != sys.argv[2]
with socket.socket() as control:
    fcntl.ioctl(control, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
    fcntl.ioctl(control, SET_ADDRESS, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(OUTER)))
server = socket.create_server(("", 8001))
proxy = socket.create_server(("127.0.0.1", 8002))
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("", 8003))
datagrams.setblocking(False)


def count_datagrams():
    count = 0
    try:
        while datagrams.recv(100):
            count += 1
    except BlockingIOError:
        return count


results = {}
for name, allowed in (("denied", False), ("allowed", True)):
    with Sandbox(Path(tempfile.mkdtemp(dir=sys.argv[1])), writable=[], allow_network=allowed) as sandbox:
        client = [sys.executable, str(Path(__file__).with_name("network_client.py")), OUTER, name]
        command, env = sandbox.wrap(client, {**os.environ, "https_proxy": "http://localhost:8002"})
        results[name] = json.loads(subprocess.check_output(command, env=env))
        results[name].update(datagrams=count_datagrams(), refused=sandbox.refused_connections())
print(json.dumps(results))
