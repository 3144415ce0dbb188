"""Claims together with the rest of a plan: workloads, queues, gangs, preemption and what-ifs."""

import json

import pytest
from msgspec.structs import astuple

import berth
from berth.fit.claims import solver
from tests.support import claims as c
from tests.support.hard_claims import one_pod, tight_packing
from tests.support.manifests import manifest, template, workload

QUOTA = "gpu.deviceclass.resource.k8s.io/devices"
GROUP = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}


def cluster(*gpus):
    nodes = [f"n{n}" for n in range(1, len(gpus) + 1)]
    slices = [c.resource_slice(c.gpus(n), node) for node, n in zip(nodes, gpus, strict=True)]
    return [*map(c.machine, nodes), *slices, c.device_class(), c.claim_template("t")]


def replicas(count):
    spec = template(resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}])
    return workload("apps/v1", "Deployment", replicas=count, template=spec)


def running(name, device, node="n1", **spec):
    """As a dump shows a pod whose claim was made from the template."""
    status = {"resourceClaimStatuses": [{"name": "t", "resourceClaimName": name}]}
    pod = c.claimant(name, templates=["t"], nodeName=node, status=status, **spec)
    return pod, c.held(name, device, node=node, pods=[name])


def queue_with(devices):
    leaf = {"name": "default", "resources": {"max": {QUOTA: devices}}}
    root = {"name": "root", "submitacl": "*", "queues": [leaf]}
    file = {"partitions": [{"name": "default", "queues": [root]}]}
    return manifest("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": json.dumps(file)})


def gang(size):
    return manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": size})


def states(*objects, **options):
    return [pod.state for pod in berth.plan(*objects, **options).pods]


def test_each_replica_gets_a_claim_of_its_own():
    pods = json.loads(berth.plan(cluster(1, 1), replicas(3)).to_json())["pods"]
    device = {"claim": "gpu", "request": "r", "driver": c.DRIVER, "device": "gpu-0"}
    expected = [[device | {"pool": "n1"}], [device | {"pool": "n2"}], []]
    assert [pod["devices"] for pod in pods] == expected


@pytest.mark.parametrize(
    ("options", "figures"),
    [({}, (6, 1, 3, 3)), ({"drain": "n1"}, (4, 1, 3, 1)), ({"drain": "n2"}, (2, 1, 2, 0))],
)
def test_the_table_of_resources_counts_the_devices_of_each_class_in_demand(options, figures):
    nics = c.resource_slice([c.device("nic")], name="nics", pool="nics", driver="nic.example.com")
    others = nics, c.device_class("nic", "nic.example.com")
    plan = berth.plan(cluster(2, 4), others, running("old", "gpu-0"), replicas(2), **options)
    [row] = [each for each in plan.capacity if "deviceclass" in each.resource]
    assert astuple(row) == (QUOTA, *figures)


def test_a_missing_template_leaves_the_pod_waiting():
    [pod] = berth.plan(c.machine(), replicas(1)).pods
    assert pod.reasons[0].message == 'no claim has been made from the template "t"'


def test_the_nearest_miss_names_who_holds_the_devices():
    [pod] = berth.explain(cluster(1), running("busy", "gpu-0"), replicas(1)).pods
    assert pod.nearest_miss.shortfalls[0].blockers == ("default/busy",)


def test_a_search_that_runs_out_is_undecided_and_evicts_nobody(monkeypatch):
    monkeypatch.setattr(solver, "SECONDS_PER_EFFORT", 0.0)
    objects = one_pod(*tight_packing(), priority=5)
    [pod] = berth.plan(objects, c.claimant("low", nodeName="n1")).pods
    assert (pod.state, pod.evicts, pod.reasons[0].code) == ("undecided", (), "Undecided")


def test_devices_count_toward_a_queues_quota():
    plan = berth.plan(cluster(8), queue_with(3), running("old", "gpu-0"), replicas(3))
    assert [pod.state for pod in plan.pods] == ["placed", "placed", "waiting"]
    assert "needs 1 gpu device" in plan.pods[2].reasons[0].message
    assert plan.queues[-1].used[QUOTA] == 3


def test_a_shared_claim_counts_once():
    pods = [c.claimant(name, "shared") for name in "abc"]
    assert states(cluster(2), queue_with(1), c.claim("shared"), pods) == ["placed"] * 3


@pytest.mark.parametrize(("size", "state"), [(3, "placed"), (4, "waiting")])
def test_a_gang_gets_devices_for_all_or_none(size, state):
    members = [c.claimant(f"m{n}", templates=["t"], metadata=GROUP) for n in range(size)]
    assert states(cluster(2, 1), gang(size), members) == [state] * size


def test_a_gang_that_shares_a_claim_stays_within_its_reach():
    members = [c.claimant(f"m{n}", "shared", metadata=GROUP) for n in range(3)]
    pods = berth.plan(cluster(1, 1), gang(3), c.claim("shared"), members).pods
    assert [pod.node for pod in pods] == ["n1"] * 3


