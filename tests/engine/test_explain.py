import pytest

from berth.engine.queries.headroom import headroom
from berth.model.demand import HostPort, NodeAffinity, PodAffinity, Spread
from berth.model.node import CORDON, HOSTNAME_LABEL, Taint
from berth.model.selectors import Selector
from tests.support.model import Bench, node, pod, term
from tests.support.queues import World

WEB = {"app": "web"}
ALONE = PodAffinity(forbidden=(term(HOSTNAME_LABEL, app="web"),))


def test_each_node_counts_under_the_first_rule_that_refuses_it():
    bench = Bench(
        node("other", cpu=1, cordoned=True),
        node("cordoned", pool="x", cordoned=True, taints=[CORDON]),
        node("tainted", pool="x", cpu=1, taints=[Taint("gpu", "", "NoSchedule")]),
        node("small", pool="x", cpu=1, memory=1),
        node("busy", pool="x"),
        pod("hog", cpu=6.5, on="busy"),
    )
    wanted = pod("p", cpu=2, memory=2, node_affinity=NodeAffinity(Selector.of({"pool": "x"})))
    reasons = bench.explain(wanted).reasons
    assert [(r.refusal.code, r.refusal.curable, str(r)) for r in reasons] == [
        ("NodeAffinity", False, "1 node: needs a node with pool=x"),
        ("NodeUnschedulable", False, "1 node: cordoned"),
        ("TaintToleration", False, "1 node: does not tolerate gpu:NoSchedule"),
        ("OutOfcpu", True, "2 nodes: needs 2 cpu, and at most 1.5 is free"),
        ("OutOfmemory", False, "needs 2 GiB of memory, and the largest has 1 GiB in all"),
    ]


@pytest.mark.parametrize(
    ("cluster", "candidate", "message", "fixes"),
    [
        (
            [
                node("n1", memory=9),
                node("n2"),
                pod("huge", memory=30, on="n2"),
                node("n7"),
                *(pod(f"train-{gib}", memory=gib, on="n7", namespace="ml") for gib in (1, 3, 20)),
            ],
            pod("p", memory=10),
            "n7 lacks 2 GiB of memory, held by ml/train-3",
            # The wait is the start estimate's: where no end is known, the first node by name.
            [
                "wait for default/huge to end",
                "add 1 node like n2",
                "ask for at most 8 GiB of memory",
            ],
        ),
        (
            [node("n"), *(pod(f"c{cpu}", cpu=cpu, on="n") for cpu in (1, 3, 4))],
            pod("p", cpu=5),
            "n lacks 5 cpu, held by default/c4, default/c1",
            ["wait for default/c1, default/c4 to end", "add 1 node like n"],
        ),
        (
            [node("a"), node("b", gpu=4)],
            pod("p", gpu=8),
            "no node has 8 gpu: b has only 4 gpu in all",
            ["add 1 node like b, but with 8 gpu", "ask for at most 4 gpu"],
        ),
        (
            [node("a", pool="y")],
            pod("p", node_affinity=NodeAffinity(Selector.of({"pool": "x"}))),
            "a does not match pool=x (it has pool=y)",
            ["drop the requirement pool=x"],
        ),
        (
            [node("a"), pod("proxy", on="a", ports=(HostPort(80),)), pod("other", on="a")],
            pod("p", ports=(HostPort(80),)),
            "a lacks host port 80/TCP, held by default/proxy",
            ["wait for default/proxy to end", "add 1 node like a"],
        ),
        (
            [node("a", zone="z"), node("b", zone="z"), pod("web", on="b", labels=WEB)],
            pod("p", pod_affinity=PodAffinity(forbidden=(term("zone", app="web"),))),
            "a needs zone=z clear of pods with app=web, held by default/web",
            ["wait for default/web to end", "make the anti-affinity preferred"],
        ),
        (
            [node("a", zone="z"), pod("web", on="a", labels=WEB)],
            pod("p", labels=WEB, spread=(Spread("zone", 1, Selector.of(WEB), min_domains=2),)),
            "a would bring zone=z to a skew of 2, held by default/web",
            ["wait for default/web to end", "raise maxSkew to 2"],
        ),
    ],
)
def test_the_nearest_miss_names_the_gap_its_holders_and_fixes(cluster, candidate, message, fixes):
    (shortfall,) = Bench(*cluster).explain(candidate).nearest.shortfalls
    assert (shortfall.message, shortfall.fix) == (message, "")
    advice = World(*cluster, preemption="off").run(candidate).advice("p")
    assert [each.fix for each in advice.nearest.shortfalls] == fixes


@pytest.mark.parametrize(
    ("pods", "copies"),
    [
        ([pod("p", cpu=3)], 4),
        ([pod("p", cpu=3), pod("q", cpu=3), pod("r", cpu=3)], 1),
        ([pod("p", cpu=4), pod("q", cpu=1)], 2),
        ([pod("p", cpu=0)], 219),
        ([pod("p", ports=(HostPort(80),))], 2),
        ([pod("p", labels=WEB, pod_affinity=ALONE)], 2),
        ([pod("p", labels=WEB, spread=(Spread(HOSTNAME_LABEL, 1, Selector.of(WEB)),))], 13),
        ([pod("p", gpu=1)], 0),
    ],
)
def test_headroom_counts_whole_copies_and_changes_nothing(pods, copies):
    bench = Bench(node("a"), node("b"), pod("x", cpu=2, on="a"))
    assert headroom(bench.engine, pods) == (copies, True)
    assert list(bench.engine.cache.assignments) == ["x"]
