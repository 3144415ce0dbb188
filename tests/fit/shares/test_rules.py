"""Which cards a pod may have, and which it gets."""

import json

import pytest

from tests.support import objects
from tests.support.shares import (
    GPU,
    MLU,
    NPU,
    RECORD,
    ShareBench,
    card,
    card_node,
    gpu,
    mig_card,
    mlu,
    npu,
    running,
    share_pod,
)

POLICY = "hami.io/gpu-scheduler-policy"
SOFT = {"huawei.com/vnpu-mode": "hami-core"}


@pytest.mark.parametrize(
    ("limits", "allocations"),
    [
        (gpu(3000, 30), [("a", 3000, 30)]),
        (gpu(3000), [("a", 3000, 0)]),
        (gpu(), [("a", 16001, 100)]),
        (gpu(cores=20), [("a", 16001, 20)]),
        (gpu(0), [("a", 16001, 0)]),
        (gpu(percent=50), [("a", 8000, 0)]),
        (gpu(percent=100), [("a", 16001, 100)]),
        (gpu(percent=0), [("a", 16001, 0)]),
        (gpu(1000, percent=50), [("a", 1000, 0)]),
        (gpu(1000, 250), [("a", 1000, 100)]),
        (gpu("2k", count=None), [("a", 2000, 0)]),
        (gpu(1000, count=2), [("a", 1000, 0), ("b", 1000, 0)]),
    ],
)
def test_amounts(limits, allocations):
    node = card_node("n1", card("a", 16001), card("b", 16001))
    assert ShareBench(node, share_pod("p", limits)).allocations("p") == allocations


@pytest.mark.parametrize(
    ("fields", "held", "limits", "annotations", "code"),
    [
        ({}, (6000, 0), gpu(10000), {}, None),
        ({}, (6000, 0), gpu(10001), {}, "CardInsufficientMemory"),
        ({}, None, gpu(16001), {}, "CardTooSmall"),
        ({}, None, gpu(1, count=2), {}, "NodeInsufficientDevice"),
        ({}, (1, 70), gpu(1, 30), {}, None),
        ({}, (1, 70), gpu(1, 31), {}, "CardInsufficientCore"),
        ({}, (1, 100), gpu(1), {}, "CardInsufficientCore"),
        ({}, (1, 0), gpu(1, 100), {}, "ExclusiveDeviceAllocateConflict"),
        ({"devcore": 200}, (1, 0), gpu(1, 100), {}, None),
        ({}, (1, 0), gpu(1), {POLICY: "binpack, mutex"}, "ExclusiveDeviceAllocateConflict"),
        ({"count": 1}, (1, 0), gpu(1), {}, "CardTimeSlicingExhausted"),
        ({"health": False}, None, gpu(1), {}, "CardNotHealth"),
        ({"id": "held back"}, None, gpu(1), {}, "CardCordoned"),
        ({}, None, gpu(1), {"nvidia.com/use-gputype": "A100, t4"}, None),
        ({}, None, gpu(1), {"nvidia.com/use-gputype": " "}, None),
        ({}, None, gpu(), {"nvidia.com/use-gputype": "A100"}, "CardTypeMismatch"),
        ({}, None, gpu(1), {"nvidia.com/nouse-gputype": "t4"}, "CardTypeMismatch"),
        ({}, None, gpu(1), {"nvidia.com/use-gpuuuid": "b, a"}, None),
        ({}, None, gpu(1), {"nvidia.com/use-gpuuuid": "ab"}, "CardUuidMismatch"),
        (
            {},
            None,
            gpu(1),
            {"nvidia.com/use-gpuuuid": "a", "nvidia.com/nouse-gpuuuid": "a"},
            "CardUuidMismatch",
        ),
        ({}, None, gpu(1), {"nvidia.com/vgpu-mode": "mig,hami-core"}, None),
        ({}, None, gpu(1), {"nvidia.com/vgpu-mode": "mig"}, "ModeNotFit"),
    ],
)
def test_each_rule_refuses_under_its_own_code(fields, held, limits, annotations, code):
    cordon = {"hami.io/device-cordon": "z, held back"}
    node = card_node("n1", card("a") | fields, annotations=cordon, resources={GPU: "10"})
    others = [running("old", "a", *held)] if held else []
    bench = ShareBench(node, *others, share_pod("p", limits, annotations=annotations))
    assert (None if "p" in bench.placed else bench.codes("p")) == (code and [code])


