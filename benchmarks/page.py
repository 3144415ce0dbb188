"""How long the page takes to open in Chromium, and how long it holds up the loop that decides.

    .venv/bin/python -m benchmarks.page [--nodes 5000] [--pods 50000] [--keep FILE]
    .venv/bin/python -m benchmarks.page --views FILE

Half the nodes have eight cards, of which half are shared. Pods are in eight queues and in jobs of
about five; a few are too large, and wait. Opening runs from the navigation to the first frame with
the whole map, and the server has no picture ready. All the while its loop ends and places 200 pods
a second, in an engine of its own process: no API server takes part. A stall is the time from one
turn of the loop to the next; its CPU time leaves out what other processes took.

`--views` opens each view of a page that `--html` wrote, such as the busy cluster's, which has
topology, past use and evictions.
"""

import argparse
import asyncio
import gc
import itertools
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import uvloop
from msgspec.structs import replace

from berth.engine.core import Engine
from berth.engine.messages import NodeSeen, Placed, PodGone, PodSeen
from berth.model.cards import Card, Cards
from berth.model.demand import Demand
from berth.model.frozen import FrozenMap
from berth.model.node import Node
from berth.model.pod import Owner, Pod
from berth.model.shares import Container, ShareRequest, Shares
from berth.model.steps import finish
from berth.model.vendors import NVIDIA
from berth.offline.drawing import RestingDrawing
from berth.picture.drawing import Drawing
from berth.picture.journal import Journal
from berth.picture.values import Picture
from berth.web.page.document import encode, standalone
from berth.web.page.routes import routes
from berth.web.server import application, serving
from tests.support.browser import chromium

GIB = 2**30
TEAMS = ("vision", "speech", "language", "serving", "robotics", "biology", "data", "platform")
CHURN = 200
DRAWN = """() => new Promise((done) => {
  const look = () => document.querySelector(".groups a")
    ? requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000)))
    : setTimeout(look, 5);
  look();
})"""
SWITCHED = """(hash) => new Promise((done) => {
  const began = performance.now();
  const look = () => document.querySelector("#tabs [aria-current]").hash === hash
    ? requestAnimationFrame(() => setTimeout(() => done(performance.now() - began)))
    : setTimeout(look, 1);
  location.hash = hash;
  look();
})"""


def make_node(number):
    name, offered = f"node-{number:04}", {"cpu": 64_000, "memory": 512 * GIB, "pods": 110}
    if number % 4 == 0:
        labels = FrozenMap({f"{NVIDIA.count}.product": "H100"})
        return Node(name, FrozenMap(offered | {NVIDIA.count: 8}), labels)
    if number % 4 == 1:
        cards = tuple(Card(f"GPU-{number:04}-{n}", n, 10, 48_000, model="L40S") for n in range(8))
        details = (Cards(FrozenMap({NVIDIA.word: cards})),)
        return Node(name, FrozenMap(offered), details=details)
    return Node(name, FrozenMap(offered), cordoned=number % 499 == 0)


def make_pods(chance):
    for job in itertools.count():
        team, kind = TEAMS[min(chance.randrange(8), chance.randrange(8))], chance.random()
        asked, details = {"cpu": chance.choice((1, 2, 4, 12)) * 1000, "pods": 1}, ()
        asked["memory"] = asked["cpu"] // 1000 * chance.choice((2, 8)) * GIB
        if kind < 0.08:
            asked[NVIDIA.count] = 16 if kind < 0.005 else chance.choice((1, 1, 2, 4))
        elif kind < 0.36:
            ask = ShareRequest(
                Container("main"), NVIDIA, memory=chance.choice((12_000, 20_000, 30_000))
            )
            details = (Shares((ask,)),)
        demand, owner = Demand(FrozenMap(asked), team), Owner("Job", f"{team}-run-{job}")
        for member in range(chance.randint(1, 9)):
            name = f"{owner.name}-{member}-{chance.getrandbits(20):05x}"
            yield Pod(
                f"uid-{name}", name, demand, created=time.time(), owner=owner, details=details
            )


