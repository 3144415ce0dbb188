"""Disks that are written in a pod: who may share a node, and what counts toward its limit."""

from itertools import product

import berth
from tests.support.manifests import template, workload
from tests.support.objects import node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import condition_of

ISCSI = {"targetPortal": "10.0.0.1:3260", "lun": 0}
SOURCES = {
    "gcePersistentDisk": ({"pdName": "a"}, {"pdName": "b"}),
    "awsElasticBlockStore": ({"volumeID": "vol-a"}, {"volumeID": "vol-b"}),
    "cinder": ({"volumeID": "a"},),
    "iscsi": (
        {"iqn": "iqn.2001-04.com.example:a", **ISCSI},
        {"iqn": "iqn.2001-04.com.example:b", **ISCSI},
    ),
    "rbd": (
        {"monitors": ["m1", "m2"], "image": "a"},
        {"monitors": ["m2", "m3"], "image": "a", "pool": "rbd"},
        {"monitors": ["m3"], "image": "a"},
        {"monitors": ["m1"], "image": "a", "pool": "other"},
    ),
}


def mounting(kind, source, read_only=False):
    return [{"name": "data", kind: source | {"readOnly": read_only}}]


def test_pairs_share_a_node_as_under_kube_scheduler(cluster):
    objects, names = [], []
    for kind, sources in SOURCES.items():
        for other, reads, other_reads in product(sources, (False, True), (False, True)):
            names.append(name := f"n{len(names)}")
            here = {
                "nodeSelector": {"kubernetes.io/hostname": name},
                "schedulerName": "default-scheduler",
            }
            objects += [
                node(name),
                pod(f"on-{name}", nodeName=name, volumes=mounting(kind, sources[0], reads)),
                pod(name, volumes=mounting(kind, other, other_reads), **here),
            ]
    cluster.api.create_all(objects)

    def verdicts():
        pods = [it for it in cluster.api.items("/api/v1/pods") if it["metadata"]["name"] in names]
        return all(map(condition_of, pods)) and {
            it["metadata"]["name"]: it["spec"].get("nodeName") for it in pods
        }

    with cluster.component("kube-scheduler"):
        theirs = wait_for("kube-scheduler's verdicts", verdicts)
    plan = berth.plan(objects)
    assert {each.name: each.node for each in plan.pods} == theirs
    assert sum("DiskConflict" in {it.code for it in each.reasons} for each in plan.pods) == 16


def disk(name, read_only=False):
    return mounting("gcePersistentDisk", {"pdName": name}, read_only)


def test_the_one_in_the_way_is_the_victim():
    running = [pod(name, nodeName="n", volumes=disk(name, True)) for name in "abc"]
    [placed] = berth.plan(node("n"), running, pod("new", priority=1, volumes=disk("b"))).pods
    assert placed.evicts == ("default/b",)


def test_a_gang_of_writers_needs_a_node_each_and_readers_do_not():
    def nodes(count, read_only):
        marks = {"annotations": {"scheduling.volcano.sh/group-min-member": str(count)}}
        spec = {"parallelism": count, "template": template(volumes=disk("a", read_only))}
        plan = berth.plan(
            node("n1"), node("n2"), workload("batch/v1", "Job", metadata=marks, **spec)
        )
        return sorted(each.node or "" for each in plan.pods)

    assert nodes(2, False) == ["n1", "n2"]
    assert nodes(3, False) == [""] * 3
    assert all(nodes(5, True))


def test_they_count_toward_their_drivers_limit():
    driver = {"name": "pd.csi.storage.gke.io", "nodeID": "n", "allocatable": {"count": 1}}
    cluster = node("n"), workload("storage.k8s.io/v1", "CSINode", "n", drivers=[driver])
    running = pod("old", nodeName="n", volumes=disk("a", True))
    plan = berth.plan(
        cluster, running, pod("same", volumes=disk("a", True)), pod("other", volumes=disk("b"))
    )
    assert [[it.code for it in each.reasons] for each in plan.pods] == [[], ["VolumeLimit"]]
    [urgent] = berth.plan(cluster, running, pod("other", priority=1, volumes=disk("b"))).pods
    assert urgent.evicts == ("default/old",)
