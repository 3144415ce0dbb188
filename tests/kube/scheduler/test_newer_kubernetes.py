"""What a newer API server adds. `TEST_KUBERNETES` chooses one: see `tests/support/binaries.py`."""

import pytest

from tests.support import claims as c
from tests.support import storage as s
from tests.support.binaries import minor_version
from tests.support.control_plane import path_of
from tests.support.installed import Installation, bound, wait_for_bound, wait_for_reason
from tests.support.manifests import container, workload
from tests.support.objects import node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import wait_for_condition


def needs(*minors):
    reason = f"fetched peer: Kubernetes 1.{minors[0]}"
    return pytest.mark.skipif(minor_version() not in minors, reason=reason)


def test_a_pod_names_its_node_while_its_volume_is_made_where_the_server_forgets_it(cluster, start):
    claim = s.claim("a", of="fast")
    cluster.api.create_all([node("n1"), s.storage_class("fast", s.DRIVER), claim])
    cluster.api.create(waiter := s.user("p", "a"))
    Installation(cluster, start).start()
    wait_for_reason(cluster, waiter, "VolumeBinding")
    nominated = cluster.api.get(path_of(waiter))["status"].get("nominatedNodeName")
    assert nominated == ("n1" if minor_version() >= 35 else None)
    cluster.api.delete(path_of(node("n1")))
    wait_for_reason(cluster, waiter, "Unschedulable")
    assert "nominatedNodeName" not in cluster.api.get(path_of(waiter))["status"]


def test_the_servers_version_decides_whether_an_incomplete_pool_is_used(cluster, start):
    objects = c.machine(), c.device_class(), c.resource_slice(c.gpus(1), of=2), c.claim("c")
    *_, waiter = c.create(cluster, *objects, c.claimant("p", "c", schedulerName="berth"))
    Installation(cluster, start).start()
    if minor_version() >= 35:
        wait_for_condition(cluster, waiter, "not completely published")
        c.create(cluster, c.resource_slice([], name="rest", of=2))
    wait_for_bound(cluster, "p")


GANG = {"gang": {"minCount": 2}}
HOME = {"namespace": "default"}


@pytest.mark.parametrize(
    ("group", "reference"),
    [
        pytest.param(
            workload(
                "scheduling.k8s.io/v1alpha1",
                *("Workload", "w", HOME),
                podGroups=[{"name": "g", "policy": GANG}],
            ),
            {"workloadRef": {"name": "w", "podGroup": "g"}},
            marks=needs(35),
        ),
        pytest.param(
            workload("scheduling.k8s.io/v1beta1", "PodGroup", "g", HOME, schedulingPolicy=GANG),
            {"schedulingGroup": {"podGroupName": "g"}},
            marks=needs(37),
        ),
    ],
)
def test_kubernetes_own_gang_is_bound_whole(cluster, start, group, reference):
    members = [pod(name, cpu="8", **reference) for name in "ab"]
    cluster.api.create_all([node("n1"), group])
    cluster.api.create_all(members)
    scheduler = Installation(cluster, start).start()
    for each in members:
        wait_for_reason(cluster, each, "Unschedulable")
    assert not bound(cluster)
    cluster.api.create(node("n2"))
    wait_for_bound(cluster, "a", "b")
    assert not scheduler.logged('"warning"')


@needs(37)
def test_the_cpus_of_a_device_are_written_to_its_pod_and_held_across_a_restart(cluster, start):
    cost = {"cpu": {"mapping": {"deviceMultiplier": "3"}, "overhead": {"perContainer": "1"}}}
    devices = c.gpus(1, nodeAllocatableResources=cost)
    main = container(requests={"cpu": "1"})
    main["resources"]["claims"] = [{"name": "c"}]
    machine = c.machine(cpu="8")
    machine["status"]["declaredFeatures"] = ["DRANodeAllocatableResources"]
    objects = machine, c.device_class(), c.resource_slice(devices), c.claim("c")
    user = c.claimant("p", "c", containers=[main], schedulerName="berth")
    *_, user = c.create(cluster, *objects, user)
    berth = Installation(cluster, start)
    scheduler = berth.start()
    wait_for_bound(cluster, "p")
    assert cluster.api.get(path_of(user))["status"]["nodeAllocatableResourceClaimStatuses"] == [
        {
            "resourceClaimName": "c",
            "containers": ["main"],
            "mapping": [{"name": "cpu", "quantity": "3"}],
            "overhead": [{"name": "cpu", "perContainer": "1"}],
        }
    ]
    cluster.api.create(pod("fits", cpu="2"))
    wait_for_bound(cluster, "p", "fits")
    berth.crash(scheduler)
    berth.start()
    wait_for_reason(cluster, cluster.api.create(pod("too-large", cpu="2")), "Unschedulable")
    cluster.api.create(pod("last"))
    wait_for("the last CPU to be used", lambda: "last" in bound(cluster))