def test_a_refusal_gives_figures_and_blames_pods_on_the_nearest_card():
    node = card_node("n1", card("a"), card("b"))
    held = [running("big", "a", 15000), running("mid", "b", 9000), running("small", "b", 3000)]
    bench = ShareBench(node, *held, share_pod("p", gpu(6000)))
    answer = bench.explain(bench.pods["p"])
    [reason], [shortfall] = answer.reasons, answer.nearest.shortfalls
    assert str(reason) == (
        "1 node: needs 1 NVIDIA card with 6,000 MiB free, and at most 4,000 MiB is free on one"
    )
    assert (reason.refusal.curable, shortfall.blockers) == (True, ("default/small",))


@pytest.mark.parametrize("numas", [(0, 1), (1, 0)])
@pytest.mark.parametrize(
    ("policy", "chosen"),
    [(None, "busy"), ("spread", "idle"), ("binpack", "busy"), ("binpack,numa", "busy")],
)
def test_load_outranks_numa(numas, policy, chosen):
    node = card_node("n1", card("busy", numa=numas[0]), card("idle", numa=numas[1]))
    pod = share_pod("p", gpu(1000), annotations=policy and {POLICY: policy})
    assert ShareBench(node, running("old", "busy", 4000), pod).cards("p") == [chosen]


@pytest.mark.parametrize(
    ("annotations", "chosen"),
    [
        ({POLICY: "spread"}, "memory"),
        ({"hami.io/device-scoring-weights": "slot=1, core=1, memory=4"}, "cores"),
        ({POLICY: "numa,spread"}, "cores"),
    ],
)
def test_weights_and_chains(annotations, chosen):
    node = card_node("n1", card("memory", numa=1), card("cores"))
    held = running("m", "memory", 8000), running("c", "cores", 1, 60)
    pod = share_pod("p", gpu(1), annotations=annotations)
    assert ShareBench(node, *held, pod).cards("p") == [chosen]


@pytest.mark.parametrize(("count", "cards"), [(2, ["b", "c"]), (3, [])])
def test_numa_bind_keeps_a_container_on_one_numa_node(count, cards):
    node = card_node("n1", card("a"), card("b", numa=1), card("c", numa=1))
    pod = share_pod("p", gpu(1, count=count), annotations={"nvidia.com/numa-bind": "true"})
    bench = ShareBench(node, pod)
    assert (bench.cards("p"), bench.codes("p")) == (cards, [] if cards else ["NumaNotFit"])


@pytest.mark.parametrize(
    ("cards", "count", "chosen"), [(4, 1, [1]), (4, 2, [2, 3]), (16, 8, range(2, 10))]
)
def test_topology_takes_the_best_linked_set_or_the_worst_linked_card(cards, count, chosen):
    def link(one, other):
        return (
            100 if 2 <= min(one, other) <= max(one, other) < 10 else 20 - 10 * (1 in (one, other))
        )

    scores = [
        {"uuid": str(one), "score": {str(o): link(one, o) for o in range(cards) if o != one}}
        for one in range(cards)
    ]
    links = {"hami.io/node-nvidia-score": json.dumps(scores)}
    node = card_node("n1", *(card(str(n)) for n in range(cards)), annotations=links)
    pod = share_pod("p", gpu(count=count), annotations={POLICY: "topology-aware"})
    assert sorted(map(int, ShareBench(node, pod).cards("p"))) == list(chosen)


