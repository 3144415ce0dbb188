"""Extended resources that a DeviceClass serves."""

import itertools
import json
from pathlib import Path
from random import Random

import pytest
from msgspec.structs import astuple

import berth
from berth.engine.messages import ObjectGone
from berth.model.devices import DeviceClass
from tests.support import claims as c
from tests.support import shares
from tests.support.claims import EXTENDED as GPU
from tests.support.claims import asking, extended_holder
from tests.support.manifests import container, manifest, sidecar

IMPLICIT = "deviceclass.resource.kubernetes.io/gpu"
DEVICES = "gpu.deviceclass.resource.k8s.io/devices"
CLASS = c.device_class(extendedResourceName=GPU)
GROUP = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}


def sliced(count, name="n1", **allocatable):
    return [c.machine(name, **allocatable), c.resource_slice(c.gpus(count), name)]


def plugin(count, name="plugin"):
    return c.machine(name, **{GPU: str(count)})


def gang(size):
    return manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": size})


def queue_with(most):
    leaf = {"name": "default", "resources": {"max": most}}
    root = {"name": "root", "submitacl": "*", "queues": [leaf]}
    file = {"partitions": [{"name": "default", "queues": [root]}]}
    return manifest("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": json.dumps(file)})


def outcome(*objects, **options):
    """By pod: its node, and how many devices it gets from slices."""
    pods = berth.plan(*objects, **options).pods
    return {pod.name: pod.node and (pod.node, len(pod.devices)) for pod in pods}


def test_a_class_serves_a_plain_request_from_slices():
    plan = berth.plan(Path(__file__).parents[1] / "cases/extended-resource-by-dra.json")
    assert [pod.state for pod in plan.pods] == ["placed", "placed", "waiting"]
    [reason] = plan.pods[2].reasons
    assert (reason.code, reason.message[:18]) == ("OutOfDevices", "for nvidia.com/gpu")
    assert ("nvidia.com/gpu", 2, 0, 2, 0) in map(astuple, plan.capacity)
    assert all(each.requests == {"nvidia.com/gpu": 1, "pods": 1} for each in plan.workloads)


def test_every_class_has_an_implicit_name_and_claims_compete_for_the_same_devices():
    pods = asking("a", resource=IMPLICIT), c.claimant("b", "x"), asking("c", resource=IMPLICIT)
    found = outcome(sliced(2), c.device_class(), c.claim("x"), *pods)
    assert found == {"a": ("n1", 1), "b": ("n1", 1), "c": None}


@pytest.mark.parametrize(("listed", "first"), [("1", ("n1", 0)), ("0", None)])
def test_a_node_that_lists_the_resource_serves_it_only_by_its_plugin(listed, first):
    found = outcome(sliced(4, **{GPU: listed}), CLASS, asking("a"), asking("b"))
    assert found == {"a": first, "b": None}


def test_one_resource_may_come_from_a_plugin_and_another_from_slices():
    pod = asking("p", containers=[container(limits={GPU: 2, IMPLICIT: 1})])
    assert outcome(sliced(1, **{GPU: "2"}), sliced(2, "n2"), CLASS, pod) == {"p": ("n1", 1)}


def test_whole_cards_come_from_hami_on_one_node_and_from_slices_on_another():
    served = c.device_class(extendedResourceName=shares.GPU)
    pods = [asking(name, resource=shares.GPU) for name in "abc"]
    share = shares.share_pod("share", shares.gpu(1000))
    found = outcome(shares.card_node("hami", shares.card("x")), sliced(1), served, *pods, share)
    assert sorted(filter(None, found.values())) == [("hami", 1), ("n1", 1)]


def test_init_containers_and_sidecars_get_devices_of_their_own():
    first = [container("init", limits={GPU: 2}), sidecar("side", limits={GPU: 1})]
    pod = asking("p", initContainers=first)
    assert outcome(sliced(3), CLASS, pod) == {"p": None}
    assert outcome(sliced(4), CLASS, pod) == {"p": ("n1", 4)}
    assert outcome(plugin(2), CLASS, pod) == {"p": ("plugin", 0)}


@pytest.mark.parametrize(("day", "winner"), [("01", "a"), ("02", "b")])
def test_the_newest_class_of_a_name_serves_it_and_of_equals_the_first(day, winner):
    classes = [c.device_class(name, name, extendedResourceName=GPU) for name in "ab"]
    for each, made in zip(classes, ("01", day), strict=True):
        each["metadata"]["creationTimestamp"] = f"2026-01-{made}T00:00:00Z"
    slices = [c.resource_slice(c.gpus(1), driver=name) for name in "ab"]
    [pod] = berth.plan(c.machine(), *classes, *slices, asking("p")).pods
    assert pod.devices[0]["driver"] == winner


def test_more_than_a_claim_can_hold_needs_a_plugin():
    [pod] = berth.plan(sliced(40), CLASS, asking("p", 33)).pods
    assert (pod.state, pod.reasons[0].code) == ("waiting", "ClaimTooLarge")
    assert outcome(sliced(40), plugin(33), CLASS, asking("p", 33)) == {"p": ("plugin", 0)}


def test_a_pod_wakes_when_a_class_comes_and_loses_its_place_when_that_goes():
    bench = c.ClaimBench(*sliced(1))
    assert bench.given(asking("p")) == {}
    assert bench.given(CLASS) == {"p": ["gpu-0"]}
    assert bench.engine.state.still_fits(bench.engine.cache.assignments["p"])
    bench.send(ObjectGone(DeviceClass, "gpu"))
    assert not bench.engine.state.still_fits(bench.engine.cache.assignments["p"])


