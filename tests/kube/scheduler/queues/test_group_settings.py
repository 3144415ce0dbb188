"""What a PodGroup or a Job says of its pods counts live as in a plan."""

from tests.support.control_plane import path_of
from tests.support.installed import annotated, terminating, wait_for_bound, wait_for_reason
from tests.support.manifests import template, workload
from tests.support.objects import custom_kind, node, pod, priority_class
from tests.support.processes import wait_for

VOLCANO = "scheduling.volcano.sh/v1beta1"
HERE = {"namespace": "default"}


def test_a_group_is_evicted_only_once_its_priority_is_lower(cluster, berth):
    api = cluster.api
    api.create(custom_kind(*VOLCANO.split("/"), "PodGroup"))
    group = workload(VOLCANO, "PodGroup", "g", HERE, minMember=1, priorityClassName="high")
    member = pod("member", cpu="1", nodeName="n1")
    annotated(member, {"scheduling.k8s.io/group-name": "g"})
    api.create_all([priority_class("high", 1000), priority_class("low", 10), node("n1", cpu="1")])
    for each in (group, member, new := pod("new", cpu="1", priorityClassName="low")):
        api.create(each)
    berth.start()
    wait_for_reason(cluster, new, "Unschedulable")
    assert not terminating(cluster)

    api.create(priority_class("lowest", 1))
    api.patch(path_of(group), {"spec": {"priorityClassName": "lowest"}})
    wait_for("the eviction", lambda: terminating(cluster))
    api.delete(path_of(member))
    wait_for_bound(cluster, "new")


def test_a_pod_waits_while_its_job_names_a_node_pool_that_is_not_modelled(cluster, berth):
    api, key = cluster.api, "kai.scheduler/node-pool"
    marks = HERE | {"annotations": {key: "a"}}
    job = workload("batch/v1", "Job", "j", marks, template=template(restartPolicy="Never"))
    uid = api.create(job)["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": uid, "controller": True}
    member = pod("member")
    member["metadata"]["ownerReferences"] = [owner]
    api.create_all([node("n1"), member])
    berth.start()
    wait_for_reason(cluster, member, "NotModelled")

    api.patch(path_of(job), {"metadata": {"annotations": {key: None}}})
    wait_for_bound(cluster, "member")
