"""A process that is frozen in the middle of a write, as by SIGSTOP or a paused virtual machine."""

import asyncio
import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from berth.kube.api import ApiError, Client, find_access

TIMEOUT = 0.2


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            if self.rfile.read(int(self.headers["Content-Length"])) == b"late":
                listening.arrivals.append(time.monotonic())
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        listening.arrivals = []
        threading.Thread(target=listening.serve_forever, args=(0.01,)).start()
        yield listening
        listening.shutdown()


@pytest.mark.parametrize("is_connected", [False, True])
async def test_a_write_is_not_sent_once_its_time_is_over(server, tmp_path, is_connected):
    cluster = {"name": "a", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
    context = {"name": "a", "context": {"cluster": "a"}}
    config = {"clusters": [cluster], "contexts": [context], "current-context": "a"}
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
    turns = 0
    while not server.arrivals:  # Frozen one turn of the loop later each time, until it is too late.
        async with Client(find_access(str(path), None)) as client:
            if is_connected:
                await client.write("POST", "/", b"early")
            write = asyncio.create_task(client.write("POST", "/", b"late", timeout=TIMEOUT))
            for _ in range(turns := turns + 1):
                await asyncio.sleep(0)
            threading.Event().wait(2 * TIMEOUT)
            thawed = time.monotonic()
            with contextlib.suppress(ApiError):
                await write
            await asyncio.sleep(0.05)
        assert all(arrival < thawed for arrival in server.arrivals)
