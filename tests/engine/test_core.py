import pytest
from msgspec.structs import replace

from berth.engine.messages import (
    BindFailed,
    BindStarting,
    NamespaceSeen,
    NodeGone,
    Placed,
    PodGone,
    Refused,
    Withdrawn,
)
from berth.model.demand import HostPort, NodeAffinity, PodAffinity, Spread
from berth.model.node import Taint
from berth.model.refusal import Refusal
from berth.model.selectors import Selector
from tests.support.model import Bench, namespace, node, pod, term

DENIED = Refusal("BindFailed", "a webhook said no")
WEB = Selector.of({"app": "web"})


def codes(decisions):
    refusals = [d for d in decisions if isinstance(d, Refused)]
    return {d.pod.name: [reason.refusal.code for reason in d.reasons] for d in refusals}


def test_priority_goes_first_then_age_then_input_order():
    pods = [
        pod("untimed-second", position=2),
        pod("untimed-first", position=1),
        pod("young", created=20),
        pod("old", created=10),
        pod("urgent", created=30, priority=1),
    ]
    order = list(Bench(node("n")).place(*pods))
    assert order == ["urgent", "old", "young", "untimed-first", "untimed-second"]


def test_equal_nodes_are_chosen_by_name_whatever_their_order_of_arrival():
    bench = Bench(node("c"), node("x"), node("b"), NodeGone("x"), node("a"))
    assert bench.place(pod("1"), pod("2"), pod("3")) == {"1": "a", "2": "b", "3": "c"}


def test_a_slice_is_counted_in_steps():
    bench = Bench(node("n"), *(pod(f"p{n}") for n in range(5)))
    assert len(bench.engine.decide(0, steps=2)) == 2
    assert bench.engine.busy


def test_a_pod_bound_before_its_node_is_seen_counts_once_it_is():
    bench = Bench(pod("early", cpu=8, on="n"), node("n"))
    assert bench.fits(pod("p")) == []
    bench.send(NodeGone("n"), node("n"))
    assert bench.fits(pod("p")) == []


def test_a_stale_unbound_copy_of_a_bound_pod_is_ignored():
    assert Bench(node("n"), pod("p", on="n")).settle(pod("p")) == []


def test_a_gated_pod_waits_until_its_gate_goes():
    bench = Bench(node("n"))
    gated = pod("p", obstacles=(Refusal("SchedulingGated", "has a gate"),))
    assert codes(bench.settle(gated)) == {"p": ["SchedulingGated"]}
    assert bench.place(pod("p")) == {"p": "n"}


def test_a_terminating_pod_holds_its_room_but_asks_for_none():
    bench = Bench(node("n"), pod("leaving", cpu=8, on="n", terminating=True))
    assert codes(bench.settle(pod("p"), pod("q", terminating=True))) == {"p": ["OutOfcpu"]}


class TestPromises:
    def test_a_stranger_cancels_only_the_last_unsent_decision(self):
        bench = Bench(node("n"))
        bench.settle(pod("first", cpu=4, priority=1), pod("last", cpu=4))
        assert bench.send(pod("stranger", cpu=2, on="n")) == [Withdrawn(pod("last", cpu=4))]
        assert bench.send(BindStarting("first")) == []

    def test_a_bind_under_way_keeps_its_room(self):
        bench = Bench(node("n"))
        bench.settle(pod("p", cpu=6))
        assert bench.send(BindStarting("p"), pod("stranger", cpu=4, on="n"), NodeGone("n")) == []
        bench.send(PodGone("stranger"), node("n"))
        assert bench.fits(pod("q", cpu=3)) == []

    def test_a_change_on_another_node_is_caught_before_sending(self):
        shy = pod("p", pod_affinity=PodAffinity(forbidden=(term("zone", app="web"),)))
        bench = Bench(node("a", zone="z"), node("b", zone="z"))
        assert bench.place(shy) == {"p": "a"}
        bench.send(pod("stranger", on="b", labels={"app": "web"}))
        assert bench.send(BindStarting("p")) == [Withdrawn(shy)]

    @pytest.mark.parametrize(
        "change", [NodeGone("a"), node("a", cordoned=True), node("a", cpu=0.5)]
    )
    def test_a_node_that_changes_for_the_worse_sends_the_pod_elsewhere(self, change):
        bench = Bench(node("a"), node("b"))
        bench.settle(pod("p"))
        assert bench.settle(change) == [Withdrawn(pod("p")), Placed(pod("p"), "b")]

    def test_a_pod_bound_elsewhere_is_counted_there_alone(self):
        bench = Bench(node("a"), node("b"))
        bench.settle(pod("p", cpu=8))
        bench.send(BindStarting("p"), pod("p", cpu=8, on="b"))
        assert bench.fits(pod("q")) == ["a"]

    def test_a_failed_bind_backs_off_longer_each_time_and_starves_nobody(self):
        bench = Bench(node("n", gpu=1))
        bench.settle(pod("cursed", gpu=1, created=1))
        delays = []
        for _ in range(3):
            failed = bench.send(BindStarting("cursed"), BindFailed("cursed", DENIED))
            assert codes(failed) == {"cursed": ["BindFailed"]}
            assert bench.place(pod("fine", gpu=1, created=2)) == {"fine": "n"}
            delays.append(bench.engine.next_wake - bench.now)
            bench.now = bench.engine.next_wake
            assert bench.place(PodGone("fine")) == {"cursed": "n"}
        assert delays == [0.5, 1, 2]


