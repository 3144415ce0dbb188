"""KAI's fractions of a GPU, from their manifests to a plan."""

import itertools
import random
from collections import Counter

import pytest

import berth
from berth.offline.scenario import read_scenario
from tests.support.manifests import bare_pod, container, dumped, manifest, workload

GPU, GROUP = "nvidia.com/gpu", "runai-gpu-group"
DEVICES = "gpu-fraction-num-devices"


def node(name="n", gpus=1, memory=16384, pods=110, labels=None):
    labels = {**({"nvidia.com/gpu.memory": str(memory)} if memory else {}), **(labels or {})}
    offered = {"cpu": 64, "pods": pods, GPU: gpus}
    return manifest("v1", "Node", name, {"labels": labels}, status={"allocatable": offered})


def pod(name, asks, *groups, on=None, labels=None, namespace="default", **spec):
    """It `asks` for whole cards, a portion, or by its annotations."""
    whole = {GPU: asks} if isinstance(asks, int) else {}
    marks = {} if whole else asks if isinstance(asks, dict) else {"gpu-fraction": str(asks)}
    held = {GROUP + f"/{each}" * (len(groups) > 1): each for each in groups}
    metadata = {"namespace": namespace, "annotations": marks, "labels": held | (labels or {})}
    spec = {"schedulerName": "kai-scheduler", "priority": 0, "nodeName": on, **spec}
    containers = [container(requests=whole, limits=whole)]
    return dumped(bare_pod(name, metadata, containers=containers, **spec))


def reservation(group):
    home = "kai-resource-reservation"
    return pod(f"r-{group}", 1, group, on="n", namespace=home, schedulerName="default-scheduler")


def planned(*objects):
    return {each.name: each for each in berth.plan(*objects).pods}


def placed(*objects):
    return [name for name, each in planned(*objects).items() if each.state == "placed"]


def why(*objects):
    [reason] = berth.plan(*objects).pods[-1].reasons
    return reason.code, reason.message


def test_fractions_share_a_card_which_no_whole_pod_gets():
    plan = planned(node(gpus=2), pod("a", 0.5), pod("b", 0.5), pod("c", 1), pod("d", 1))
    assert [each.state for each in plan.values()] == ["placed"] * 3 + ["waiting"]
    assert len(plan["a"].gpu_groups) == 1
    assert plan["a"].gpu_groups == plan["b"].gpu_groups


def test_it_joins_the_fullest_group_with_room_even_beside_an_empty_node():
    running = [pod(name, part, name, on="n") for name, part in (("x", 0.2), ("y", 0.6), ("z", 0.8))]
    objects = node("empty", 8), node(gpus=4), running, pod("a", 0.3)
    assert planned(*objects)["a"].gpu_groups == ("y",)
    joins, opens = berth.explain(*objects).pods[0].notes
    assert joins.message.endswith("the fullest is y on n")
    assert (opens.code, opens.nodes) == ("OpensGpuGroup", 1)


def test_several_devices_are_different_cards():
    running = pod("x", {"gpu-fraction": "0.5", DEVICES: "2"}, "g", "h", on="n")
    wanted = pod("a", {"gpu-fraction": "0.25", DEVICES: "3"})
    assert {"g", "h"} < set(planned(node(gpus=3), running, wanted)["a"].gpu_groups)
    assert why(node(gpus=3), running, pod("w", 1, on="n"), wanted) == (
        "GpuGroupsFull",
        "needs 0.25 of each of 3 GPUs, and has that on 2",
    )


@pytest.mark.parametrize(
    ("cards", "mebibytes", "code", "message"),
    [
        (node(), 16301, "CardTooSmall", "has cards of less than 16,301 MiB"),
        (node(memory=2**34), 16301, "CardTooSmall", "has cards of less than 16,301 MiB"),
        (node(memory=None), 50, "GpuMemoryUnknown", "has no label nvidia.com/gpu.memory"),
        (node(gpus=0), 50, "OutOfnvidia.com/gpu", "has no GPU"),
    ],
)
def test_memory_goes_by_the_nodes_label(cards, mebibytes, code, message):
    assert why(cards, pod("a", {"gpu-memory": str(mebibytes)})) == (code, message)


def test_memory_and_portions_add_up():
    running = node(), pod("x", 0.5, "g", on="n")
    assert placed(running, pod("a", {"gpu-memory": "8150"})) == ["a"]
    assert why(running, pod("a", {"gpu-memory": "8151"})) == (
        "GpuGroupsFull",
        "needs 8,151 MiB of a GPU, and at most 8,150 MiB of one is free",
    )


def test_a_mig_node_is_not_shared():
    labels = {"node-role.kubernetes.io/mig-enabled": "true", "nvidia.com/mig.strategy": "single"}
    assert why(node(labels=labels), pod("a", 0.5))[0] == "ModeNotFit"


def test_a_new_group_needs_a_pod_slot_for_its_reservation():
    assert why(node(pods=1), pod("a", 0.5))[0] == "OutOfpods"
    assert placed(node(pods=3), reservation("g"), pod("x", 0.5, "g", on="n"), pod("a", 0.5))


