"""`explain` must name exactly the nodes that kube-scheduler finds feasible.

The real scheduler judges seeded random clusters. It shows its feasible nodes to an extender, which
notes them and refuses all, so that each pod is judged on its own. Berth reads the manifests as they
were written, and again as the API server stored them. `FIT_SEEDS=50` tries more clusters.
"""

import json
import os
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import berth
from tests.support.binaries import minor_version
from tests.support.control_plane import Rejected, path_of
from tests.support.processes import wait_for
from tests.support.random_claims import RandomClaims
from tests.support.random_cluster import RandomCluster
from tests.support.scheduler import condition_of

NEWER = Path(__file__).with_name("newer")
RECORDED = Path(__file__).parents[3] / "shared/cases/fit"


@pytest.mark.skipif(not RECORDED.is_dir(), reason="../shared is absent")
@pytest.mark.parametrize("case", ["fit-1", "fit-2", "fit-3"])
def test_recorded_clusters(case):
    expected = json.loads((RECORDED / f"{case}.expected.json").read_text())
    assert fits(RECORDED / f"{case}.json") == expected


def fits(source):
    return {pod.name: list(pod.fits) for pod in berth.explain(source).pods}


@pytest.fixture
def extender():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.feasible[asked["Pod"]["metadata"]["name"]] = sorted(asked["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.feasible = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def create(api, documents):
    """Returns the documents that the API server accepted."""
    accepted = []
    for document in documents:
        try:
            api.create(document)
        except Rejected as rejection:
            if rejection.status != 422:
                raise
            print(rejection)
        else:
            if document["kind"] in ("Pod", "ResourceClaim") and "status" in document:
                api.patch(f"{path_of(document)}/status", {"status": document["status"]})
            if "deletionTimestamp" in document["metadata"]:
                api.delete(path_of(document), grace=3600)
            accepted.append(document)
    return accepted


def verdicts(cluster, extender, tmp_path):
    """By pod, the nodes that kube-scheduler finds fit. Pods that it fails on are left out."""
    config = tmp_path / "scheduler.json"
    config.write_text(
        json.dumps(
            {
                "apiVersion": "kubescheduler.config.k8s.io/v1",
                "kind": "KubeSchedulerConfiguration",
                "clientConnection": {
                    "kubeconfig": str(cluster.kubeconfig),
                    "qps": 5000,
                    "burst": 5000,
                },
                "leaderElection": {"leaderElect": False},
                "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
                "extenders": [
                    {
                        "urlPrefix": f"http://127.0.0.1:{extender.server_port}",
                        "filterVerb": "filter",
                        "nodeCacheCapable": True,
                    }
                ],
            }
        )
    )

    def judged():
        probes = cluster.api.items("/api/v1/pods?fieldSelector=spec.nodeName=")
        return all(probe["status"].get("conditions") for probe in probes) and probes

    with cluster.component("kube-scheduler", f"--config={config}"):
        probes = wait_for("verdicts", judged, timeout=120)
    names = (
        it["metadata"]["name"] for it in probes if condition_of(it)["reason"] != "SchedulerError"
    )
    return {name: extender.feasible.get(name, []) for name in names}


def dump_of(cluster, *collections):
    paths = (*(f"/api/v1/{kind}" for kind in ("namespaces", "nodes", "pods")), *collections)
    return [cluster.api.get(path) for path in paths]


def assert_agrees(made, accepted, expected, name):
    """With `RECORD=1`, a newer Kubernetes' answers are kept for the tests below."""
    if os.environ.get("RECORD") and name.endswith("-0") and minor_version() > 34:
        refused = [place for place, each in enumerate(made) if each not in accepted]
        case = {"refused": refused, "fits": expected}
        (NEWER / f"{name}.json").write_text(json.dumps(case, separators=(",", ":")))
    found = fits(accepted)
    assert {pod: found[pod] for pod in expected} == expected


def cluster_for(minor, seed):
    made = RandomCluster(seed)
    made.is_newer, made.kubelet = minor > 34, f"v1.{minor}.0"
    return [*made.setting(), *made.bound_pods(50), *made.probes(200)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FIT_SEEDS", 2))))
def test_random_clusters(cluster, extender, tmp_path, seed):
    documents = create(cluster.api, made := cluster_for(minor_version(), seed))
    expected = verdicts(cluster, extender, tmp_path)
    assert len(expected) > 150
    assert sum(map(bool, expected.values())) > 40
    assert_agrees(made, documents, expected, f"fit-1.{minor_version()}-{seed}")
    assert fits(dump_of(cluster)) == expected


def claims_for(minor, seed):
    cases = (RandomClaims.apart(100 * seed + number, minor) for number in range(100))
    return [each for case in cases for each in case]


@pytest.mark.skipif(minor_version() < 37, reason="fetched peer: Kubernetes 1.37")
@pytest.mark.parametrize("seed", range(int(os.environ.get("FIT_SEEDS", 2))))
def test_random_claims(cluster, extender, tmp_path, seed):
    documents = create(cluster.api, made := claims_for(minor_version(), seed))
    expected = verdicts(cluster, extender, tmp_path)
    assert min(Counter(map(bool, expected.values()))[it] for it in (True, False)) > 15
    assert_agrees(made, documents, expected, f"claims-1.{minor_version()}-{seed}")


@pytest.mark.parametrize("case", sorted(NEWER.glob("*.json")), ids=lambda path: path.stem)
@pytest.mark.usefixtures("without_fixes")
def test_what_newer_schedulers_answered(case):
    kind, version, seed = case.stem.split("-")
    documents = {"fit": cluster_for, "claims": claims_for}[kind](int(version[2:]), int(seed))
    refused, expected = json.loads(case.read_text()).values()
    found = fits([each for place, each in enumerate(documents) if place not in refused])
    assert {pod: found[pod] for pod in expected} == expected