class Cluster:
    def __init__(self, nodes, pods):
        self.engine = Engine("spread")
        self.journal, self._pods = Journal(self.engine), make_pods(random.Random(1))
        for number in range(nodes):
            self.journal.handle(NodeSeen(make_node(number)), time.time())
        self.submit(pods)

    def submit(self, count):
        for pod in itertools.islice(self._pods, count):
            self.journal.handle(PodSeen(pod), time.time())
        while self.engine.busy:
            for each in self.journal.decide(time.time()):
                if type(each) is Placed:
                    self.journal.handle(PodSeen(replace(each.pod, node=each.node)), time.time())

    async def churn(self):
        while True:
            await asyncio.sleep(1 / CHURN)
            self.journal.handle(PodGone(next(iter(self.engine.cache.assignments))), time.time())
            self.submit(1)


async def serve(cluster, pipe):
    """Each message is answered with a new server's address, and the stalls since the last."""
    churn, stalls = asyncio.create_task(cluster.churn()), []

    def begin(_):
        return Drawing(cluster.engine, cluster.journal, Picture("cluster"))

    while not churn.done():
        app = application(routes(begin, lambda _: None), "127.0.0.1", None)
        async with serving(app, "127.0.0.1", 0) as url:
            pipe.send((str(url), max(stalls, default=0)))
            stalls = []
            while not pipe.poll():
                began = time.thread_time()
                await asyncio.sleep(0.001)
                stalls.append(time.thread_time() - began)
            pipe.recv()
    churn.result()


def run_server(options, file, pipe):
    gc.set_threshold(20_000)  # as `berth scheduler` does
    cluster = Cluster(options.nodes, options.pods)
    engine, journal, began = cluster.engine, cluster.journal, time.process_time()
    encode(finish(Drawing(engine, journal, Picture("cluster")).draw()))
    print(f"A live picture takes {time.process_time() - began:.2f} s of CPU.", flush=True)
    if not (writer := os.fork()):  # The server must not start with what this works out.
        began = time.process_time()
        size = file.write_bytes(standalone(RestingDrawing(engine, journal, Picture("plan"))))
        print(f"The file takes {time.process_time() - began:.1f} s, and has {size / 1e6:.1f} MB.")
        return
    os.waitpid(writer, 0)
    uvloop.run(serve(cluster, pipe))


def opening(browser, url):
    """Seconds until the map is drawn, and those of them that the browser's main thread worked."""
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        page = context.new_page()
        tools = context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.goto(url, wait_until="commit")
        seconds = page.evaluate(DRAWN)
        metrics = {m["name"]: m["value"] for m in tools.send("Performance.getMetrics")["metrics"]}
        if url.startswith("http"):
            page.click("#tabs a[href='#/waiting']")
            page.wait_for_function("() => !document.querySelector('main').innerText.includes('…')")
        return seconds, metrics["TaskDuration"]


def views(file, runs):
    with chromium() as browser:
        url = file.absolute().as_uri()
        report("File", [opening(browser, url) for _ in range(runs)])
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.goto(url)
        tabs = page.eval_on_selector_all("#tabs a", "(tabs) => tabs.map((tab) => tab.hash)")
        rounds = [{tab: page.evaluate(SWITCHED, tab) for tab in tabs[::-1]} for _ in range(runs)]
        for tab in tabs:
            print(f"{tab[2:]}: {statistics.median(each[tab] for each in rounds):.0f} ms")


def report(title, runs):
    seconds, work = (statistics.median(each) for each in zip(*runs, strict=True))
    print(f"{title}: opens in {seconds:.2f} s; the browser works for {work:.2f} s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=50_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="FILE", help="where to leave the page")
    parser.add_argument("--views", type=Path, metavar="FILE")
    options = parser.parse_args()
    if options.views:
        views(options.views, options.runs)
        return
    with tempfile.TemporaryDirectory() as folder:
        file, (pipe, other_end) = options.keep or Path(folder, "page.html"), multiprocessing.Pipe()
        server = multiprocessing.Process(target=run_server, args=(options, file, other_end))
        server.start()
        other_end.close()

        def next_server():
            pipe.send(None)
            return pipe.recv()

        try:
            pipe.recv()
            time.sleep(5)
            (url, unwatched), served, stalls = next_server(), [], []
            with chromium() as browser:
                for _ in range(options.runs):
                    served.append(opening(browser, url))
                    url, stall = next_server()
                    stalls.append(stall)
                server.terminate()
                report("Served", served)
                report("File", [opening(browser, file.absolute().as_uri()) for _ in served])
        finally:
            server.terminate()
    print(f"The longest stall, in CPU time: {max(stalls) * 1000:.0f} ms with a page open", end=" ")
    print(f"(median {statistics.median(stalls) * 1000:.0f}), {unwatched * 1000:.0f} ms without.")


if __name__ == "__main__":
    main()
