"""What shares count for, in ResourceQuotas and in queues."""

import pytest

from berth.engine.messages import ObjectGone, PodGone
from berth.model.shares import ShareQuota
from tests.support import objects
from tests.support.shares import (
    CORES,
    GPU,
    MEM,
    MLU,
    MLU_CORES,
    MLU_MEM,
    ShareBench,
    card,
    card_node,
    gpu,
    mlu,
    quota,
    running,
    share_pod,
)

NODE = card_node("n1", card("a"), card("b"), mlus=1)


@pytest.mark.parametrize(
    ("limits", "asks", "placed"),
    [
        ({"gpumem": 5000}, [gpu(3000), gpu(2001), gpu(2000)], [0, 2]),
        ({"gpumem": 5000}, [gpu(2501, count=2), gpu(2500, count=2)], [1]),
        ({"gpumem": 8000}, [gpu(), gpu(percent=51), gpu(percent=50)], [2]),
        ({"gpucores": 50}, [gpu(1, 30), gpu(1, 30), gpu(1)], [0, 2]),
        ({"gpumem": 0}, [gpu(1), mlu()], [1]),
    ],
)
def test_a_quota_sums_over_cards_with_percentages_resolved(limits, asks, placed):
    pods = [share_pod(f"p{n}", each) for n, each in enumerate(asks)]
    assert list(ShareBench(NODE, quota(**limits), *pods).placed) == [f"p{n}" for n in placed]


def test_the_lowest_quota_of_the_pods_own_namespace_applies():
    quotas = quota(gpumem=9000), quota(name="low", gpumem=4000), quota("other", gpumem=0)
    bench = ShareBench(NODE, *quotas, running("old", "a", 3000), share_pod("p", gpu(2000)))
    assert list(map(str, bench.explain(bench.pods["p"]).reasons)) == [
        "needs 2,000 MiB of GPU memory, and its namespace's ResourceQuota has 1,000 of 4,000 left"
    ]
    assert bench.place(ObjectGone(ShareQuota, ("default", "low"))) == {"p": "n1"}


def of_class(operator, *values):
    expression = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [expression]}}


CLASSED = {"priorityClassName": "system-node-critical"}
ELSEWHERE = [{"topologyKey": "zone", "labelSelector": {}, "namespaces": ["other"]}]
APART = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ELSEWHERE}}


@pytest.mark.parametrize(
    ("scope", "inside", "outside"),
    [
        ({"scopes": ["Terminating"]}, {"activeDeadlineSeconds": 60}, {}),
        ({"scopes": ["NotTerminating"]}, {}, {"activeDeadlineSeconds": 60}),
        ({"scopes": ["BestEffort"]}, {}, {"init": [{"cpu": "1"}]}),
        ({"scopes": ["CrossNamespacePodAffinity"]}, {"affinity": APART}, {}),
        (of_class("In", "system-node-critical"), CLASSED, {}),
        (of_class("NotIn", "system-node-critical"), {}, CLASSED),
    ],
)
def test_a_quota_with_scopes_counts_and_limits_only_their_pods(scope, inside, outside):
    scoped = quota(gpumem=5000)
    scoped["spec"] |= scope
    held = running("in", "a", 3000, **inside), running("out", "a", 9000, **outside)
    asks = {"large": (2001, inside), "small": (2000, inside), "free": (9000, outside)}
    pods = [share_pod(name, gpu(mib), **spec) for name, (mib, spec) in asks.items()]
    assert set(ShareBench(NODE, scoped, *held, *pods).placed) == {"small", "free"}


def test_a_pod_wakes_when_another_gives_its_quota_back():
    bench = ShareBench(
        NODE, quota(gpumem=4000), running("old", "a", 3000), share_pod("p", gpu(2000))
    )
    assert bench.place(PodGone(bench.pods["old"].uid)) == {"p": "n1"}


def test_a_percentage_goes_to_a_card_on_which_it_is_within_the_quota():
    nodes = card_node("big", card("x", 80000)), card_node("mixed", card("y", 80000), card("z"))
    assert ShareBench(*nodes, quota(gpumem=8000), share_pod("p", gpu(percent=50))).cards("p") == [
        "z"
    ]


def test_whole_cards_on_a_node_without_hami_are_outside_the_quota():
    plain = objects.node("plain", resources={GPU: "1"})
    bench = ShareBench(NODE, plain, quota(gpumem=0), share_pod("p", gpu()), share_pod("q", gpu()))
    assert bench.placed == {"p": "plain"}
    assert "ResourceQuotaNotFit" in bench.codes("q")


@pytest.mark.parametrize(
    ("limits", "counted"),
    [
        (gpu(3000, 20, count=2), {GPU: 2, MEM: 6000, CORES: 40}),
        (gpu(percent=25), {GPU: 1, MEM: 4000}),
        (gpu(), {GPU: 1, MEM: 16000, CORES: 100}),
        (mlu(20, 10), {MLU: 1, MLU_MEM: 20, MLU_CORES: 10}),
    ],
)
def test_requests_and_charge_together_count_each_amount_once(limits, counted):
    bench = ShareBench(NODE, share_pod("p", limits))
    pod, charge = bench.pods["p"], bench.share_grant("p").charge
    assert charge.keys().isdisjoint(pod.demand.resources)
    assert pod.demand.resources | charge == counted | {"pods": 1}
    assert bench.engine.cluster.shares.least_charge(pod) == charge