@pytest.mark.parametrize(("quota", "placed"), [(2, 3), (1, 0)])
def test_a_claim_that_a_gang_shares_counts_once(quota, placed):
    members = [c.claimant(f"m{n}", "shared", metadata=GROUP) for n in range(3)]
    shared = c.claim("shared", c.request("r", 2))
    assert states(cluster(8), queue_with(quota), gang(3), shared, members).count("placed") == placed


@pytest.mark.parametrize("policy", ["frugal", "spread", "pack"])
class TestAGangThatFitsOnlyOneWay:
    def nodes(self, policy, *objects, claims, **spec):
        members = [c.claimant(f"m{n}", x, metadata=GROUP, **spec) for n, x in enumerate(claims)]
        return [pod.node for pod in berth.plan(*objects, gang(2), members, policy=policy).pods]

    def test_leaves_the_large_node_to_the_large_claim(self, policy):
        claims = c.claim("a", c.request("r", 2)), c.claim("b", c.request("r", 4))
        assert self.nodes(policy, cluster(4, 2), claims, claims="ab") == ["n2", "n1"]

    def test_leaves_the_rare_device_to_the_member_that_needs_it(self, policy):
        devices = c.resource_slice([c.device(f"gpu-{n}", {"rare": n == 0}) for n in range(2)])
        claims = c.claim("a"), c.claim("b", c.request("r", 1, c.attribute("rare")))
        objects = c.machine(), c.device_class(), devices, claims
        assert self.nodes(policy, *objects, claims="ab") == ["n1", "n1"]

    def test_allocates_a_shared_claim_where_all_members_fit(self, policy):
        nodes = [c.machine(f"n{n}", cpu=cpu) for n, cpu in enumerate("1121")]
        slices = [c.resource_slice(c.gpus(1), f"n{n}") for n in range(4)]
        containers = [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]
        objects = nodes, slices, c.device_class(), c.claim("a")
        assert self.nodes(policy, *objects, claims="aa", containers=containers) == ["n2", "n2"]


def test_preemption_evicts_the_holder_of_the_device_and_no_bystander():
    others = [*running("holder", "gpu-0"), c.claimant("bystander", nodeName="n1", priority=-1)]
    [pod] = berth.plan(cluster(1), others, c.claimant("p", templates=["t"], priority=5)).pods
    assert (pod.state, pod.evicts) == ("placed", ("default/holder",))


@pytest.mark.parametrize(("priority", "evicts"), [(0, 2), (9, 0)])
def test_a_shared_claim_is_freed_only_if_all_its_pods_can_go(priority, evicts):
    users = [
        c.claimant("a", "shared", nodeName="n1"),
        c.claimant("b", "shared", nodeName="n1", priority=priority),
        c.held("shared", "gpu-0", pods="ab"),
    ]
    [pod] = berth.plan(cluster(1), users, c.claimant("p", templates=["t"], priority=5)).pods
    assert (pod.state == "placed", len(pod.evicts)) == (bool(evicts), evicts)


def test_a_gang_preempts_for_devices():
    low = [*running("a", "gpu-0"), *running("b", "gpu-0", "n2")]
    members = [c.claimant(n, templates=["t"], metadata=GROUP, priority=5) for n in "xy"]
    assert states(cluster(1, 1), low, gang(2), members) == ["placed"] * 2


def test_an_added_node_has_the_devices_of_its_model_all_free():
    plan = berth.plan(cluster(1), running("old", "gpu-0"), replicas(3), add_nodes=2, like="n1")
    assert [[d["pool"] for d in pod.devices] for pod in plan.pods] == [
        ["n1-new-1"],
        ["n1-new-2"],
        [],
    ]


def test_a_drained_pod_gets_new_devices():
    [pod] = berth.plan(cluster(1, 1), running("old", "gpu-0"), drain="n1").pods
    assert (pod.node, pod.devices[0]["pool"]) == ("n2", "n2")


@pytest.mark.parametrize("present", [[replicas(1)], running("old", "gpu-0")])
def test_headroom_counts_free_devices(present):
    [planned] = berth.plan(cluster(4, 2), present, headroom=True).workloads
    assert planned.headroom.copies == 5


def test_first_available_falls_back_to_a_choice_that_the_queue_can_afford():
    options = {"four": c.option(4), "two": c.option(2), "one": c.option()}
    claims = [c.claim(name, c.first_available("r", **options)) for name in "abc"]
    pods = [c.claimant(name, name) for name in "abc"]
    planned = berth.plan(cluster(8), queue_with(3), *claims, *pods).pods
    assert [len(pod.devices) for pod in planned] == [2, 1, 0]
    assert planned[2].reasons[0].code == "QueueQuotaExceeded"
