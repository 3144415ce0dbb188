import asyncio
import json
import platform
import subprocess
import sys
import tracemalloc

import pytest
import trustme
from aiohttp import web

from berth.kube import heap
from berth.kube.api import Client, find_access
from berth.kube.watch import view
from berth.kube.watch.scope import Scope
from berth.web.server import serving
from berth.web.tls import Certificate

PROGRAM = """
import psutil
from berth.kube import heap

blocks = [b"x" * size for size in [50_000] * 1000]
del blocks[:-1]  # The last one keeps the heap from shrinking by itself.
before = psutil.Process().memory_info().rss
heap.trim()
print(before - psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="kernel feature: glibc's malloc")
def test_freed_memory_goes_back_to_the_system():
    assert int(subprocess.check_output([sys.executable, "-c", PROGRAM])) > 25_000_000


async def test_a_running_view_trims_the_heap_again_and_again(over_tls, monkeypatch):
    trims = asyncio.Semaphore(0)
    monkeypatch.setattr(heap, "trim", trims.release)
    monkeypatch.setattr(view, "SHAPES_KEPT", 0.01)
    running = asyncio.create_task(view.ClusterView(over_tls, Scope(), print).run())
    async with asyncio.timeout(10):
        await trims.acquire()
        await trims.acquire()
    running.cancel()
    await asyncio.wait([running])


async def echo(request):
    return web.Response(body=await request.read())


async def client_port(request):
    return web.Response(text=f"{request.transport.get_extra_info('peername')[1]}\n")


@pytest.fixture
async def over_tls(tmp_path):
    """Berth's client, connected to Berth's server."""
    issued = trustme.CA().issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    issued.private_key_pem.write_to_path(tmp_path / "tls.key")
    (app := web.Application()).add_routes([web.post("/", echo), web.get("/", client_port)])
    async with serving(app, "127.0.0.1", 0, tls=Certificate(tmp_path).context) as url:
        cluster = {"server": str(url), "insecure-skip-tls-verify": True}
        config = {
            "clusters": [{"name": "it", "cluster": cluster}],
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "current-context": "it",
        }
        (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
        async with Client(find_access(path)) as client:
            yield client


async def test_neither_end_takes_a_large_block_to_read_a_small_message(over_tls):
    await over_tls.write("POST", "/", b"connect")
    tracemalloc.start()
    try:
        await over_tls.write("POST", "/", b"small")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 128 * 1024


@pytest.mark.parametrize("size", [1, 16_384, 16_385, 700_000])
async def test_a_message_of_many_records_arrives_whole(over_tls, size):
    body = bytes(number % 251 for number in range(size))
    assert await over_tls.write("POST", "/", body) == body


async def test_a_watch_keeps_to_its_own_connection(over_tls):
    async def watch():
        return [line async for lines in over_tls.stream("/", {}, silence=9) for line in lines]

    others = await asyncio.gather(*(over_tls.get("/", int) for _ in range(3)))
    (port,) = await watch()
    assert (int(port) in others, await watch()) == (False, [port])