@pytest.mark.parametrize(
    ("marks", "named"),
    [
        *(({"gpu-fraction": it}, "gpu-fraction") for it in ("1", "0", "-.5", "nan", "500m", "")),
        *(({"gpu-memory": it}, "gpu-memory") for it in ("0", "2Gi", "1.5", "9" * 5000)),
        ({"gpu-fraction": "0.5", DEVICES: "0"}, DEVICES),
        ({"gpu-fraction": "0.5", "gpu-memory": "1"}, "gpu-memory"),
        ({DEVICES: "2"}, DEVICES),
    ],
)
def test_what_kais_webhook_denies_is_refused(marks, named):
    code, message = why(node(), pod("a", marks))
    assert code == "InvalidGpuFraction"
    assert f'"{named}"' in message


def test_under_another_scheduler_it_is_undecided_but_a_running_one_holds_its_card():
    other = {"schedulerName": "berth"}
    plan = planned(node(), pod("x", 0.1, "g", on="n", **other), pod("a", 0.5, **other), pod("b", 1))
    assert [each.state for each in plan.values()] == ["undecided", "waiting"]


def test_a_running_fraction_without_a_group_has_a_card_of_its_own():
    assert placed(node(), pod("x", 0.1, on="n"), pod("a", 1)) == []


def test_a_reservation_pod_is_neither_counted_twice_nor_evicted():
    running = reservation("g"), pod("x", 0.3, "g", on="n"), pod("y", 0.3, "g", on="n")
    assert placed(node(gpus=2), running, pod("a", 1)) == ["a"]
    evicts = planned(node(), running, pod("a", 1, priority=9))["a"].evicts
    assert sorted(evicts) == ["default/x", "default/y"]


@pytest.mark.parametrize(
    ("asks", "fit"),
    [(0.25, 6), ({"gpu-memory": "4076"}, 5), ({"gpu-fraction": ".3", DEVICES: "2"}, 2)],
)
def test_a_queue_is_charged_that_part_of_a_gpu(asks, fit):
    free = {"quota": -1, "limit": -1}
    resources = {"gpu": {"quota": 1, "limit": 1.5}, "cpu": free, "memory": free}
    queue = workload("scheduling.run.ai/v2", "Queue", "q", resources=resources)
    pods = [pod(f"a{n}", asks, labels={"kai.scheduler/queue": "q"}) for n in range(8)]
    assert len(placed(node(gpus=8), queue, pods)) == fit
    assert why(node(gpus=8), queue, pods)[0] == "QueueQuotaExceeded"


def random_case(seed):
    """Cards as (node, name); running pods as (priority, tenths, cards); asks as (tenths, count)."""
    rng = random.Random(seed)
    cards = [(name, f"{name}{n}") for name in "mn" for n in range(rng.randint(1, 3))]
    running = {}
    for card in cards:
        parts = rng.choice([[], [10], [5], [3, 3], [7, 2], [4, 4, 2], [6], [2, 2, 2]])
        for part in parts:
            running[f"r{len(running)}"] = rng.choice([0, 0, 20]), part, card
    asks = [
        (rng.choice([2, 3, 4, 5, 6, 7, 10]), rng.choice([1, 1, 1, 2]))
        for _ in range(rng.choice([1, 1, 2, 3, 4]))
    ]
    return cards, running, asks


def fits(cards, used, asks):
    if not asks:
        return True
    (part, count), *rest = asks
    return any(
        fits(cards, used + Counter(dict.fromkeys(chosen, part)), rest)
        for chosen in itertools.combinations([it for it in cards if used[it] + part <= 10], count)
        if len({host for host, _ in chosen}) == 1
    )


def manifests(cards, running, asks, priority):
    def asking(part, count=1):
        return count if part == 10 else {"gpu-fraction": str(part / 10), DEVICES: str(count)}

    yield from (node(name, gpus, 1000) for name, gpus in Counter(it for it, _ in cards).items())
    for name, (rank, part, (host, group)) in running.items():
        yield pod(name, asking(part), *[group] * (part < 10), on=host, priority=rank)
    yield workload("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", minMember=len(asks))
    gang = {"scheduling.x-k8s.io/pod-group": "g"} if len(asks) > 1 else {}
    for number, ask in enumerate(asks):
        yield pod(f"a{number}", asking(*ask), labels=gang, priority=priority)


@pytest.mark.parametrize("priority", [0, 10])
@pytest.mark.usefixtures("without_fixes")
def test_against_brute_force(priority):
    for seed in range(80):
        cards, running, asks = random_case(seed)
        objects = list(manifests(cards, running, asks, priority))
        plan = planned(objects)
        gone = {name.partition("/")[2] for each in plan.values() for name in each.evicts}

        def has_place(least, cards=cards, running=running, asks=asks):
            used = Counter()
            for rank, part, card in running.values():
                used[card] += part * (rank >= least)
            return fits(cards, used, asks)

        states = {each.state for each in plan.values()}
        assert states == {"placed" if has_place(priority) else "waiting"}, seed
        assert not (gone and has_place(0)), seed
        used = Counter()
        for name in running.keys() - gone:
            used[running[name][2]] += running[name][1]
        for number, (part, count) in enumerate(asks if states == {"placed"} else ()):
            each = plan[f"a{number}"]
            groups = each.gpu_groups if part < 10 else [(number, n) for n in range(count)]
            assert len(set(groups)) == count, seed
            used.update({(each.node, group): part for group in groups})
        assert max(used.values(), default=0) <= 10, seed
        assert Counter(host for host, _ in used) <= Counter(host for host, _ in cards), seed
        read_scenario([objects], None).engine().check()
