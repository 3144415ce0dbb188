"""Networks and constraints on a real API server, with only the chart's rights."""

from tests.support.control_plane import path_of
from tests.support.installed import annotated, wait_for_reason
from tests.support.manifests import manifest
from tests.support.objects import custom_kind, pod
from tests.support.processes import wait_for
from tests.support.scheduler import nodes_of_pods, wait_for_condition, wait_until_bound
from tests.support.topologies import (
    GPU,
    HOST,
    KAI_VERSION,
    RACK,
    VOLCANO_VERSION,
    compute_domain,
    hyper_nodes,
    job_spec,
    nvlink,
    racks,
    topology,
)

DRA, HERE = "resource.k8s.io/v1", {"namespace": "default"}


def gpu_pod(name, **fields):
    return pod(name, resources={GPU: "1"}, **fields)


def test_a_pod_group_waits_for_its_hyper_nodes_and_then_takes_one(cluster, berth):
    api, nodes, volcano = cluster.api, racks(b1r1=1, b1r2=2), "scheduling.volcano.sh/v1beta1"
    api.create_all([*nodes, custom_kind(*volcano.split("/"), "PodGroup")])
    spec = {"minMember": 2, "networkTopology": {"highestTierName": "rack"}}
    api.create(manifest(volcano, "PodGroup", "g", HERE, spec=spec))
    named = {"scheduling.k8s.io/group-name": "g"}
    pods = api.create_all(annotated(gpu_pod(f"p{n}"), named) for n in range(2))
    scheduler = berth.start()
    wait_for_condition(cluster, pods[0], 'a HyperNode of the tier "rack", which does not exist')
    api.create(custom_kind(*VOLCANO_VERSION.split("/"), "HyperNode", "Cluster"))
    api.create_all(hyper_nodes(nodes))
    assert sorted(wait_until_bound(cluster, 2).values()) == ["b1-r2-0", "b1-r2-1"]
    assert not scheduler.logged("forbidden")


def test_a_jobs_annotations_hold_for_its_pods_and_a_bad_topology_is_logged(cluster, berth):
    api = cluster.api
    api.create_all(racks(b1r1=1, b2r1=2))
    api.create(custom_kind(*KAI_VERSION.split("/"), "Topology", "Cluster"))
    api.create_all(
        [topology(version=KAI_VERSION), topology(HOST, RACK, version=KAI_VERSION, name="x")]
    )
    asked = {"kai.scheduler/topology": "default", "kai.scheduler/topology-required-placement": RACK}
    spec = job_spec(3, restartPolicy="Never") | {"managedBy": "example.com/nobody"}
    job = api.create(manifest("batch/v1", "Job", "t", HERE | {"annotations": asked}, spec=spec))
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "t", "controller": True}
    pods = [gpu_pod(f"t-{n}") for n in range(3)]
    for each in pods:
        each["metadata"]["ownerReferences"] = [owner | {"uid": job["metadata"]["uid"]}]
    api.create_all(pods[:2])
    scheduler = berth.start()
    assert sorted(wait_until_bound(cluster, 2).values()) == ["b2-r1-0", "b2-r1-1"]
    wait_for_condition(cluster, api.create(pods[2]), "in its gang's rack")
    assert scheduler.logged("can only be the last level")


def test_a_compute_domain_holds_its_pods_in_one_clique_until_it_is_deleted(cluster, berth):
    api, domain = cluster.api, compute_domain("channel")
    api.create_all(nvlink(a=1, b=1))
    api.create(custom_kind(*domain["apiVersion"].split("/"), "ComputeDomain"))
    domain["metadata"] |= HERE
    api.create(domain)
    wanted = {"deviceClassName": "compute-domain-default-channel.nvidia.com"}
    spec = {"devices": {"requests": [{"name": "channel", "exactly": wanted}]}}
    for name in ("p0", "p1"):  # As Kubernetes' claim controller does.
        claims = [{"name": "imex", "resourceClaimTemplateName": "channel"}]
        stored = api.create(gpu_pod(name, resourceClaims=claims))
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "controller": True}
        owners = {"ownerReferences": [owner | {"uid": stored["metadata"]["uid"]}]}
        api.create(manifest(DRA, "ResourceClaim", name, HERE | owners, spec=spec))
        made = {"resourceClaimStatuses": [{"name": "imex", "resourceClaimName": name}]}
        api.patch(f"{path_of(stored)}/status", {"status": made})
    berth.start()
    wait_for_reason(cluster, stored, "Unschedulable")
    wait_for("the first", lambda: nodes_of_pods(cluster)["p0"])
    wait_for_condition(cluster, stored, "in its gang's clique")
    api.delete(path_of(domain))
    assert sorted(wait_until_bound(cluster, 2).values()) == ["a-0", "b-0"]