def test_a_dumped_holder_is_counted_once_and_can_be_a_victim():
    dump = sliced(2), CLASS, *extended_holder("old", "gpu-0")
    plan = berth.plan(*dump, asking("a"), asking("b"))
    assert [pod.state for pod in plan.pods] == ["placed", "waiting"]
    assert (GPU, 2, 1, 2, 0) in map(astuple, plan.capacity)
    [pod] = berth.plan(*dump, asking("urgent", 2, priority=5)).pods
    assert (pod.state, pod.evicts) == ("placed", ("default/old",))


def test_a_claim_can_evict_such_a_holder():
    urgent = c.claim("x"), c.claimant("urgent", "x", priority=5)
    [pod] = berth.plan(sliced(1), CLASS, *extended_holder("old", "gpu-0"), *urgent).pods
    assert pod.evicts == ("default/old",)


def test_a_claim_that_a_scheduler_left_with_a_waiting_pod_is_used():
    _, claim = extended_holder("p", "gpu-1")
    [pod] = berth.plan(sliced(2), plugin(8, "a"), CLASS, claim, asking("p")).pods
    assert (pod.node, [each["device"] for each in pod.devices]) == ("n1", ["gpu-1"])


@pytest.mark.parametrize("most", [{GPU: 2}, {DEVICES: 2}, {GPU: 2, DEVICES: 2}])
def test_each_limit_of_a_queue_counts_a_device_once(most):
    dump = sliced(4), CLASS, queue_with(most), *extended_holder("old", "gpu-0")
    plan = berth.plan(*dump, asking("a"), asking("b"))
    assert [pod.state for pod in plan.pods] == ["placed", "waiting"]
    assert plan.pods[1].reasons[0].code == "QueueQuotaExceeded"


def test_a_queue_that_is_out_of_a_classes_devices_may_still_use_a_plugin():
    found = outcome(sliced(4, "a"), plugin(1), CLASS, queue_with({DEVICES: 0}), asking("p"))
    assert found == {"p": ("plugin", 0)}


@pytest.mark.parametrize(("other", "gets"), [(sliced(1, "n2"), ("n2", 1)), (plugin(1), None)])
def test_a_drained_holder_moves_to_either_kind_of_node(other, gets):
    found = outcome(sliced(1), other, CLASS, *extended_holder("old", "gpu-0"), drain="n1")
    assert found == {"old": gets or ("plugin", 0)}


def test_headroom_and_added_nodes_count_both_kinds():
    plan = berth.plan(
        sliced(2), plugin(3), CLASS, asking("p"), headroom=True, add_nodes=1, like="n1"
    )
    assert plan.workloads[0].headroom.copies == 6


@pytest.mark.parametrize("seed", range(60))
def test_a_gang_is_placed_with_victims_just_when_brute_force_finds_a_way(seed):
    chance = Random(seed)
    objects, room, free = [CLASS], [], []
    for number in range(3):
        name, size = f"n{number}", chance.randint(1, 4)
        is_plugin = chance.random() < 0.5
        objects += [plugin(size, name)] if is_plugin else sliced(size, name)
        ranks = [chance.choice([0, 0, 9]) for _ in range(chance.randint(0, size))]
        for at, priority in enumerate(ranks):
            fields = {"name": f"{name}-{at}", "priority": priority}
            if is_plugin:
                objects.append(asking(nodeName=name, **fields))
            else:
                objects += extended_holder(device=f"gpu-{at}", node=name, **fields)
        room.append(size - ranks.count(9))
        free.append(size - len(ranks))
    sizes = [chance.randint(1, 3) for _ in range(chance.randint(1, 3))]
    members = [asking(f"p{n}", size, GROUP, priority=5) for n, size in enumerate(sizes)]
    victims = []
    for layout in itertools.product(range(3), repeat=len(sizes)):
        taken = [sum(n for n, at in zip(sizes, layout, strict=True) if at == it) for it in range(3)]
        if all(each <= most for each, most in zip(taken, room, strict=True)):
            victims.append(sum(max(n - idle, 0) for n, idle in zip(taken, free, strict=True)))
    pods = berth.plan(*objects, gang(len(sizes)), *members).pods
    assert {pod.state for pod in pods} == {"placed" if victims else "waiting"}
    assert sum(len(pod.evicts) for pod in pods) == min(victims, default=0)


def test_a_task_group_keeps_devices_for_its_absent_members():
    groups = [{"name": "w", "minMember": 3, "minResource": {GPU: 1}}]
    marks = {"task-groups": json.dumps(groups), "task-group-name": "w"}
    annotations = {f"yunikorn.apache.org/{key}": value for key, value in marks.items()}
    metadata = {"labels": {"applicationId": "app"}, "annotations": annotations}
    members = [asking(f"w{n}", 1, metadata) for n in range(3)]
    bench = c.ClaimBench(*sliced(2), plugin(1), CLASS)
    assert list(bench.given(members[0], asking("other"))) == ["w0"]
    assert list(bench.given(*members[1:])) == ["w1", "w2"]


def test_a_start_is_estimated_and_kept_on_a_node_with_slices():
    holder, claim = extended_holder("old", "gpu-0", activeDeadlineSeconds=3600)
    holder["status"]["startTime"] = "2026-01-01T00:00:00Z"
    dump = sliced(2), plugin(1), CLASS, holder, claim
    large, small, late = berth.plan(*dump, asking("a", 2), asking("b"), asking("c")).pods
    assert large.start is not None
    assert (small.node, late.state) == ("plugin", "waiting")
