"""Pods bound per second on a real API server, with kube-scheduler run before and after Berth.

    .venv/bin/python -m benchmarks.bind [--nodes 5000] [--pods 3000] [--only plain] [--rounds 5]

Each run drains pods that were created beforehand, and is timed from its first binding to its
last. A round's ratio leans to the peer: the better of its runs before and after counts, and only
Berth's clock runs on until the last `Scheduled` event is stored. The result is the rounds' median.
CPU and memory are read from /proc, so this needs Linux.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.control_plane import ControlPlane, encoded
from tests.support.objects import node, pod
from tests.support.scheduler import Scheduler

ZONE = "topology.kubernetes.io/zone"
SPREAD = {
    "topologyKey": ZONE,
    "maxSkew": 1,
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {"matchLabels": {"app": "bench"}},
}
CASES = {"plain": {}, "spread": {"topologySpreadConstraints": [SPREAD]}}
IDLE_SECONDS = 35  # Long enough for every watch to be renewed.
PODS, EVENTS = b"/registry/pods/", b"/registry/events/"


class Sample(NamedTuple):
    revision: int
    time: float
    own_cpu: float
    server_cpu: float


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def under(prefix):
    return {"key": encoded(prefix), "range_end": encoded(prefix[:-1] + b"0")}


def follow(cluster, scheduler, pods):
    """Sample etcd's revision until every pod has its event. A watch would load the API server."""
    samples, deadline = [], time.monotonic() + 600
    while True:
        reply = cluster.ask_etcd("range", **under(EVENTS), count_only=True)
        server = cpu_seconds(cluster.api_server) + cpu_seconds(cluster.etcd)
        revision = int(reply["header"]["revision"])
        samples.append(Sample(revision, time.monotonic(), cpu_seconds(scheduler), server))
        if int(reply.get("count", 0)) >= pods:
            return samples
        scheduler.assert_running()
        assert time.monotonic() < deadline, "some pods or events never came"
        time.sleep(0.05)


@contextmanager
def measure(cluster, title, start, documents):
    """Prints a row. Yields the running scheduler, and its rates without events and with them."""
    count = len(cluster.api.create_all(documents))
    with start(cluster) as scheduler:
        samples = follow(cluster, scheduler, count)
        stored = cluster.api.items("/api/v1/pods")
        assert all(each["spec"].get("nodeName") for each in stored)
        # A pod's version is the revision of its binding.
        versions = [int(each["metadata"]["resourceVersion"]) for each in stored]
        first = [each for each in samples if each.revision < min(versions)][-1]
        last = next(each for each in samples if each.revision >= max(versions))
        end = samples[-1]
        rates = count / (last.time - first.time), count / (end.time - first.time)
        own, server = end.own_cpu - first.own_cpu, end.server_cpu - first.server_cpu
        print(
            f"{title:16}{rates[0]:8.0f}{rates[1]:13.0f}{own / count * 1000:12.2f}"
            f"{server / count * 1000:15.2f}{first.own_cpu:15.1f}{peak_mib(scheduler):10.0f}",
            flush=True,
        )
        yield scheduler, rates
    for prefix in (PODS, EVENTS, b"/registry/leases/kube-system/"):
        cluster.ask_etcd("deleterange", **under(prefix))


def kube_scheduler(cluster):
    config = cluster.folder / "kube-scheduler.json"
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(cluster.kubeconfig), "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "berth"}],
    }
    config.write_text(json.dumps(settings))
    return cluster.component("kube-scheduler", f"--config={config}")


def idle_share(process, seconds):
    before = cpu_seconds(process)
    time.sleep(seconds)
    return (cpu_seconds(process) - before) / seconds


@contextmanager
def fresh_cluster(nodes):
    """etcd slows with the history of earlier rounds, so each round has its own."""
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as cluster:
        cluster.api.create_all(
            node(f"node-{n}", cpu="32", memory="128Gi", labels={ZONE: f"zone-{n % 3}"})
            for n in range(nodes)
        )
        yield cluster


def race(cluster, documents, idle_seconds):
    with measure(cluster, "kube-scheduler", kube_scheduler, documents) as (_, (before, _)):
        pass
    with measure(cluster, "Berth", Scheduler, documents) as (berth, (_, ours)):
        if idle_seconds:
            print(f"{'':16}Idle, it uses {idle_share(berth, idle_seconds):.2%} of a core.")
    with measure(cluster, "kube-scheduler", kube_scheduler, documents) as (_, (after, _)):
        return ours / max(before, after)


def compare(case, options, idle_seconds):
    documents = [
        pod(f"pod-{n}", labels={"app": "bench"}, **CASES[case]) for n in range(options.pods)
    ]
    print(f"\n{case:16}  Pods/s  With events  CPU ms/pod  Server ms/pod  Start-up CPU s  Peak MiB")
    ratios = []
    for number in range(options.rounds):
        with fresh_cluster(options.nodes) as cluster:
            ratios.append(race(cluster, documents, 0 if number else idle_seconds))
    each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    print(f"Berth binds {statistics.median(ratios):.2f} times as fast, as the median of {each}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=3000)
    parser.add_argument("--only", choices=CASES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--idle", type=float, default=IDLE_SECONDS, metavar="SECONDS")
    options = parser.parse_args()
    for number, case in enumerate([options.only] if options.only else CASES):
        compare(case, options, 0 if number else options.idle)


if __name__ == "__main__":
    main()
