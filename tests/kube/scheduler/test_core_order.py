"""The order in which exclusive pods are let through, with a real engine and a made-up clock."""

import asyncio

from msgspec.structs import replace

from berth.engine.core import Engine
from berth.engine.messages import (
    BindFailed,
    BindStarting,
    NodeSeen,
    ObjectSeen,
    Placed,
    PodGone,
    PodSeen,
    Refused,
    Withdrawn,
)
from berth.kube.bind.cores import CoreOrder
from berth.model.cpus import STALE_AFTER, StaleAgent
from berth.model.gangs import Gang, Membership
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from tests.support import claims, machines, shares
from tests.support.cores import TWO_SOCKETS, node, pod
from tests.support.machines import static
from tests.support.scheduler import Scheduler, nodes_of_pods, wait_until_bound

PLAIN, SINGLE = static(reserved="0,8"), static(policy="single-numa-node", reserved="0,8")


class Harness:
    def __init__(self, *things):
        self.engine, self.now, self.sent, self.refused = Engine(), 0.0, [], {}
        self.ordering = CoreOrder(self.engine, lambda p: self.sent.append(p.pod.name), self._tell)
        self.see(*things)

    def see(self, *things, after=0):
        """The pods that this lets through."""
        self.now, before = self.now + after, len(self.sent)
        for thing in things:
            seen = {Node: NodeSeen, Pod: PodSeen}.get(type(thing))
            self._tell(seen(thing) if seen else thing)
        for _ in range(2):  # A pod that is let through or refused may wake another.
            self._carry_out(self.engine.decide(self.now))
            self.pause = self.ordering.advance(self.now)
        self.engine.check()
        return self.sent[before:]

    def _tell(self, event):
        self.ordering.notice(event)
        self._carry_out(self.engine.handle(event, self.now))

    def _carry_out(self, decisions):
        for decision in decisions:
            match decision:
                case Placed():
                    self.ordering.submit(decision)
                case Withdrawn():
                    self.ordering.withdraw(decision.pod.uid)
                case Refused():
                    self.refused[decision.pod.name] = decision.reasons[0].refusal.code