@pytest.mark.parametrize(
    ("pod", "room"),
    [
        (share_pod("p", gpu(3000), gpu(4000)), 9000),
        (share_pod("p", gpu(3000), init=[gpu(10000), gpu(7000)]), 6000),
        (share_pod("p", gpu(6000), sidecars=[gpu(6000)]), 4000),
        (share_pod("p", gpu(1000), sidecars=[gpu(2000)], init=[gpu(9000)]), 5000),
    ],
)
def test_containers_are_charged_for_what_runs_at_once(pod, room):
    probes = share_pod("over", gpu(room + 1)), share_pod("exact", gpu(room))
    assert list(ShareBench(card_node("n1", card("a")), pod, *probes).placed) == ["p", "exact"]


@pytest.mark.parametrize(
    ("first", "record", "phase", "room"),
    [
        ({"init": [gpu(12000)]}, "a,NVIDIA,12000,0:;a,NVIDIA,6000,0:;", "Pending", 4000),
        ({"init": [gpu(12000)]}, "a,NVIDIA,12000,0:;a,NVIDIA,6000,0:;", "Running", 10000),
        ({"sidecars": [gpu(6000)]}, "a,NVIDIA,6000,0:;a,NVIDIA,6000,0:;", "Running", 4000),
        ({"init": [{}]}, ";a,NVIDIA,6000,0:;;;", "Running", 10000),
        ({"init": [{}]}, "a,NVIDIA,6000,0:;", "Running", 10000),  # as HAMi 2.10.0 writes it
        ({}, "a,NVIDIA,7000,0:;", "Running", 9000),
        ({}, "damaged", "Running", 10000),
        ({"init": [gpu(12000)]}, "", "Running", 10000),
    ],
)
def test_a_bound_pod_holds_what_its_record_says_or_else_its_limits(first, record, phase, room):
    fields = {"annotations": {RECORD: record}, "status": {"phase": phase}, **first}
    old = share_pod("old", gpu(6000), on="n1", **fields)
    probes = share_pod("over", gpu(room + 1)), share_pod("exact", gpu(room))
    assert list(ShareBench(card_node("n1", card("a")), old, *probes).placed) == ["exact"]


def test_a_small_container_does_not_take_the_only_card_that_a_large_one_fits():
    node = card_node("n1", card("a"), card("b"))
    pod = share_pod("p", gpu(4000), gpu(14000))
    assert ShareBench(node, running("old", "b", 12000), pod).cards("p") == ["b", "a"]


def test_containers_that_fit_only_one_at_a_time_are_refused():
    bench = ShareBench(card_node("n1", card("a")), share_pod("p", gpu(9000), gpu(9000)))
    assert bench.codes("p") == ["CardsInsufficientTogether"]


@pytest.mark.parametrize(
    ("asks", "instances"),
    [
        ([gpu(4000)], [("1g.5gb", 6)]),
        ([gpu(8000, count=2)], [("2g.10gb", 0), ("2g.10gb", 2)]),
        ([gpu(15000), gpu(15000), gpu(1)], [("3g.20gb", 4), ("3g.20gb", 0)]),
        ([gpu(1), gpu(30000)], [("1g.5gb", 6)]),
        ([gpu(8000, count=4)], []),
    ],
)
def test_mig_takes_the_smallest_profile_with_a_free_place(asks, instances):
    pods = [share_pod(f"p{n}", limits) for n, limits in enumerate(asks)]
    bench = ShareBench(card_node("n1", mig_card("a")), *pods)
    allocations = [
        allocation for name in bench.placed for allocation in bench.share_grant(name).allocations
    ]
    assert [(allocation.profile, allocation.span.start) for allocation in allocations] == instances


def test_mig_charges_the_profile():
    bench = ShareBench(card_node("n1", mig_card("a")), share_pod("p", gpu(5000, 1)))
    assert bench.allocations("p") == [("a", 9984, 28)]


def test_a_mig_instance_of_an_older_hami_blocks_its_card_as_its_place_is_unknown():
    node = card_node("n1", mig_card("a"), mig_card("b"))
    pod = share_pod("p", gpu(1), annotations={POLICY: "binpack"})
    assert ShareBench(node, running("old", "a[1-2]", 4864), pod).cards("p") == ["b"]


