"""Tries the servers of network_world.py, and prints which it reached."""

import ctypes
import json
import os
import socket
import struct
import sys
import time
from contextlib import suppress

outer = sys.argv[1]


def reaches(host, port):
    try:
        socket.create_connection((host, port), timeout=20).close()
    except OSError:
        return False
    return True


def reaches_natively(host, port):
    address = struct.pack("H", socket.AF_INET) + struct.pack("!H4s8x", port, socket.inet_aton(host))
    with socket.socket() as client:
        return ctypes.CDLL("libc.so.6").connect(client.fileno(), address, len(address)) == 0


def meets_itself(host):
    with socket.create_server(("", 0)) as server:
        return reaches(host, server.getsockname()[1])


with socket.socket(type=socket.SOCK_DGRAM) as sender:
    with suppress(OSError):
        sender.sendto(b"junk", (outer, 8003))
    with suppress(OSError):
        sender.sendmsg([b"junk"], [], 0, (outer, 8003))
    with suppress(OSError):
        sender.connect((outer, 8003))
        sender.send(b"junk")

seen = {
    "loopback": reaches("127.0.0.1", 8001),
    "outer": reaches(outer, 8001),
    "outer natively": reaches_natively(outer, 8001),
    "proxy": reaches("127.0.0.1", 8002),
    "proxy named": "https_proxy" in os.environ,
    "itself at the outer address": meets_itself(outer),
}
if sys.argv[2] == "denied":  # the sandbox answers these names; no name server is asked
    seen["itself by name"] = meets_itself(socket.gethostname())
    seen["hub"] = reaches("hub.invalid", 443)
    start = time.monotonic()
    time.sleep(60)
    seen["waited to retry"] = time.monotonic() - start > 59
print(json.dumps(seen))