def on(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def test_the_next_pod_waits_for_the_report_and_holds_up_nobody_else():
    harness = Harness(node("n", PLAIN), node("m", PLAIN))
    first, second = pod("a", "2", **on("n")), pod("b", "2", **on("n"))
    others = pod("elsewhere", "2", **on("m")), pod("shared", "500m", **on("n"))
    assert sorted(harness.see(first, second, *others)) == ["a", "elsewhere", "shared"]
    assert harness.see(BindStarting("a"), replace(first, node="n")) == []
    assert harness.see(node("n", PLAIN, {"a": {"c0": "1,9"}})) == ["b"]


def test_or_until_the_previous_has_failed_or_gone():
    harness = Harness(node("n", PLAIN), *(pod(name, "2") for name in "abcd"))
    assert harness.sent == ["a"]
    assert harness.see(BindStarting("a"), BindFailed("a", Refusal("BindFailed", ""))) == ["b"]
    assert harness.see(PodGone("b")) == ["c"]
    assert harness.see(BindStarting("c"), pod("c", "2", on="n")) == []
    assert harness.see(PodGone("c")) == ["d"]


def test_another_schedulers_pod_is_waited_for_too():
    harness = Harness(node("n", PLAIN), pod("foreign", "2", on="n"), pod("a", "2"))
    assert harness.sent == []
    assert harness.see(node("n", PLAIN, {"foreign": {"c0": "1,9"}})) == ["a"]


def test_a_gangs_members_on_one_node_go_one_after_another_in_the_order_that_fits():
    member = Membership("g", declared=Gang("default", "g", 3))
    sizes = {"a": "2", "b": "6", "c": "6"}
    pods = {name: replace(pod(name, size), membership=member) for name, size in sizes.items()}
    harness, held = Harness(node("n", SINGLE), *pods.values()), {}
    for name, cpus in (("b", "1-3,9-11"), ("c", "4-6,12-14"), ("a", "7,15")):
        assert harness.sent == [*held, name]
        held[name] = {"c0": cpus}
        harness.see(BindStarting(name), replace(pods[name], node="n"), node("n", SINGLE, held))


def test_a_pod_that_the_report_leaves_no_room_for_is_never_sent():
    harness = Harness(node("n", SINGLE), pod("a", "2"), pod("b", "8"))
    harness.see(BindStarting("a"), pod("a", "2", on="n"))
    assert harness.see(node("n", SINGLE, {"a": {"c0": "4,12"}})) == []
    assert harness.refused == {"b": "TopologyAffinityError"}


def test_a_pod_must_fit_whether_or_not_a_terminating_one_has_let_go():
    """With NUMA node 0 free, the init container would go there, and tie 8 CPUs to its 6."""
    leaving = replace(pod("x", "6", on="n"), terminating=True)
    harness = Harness(
        node("n", SINGLE, {"x": {"c0": "1-3,9-11"}}), leaving, pod("a", "8", init=["2"])
    )
    assert (harness.sent, harness.refused) == ([], {"a": "TopologyAffinityError"})


def test_a_stale_agents_node_is_scheduled_by_quantity_until_it_reports():
    full = static("full-pcpus-only", reserved="0,8")
    harness = Harness(node("n", full), pod("a", "2", on="n"), pod("b", "2"), pod("odd", "3"))
    assert (harness.see(after=STALE_AFTER - 1), harness.pause) == ([], 1)
    assert (harness.see(after=1), harness.ordering.stale, harness.pause) == (
        ["b", "odd"],
        {"n"},
        None,
    )
    harness.see(PodGone("b"), PodGone("odd"), node("n", full, {"a": {"c0": "1,9"}}))
    assert (harness.see(pod("late", "3")), harness.refused["late"]) == ([], "SMTAlignmentError")


def test_an_agent_turns_stale_on_the_real_clock_with_no_event_to_prompt_it(monkeypatch):
    monkeypatch.setattr("berth.kube.bind.cores.STALE_AFTER", 0.05)
    engine = Harness(node("n", PLAIN), pod("a", "2", on="n")).engine

    async def first_told():
        told = asyncio.Queue()
        ordering = CoreOrder(engine, told.put_nowait, told.put_nowait)
        ordering.notice(NodeSeen(node("n", PLAIN)))
        async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
            running = tasks.create_task(ordering.run(lambda: asyncio.sleep(0)))
            event = await told.get()
            running.cancel()
        return event

    assert asyncio.run(first_told()) == ObjectSeen(StaleAgent("n"))


def test_a_live_scheduler_keeps_the_order_however_many_pods_wait_on_one_node(cluster):
    large = machines.node("large", machines.machine(cores=64), static(), labels={"pinned": "yes"})
    cluster.api.create_all([large, machines.node("small", machines.machine(), static())])
    queued = [machines.pod(f"p{n}", "1", nodeSelector={"pinned": "yes"}) for n in range(100)]
    cluster.api.create_all(queued)
    with Scheduler(cluster):
        (first,) = wait_until_bound(cluster, 1)
        cluster.api.create(machines.pod("other", "1", **on("small")))
        assert set(wait_until_bound(cluster, 2)) == {first, "other"}
        uid = cluster.api.get(f"/api/v1/namespaces/default/pods/{first}")["metadata"]["uid"]
        report = {"berth/cpu-held": f'{{"{uid}": {{"c0": "64"}}}}'}
        cluster.api.patch("/api/v1/nodes/large", {"metadata": {"annotations": report}})
        wait_until_bound(cluster, 3)
    assert list(nodes_of_pods(cluster).values()).count("large") == 2


def test_a_pod_whose_cpus_have_moved_while_it_waited_gets_a_card_near_the_new_ones():
    host = shares.card_node("n", shares.card("zero", numa=0), shares.card("one", numa=1))
    host["metadata"]["annotations"] |= machines.annotations(TWO_SOCKETS, SINGLE)
    harness = Harness(*claims.events(host))
    assert harness.see(pod("a", "6"), pod("b", {"cpu": "2", shares.GPU: 1})) == ["a"]

    def card():
        return (
            harness.engine.cache.assignments["b"]
            .grant(harness.engine.cluster.shares)
            .allocations[0]
            .card
        )

    assert card() == "one"
    assert harness.see(PodGone("a")) == []
    assert (harness.see(after=1), card()) == (["b"], "zero")