@pytest.mark.parametrize(
    ("limits", "nodes"),
    [(gpu(), ["hami", "plain"]), (gpu(count=2), ["plain"]), (gpu(1000), ["hami"])],
)
def test_a_node_without_hami_counts_whole_cards_and_shares_none(limits, nodes):
    plain = objects.node("plain", resources={GPU: "2"})
    bench = ShareBench(plain, card_node("hami", card("a")))
    assert bench.fits(ShareBench(share_pod("p", limits)).pods["p"]) == nodes


def test_whole_cards_fill_both_kinds_of_node_once():
    plain = objects.node("plain", resources={GPU: "2"})
    pods = [share_pod(f"p{n}", gpu()) for n in range(5)]
    bench = ShareBench(plain, card_node("hami", card("a")), *pods)
    assert sorted(bench.placed.values()) == ["hami", "plain", "plain"]


DCU, AMD, BIREN = "hygon.com/dcunum", "amd.com/gpu", "birentech.com/gpu"
VENDORS = card_node(
    "n1",
    mlus=2,
    annotations={"hami-vnpu-core": "true"},
    others={
        NPU: [npu("npu")],
        DCU: [card("dcu")],
        AMD: [card("amd", devcore=304)],
        BIREN: [card("br", count=1)],
    },
)


@pytest.mark.parametrize(
    ("limits", "annotations", "allocation"),
    [
        (mlu(20, 10), {}, ("n1-cambricon-mlu-0", 5120, 10)),
        ({MLU: 1}, {}, ("n1-cambricon-mlu-0", 24576, 100)),
        ({NPU: 1}, {}, ("npu", 65536, 0)),
        ({NPU: 1, f"{NPU}-memory": 1}, {}, ("npu", 16384, 0)),
        ({NPU: 1, f"{NPU}-memory": 16385}, {}, ("npu", 32768, 0)),
        ({NPU: 1, f"{NPU}-memory": 32769}, {}, ("npu", 65536, 0)),
        ({NPU: 1, f"{NPU}-memory": 1000, f"{NPU}-core": 60}, SOFT, ("npu", 1000, 60)),
        ({DCU: 1, "hygon.com/dcumem": 2000}, {}, ("dcu", 2000, 100)),
        ({AMD: 1, "amd.com/gpumem": 2000, "amd.com/gpucores": 25}, {}, ("amd", 2000, 76)),
        ({AMD: 1}, {}, ("amd", 16000, 304)),
        ({BIREN: 1}, {}, ("br", 0, 0)),
    ],
)
def test_each_vendors_units_and_defaults(limits, annotations, allocation):
    pod = share_pod("p", limits, annotations=annotations)
    assert ShareBench(VENDORS, pod).allocations("p") == [allocation]


def test_sharing_an_npu_in_software_needs_a_node_that_can():
    pod = share_pod("p", {NPU: 1, f"{NPU}-memory": 1000}, annotations=SOFT)
    assert ShareBench(card_node(others={NPU: [npu("a")]}), pod).codes("p") == ["ModeNotFit"]


@pytest.mark.parametrize(("count", "cards"), [(1, ["2", "3"]), (2, ["2", "3"]), (4, [])])
def test_a_910c_is_handed_out_in_whole_modules(count, cards):
    name = "huawei.com/Ascend910C"
    npus = [npu(str(n), health=n not in (1, 4)) for n in range(6)]
    bench = ShareBench(card_node(others={name: npus}), share_pod("p", {name: count}))
    assert bench.cards("p") == cards


def test_npus_come_from_one_network_if_they_can():
    npus = [npu(str(n), custominfo={"NetworkID": min(n, 1)}) for n in range(3)]
    assert ShareBench(card_node(others={NPU: npus}), share_pod("p", {NPU: 2})).cards("p") == [
        "1",
        "2",
    ]