TAINT = Taint("k", "", "NoSchedule")
WANTS_WEB = PodAffinity(required=(term("zone", app="web"),))
SHUNS_WEB = PodAffinity(forbidden=(term("zone", app="web"),))
WANTS_PROD = PodAffinity(required=(term("zone", (), Selector.of({"tier": "prod"}), app="web"),))
WEB_POD = pod("web", on="n", labels={"app": "web"})


@pytest.mark.parametrize(
    ("cluster", "waiting", "useless", "helpful"),
    [
        ([], pod("p"), pod("x", on="n"), node("n")),
        (
            [node("n", gpu=1), pod("g", gpu=1, on="n"), pod("c", on="n")],
            pod("p", gpu=1),
            PodGone("c"),
            PodGone("g"),
        ),
        (
            [node("n"), pod("small", on="n"), pod("large", cpu=7, on="n")],
            pod("p", cpu=2),
            PodGone("small"),
            PodGone("large"),
        ),
        ([node("n")], pod("p", cpu=9), node("n", memory=64), node("n", cpu=9)),
        (
            [node("n"), pod("big", cpu=8, on="n")],
            pod("p"),
            pod("big", cpu=8, on="n", priority=1),
            pod("big", cpu=7, on="n"),
        ),
        ([node("n", taints=[TAINT])], pod("p"), node("n", cpu=9, taints=[TAINT]), node("n")),
        ([node("n", cordoned=True)], pod("p"), pod("x", on="n"), node("n")),
        (
            [node("n")],
            pod("p", node_affinity=NodeAffinity(WEB)),
            node("n", 9),
            node("n", app="web"),
        ),
        (
            [
                node("n"),
                pod("a", on="n", ports=(HostPort(80),)),
                pod("b", on="n", ports=(HostPort(81),)),
            ],
            pod("p", ports=(HostPort(80),)),
            PodGone("b"),
            PodGone("a"),
        ),
        ([node("n", zone="z")], pod("p", pod_affinity=WANTS_WEB), pod("x", on="n"), WEB_POD),
        (
            [node("n", zone="z"), WEB_POD],
            pod("p", pod_affinity=SHUNS_WEB),
            pod("x", on="n"),
            PodGone("web"),
        ),
        (
            [node("n", zone="z"), pod("shy", on="n", pod_affinity=SHUNS_WEB), pod("x", on="n")],
            pod("p", labels={"app": "web"}),
            PodGone("x"),
            PodGone("shy"),
        ),
        (
            [node("n", zone="z"), WEB_POD],
            pod("p", pod_affinity=WANTS_PROD),
            NamespaceSeen(namespace("default")),
            NamespaceSeen(namespace("default", tier="prod")),
        ),
        (
            [node("n", zone="a"), node("small", cpu=0.1, zone="b"), WEB_POD],
            pod("p", labels={"app": "web"}, spread=(Spread("zone", 1, WEB),)),
            pod("x", on="n"),
            NodeGone("small"),
        ),
    ],
)
def test_a_waiting_pod_wakes_on_what_could_help_and_on_nothing_else(
    cluster, waiting, useless, helpful
):
    bench = Bench(*cluster)
    assert bench.place(waiting) == {}
    steps = bench.engine.steps
    bench.settle(useless)
    assert bench.engine.steps == steps
    assert bench.place(helpful) == {"p": "n"}


def test_freed_room_costs_no_more_attempts_than_it_serves_however_long_the_backlog():
    bench = Bench(node("n"), pod("big", cpu=8, on="n"))
    bench.settle(*(pod(f"p{n:02}", cpu=4, labels={"index": str(n)}) for n in range(40)))
    before = bench.engine.steps
    assert bench.settle(PodGone("big")) == [
        Placed(pod(f"p{n:02}", cpu=4, labels={"index": str(n)}), "n") for n in range(2)
    ]
    assert bench.engine.steps - before == 2


def test_all_pods_of_a_group_are_told_when_its_codes_change_and_only_then():
    tainted = node("n", cpu=1, taints=[TAINT])
    bench = Bench(tainted)
    bench.settle(pod("a", cpu=2), pod("b", cpu=2))
    assert bench.settle(replace(tainted, name="m")) == []
    both = ["TaintToleration", "OutOfcpu"]
    assert codes(bench.settle(node("n", cpu=1))) == {"a": both, "b": both}
