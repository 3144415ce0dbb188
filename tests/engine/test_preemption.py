import gc
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from berth.engine.messages import Evict, EvictionFailed, Nominated, PodGone
from berth.engine.waiting.backlog import ParkedGroup
from berth.model.demand import HostPort, NodeAffinity
from berth.model.gangs import Budget
from berth.model.pod import Owner
from berth.model.selectors import Selector
from berth.model.topology import TopologyConstraint
from berth.queues.yunikorn.preemption import ByGuarantee
from tests.support.model import Bench, node, pod
from tests.support.queues import World, group, job, jobs, members, queues, task_groups

VIP = {"priority": 100}
WEB = {"app": "web"}


def budget(allowed):
    return Budget("default", "web", Selector.of(WEB), allowed)


def on(where, *pods):
    return [replace(each, node=where) for each in pods]


class TestByPriority:
    @pytest.mark.parametrize(
        ("running", "victims"),
        [
            ([pod("equal", 4, on="a", **VIP), pod("higher", 4, on="b", priority=101)], []),
            ([pod("dear", 4, on="a", priority=5), pod("cheap", 4, on="b")], ["cheap"]),
            ([pod("x", 2, on="a"), pod("y", 2, on="a"), pod("one", 4, on="b")], ["one"]),
            (
                [pod("x", 2, on="a"), pod("y", 2, on="a"), pod("dear", 4, on="b", priority=1)],
                ["x", "y"],
            ),
            (
                [pod("s", 1, on="a"), pod("l", 3, on="a", priority=1), pod("z", 4, on="b", **VIP)],
                ["l"],
            ),
            ([pod("spared", 4, on="a", spared=True), pod("z", 4, on="b", priority=9)], ["z"]),
            ([pod("spared", 4, on="a", spared=True), pod("z", 4, on="b", **VIP)], ["spared"]),
            ([pod("old", 4, on="a", created=1), pod("new", 4, on="b", created=2)], ["new"]),
            (
                [
                    pod("daemon", 4, on="a", owner=Owner("DaemonSet", "d")),
                    pod("z", 4, on="b", **VIP),
                ],
                [],
            ),
            ([pod("x", 1, on="a"), pod("y", 3, on="a", **VIP), pod("z", 4, on="b", **VIP)], []),
        ],
    )
    def test_victims_are_few_and_cheap_and_only_if_it_then_fits(self, running, victims):
        world = World(node("a", 4), node("b", 4), *running).run(pod("vip", 3, **VIP))
        assert sorted(world.evicted) == victims
        assert ("vip" in world.victims_leave().running) == bool(victims)

    def test_a_pod_may_be_evicted_for_its_port_but_never_from_a_node_of_the_wrong_kind(self):
        port = {"ports": (HostPort(80),)}
        running = (
            pod("x", on="a"),
            pod("holder", on="a", priority=9, **port),
            pod("y", on="b", **port),
        )
        wanted = pod("vip", node_affinity=NodeAffinity(Selector.of(WEB)), **VIP, **port)
        assert World(node("a", **WEB), node("b"), *running).run(wanted).evicted == ["holder"]

    @pytest.mark.parametrize(
        ("options", "fields", "codes"),
        [
            ({"preemption": "off"}, {}, ["OutOfcpu"]),
            ({"preemption": "report"}, {}, ["OutOfcpu", "WouldPreempt"]),
            ({"schedulers": ["berth"]}, {}, ["OutOfcpu"]),
            ({}, {"preempts": False}, ["OutOfcpu"]),
        ],
    )
    def test_what_stops_it(self, options, fields, codes):
        world = World(node("n"), pod("low", 8, on="n"), **options).run(pod("vip", **VIP, **fields))
        assert (world.evicted, world.why("vip")) == ([], codes)

    def test_the_freed_room_is_kept_but_what_is_left_over_is_not(self):
        world = World(node("n"), *on("n", pod("x", 4), pod("y", 3))).run(pod("vip", 6, **VIP))
        assert world.why("vip") == ["WaitingForVictims"]
        world.run(PodGone("x"), pod("fits-beside", 2), pod("would-steal", 3))
        assert (list(world.running), world.why("would-steal")) == (["fits-beside"], ["RoomIsHeld"])
        assert list(world.victims_leave().running) == ["fits-beside", "vip"]

    def test_a_pod_that_a_hold_keeps_out_starts_once_there_is_room_for_both(self):
        world = World(node("n"), *on("n", pod("victim", 4), pod("peer", 2, **VIP)))
        assert world.run(pod("vip", 6, **VIP)).run(pod("small", 2)).why("small") == ["RoomIsHeld"]
        assert "small" in world.run(PodGone("peer")).running

    def test_nobody_is_evicted_while_a_terminating_pod_frees_enough_unless_it_is_stuck(self):
        running = pod("leaving", 4, on="n", terminating=True), pod("low", 4, on="n")
        world = World(node("n"), *running)
        world.now = 0
        assert world.run(pod("vip", 4, **VIP)).evicted == []
        assert world.run(seconds=601).evicted == ["low"]

    def test_two_preemptors_do_not_count_on_the_same_room(self):
        world = World(node("n"), *on("n", pod("x", 4), pod("y", 4)))
        assert sorted(world.run(pod("a", 4, **VIP), pod("b", 4, **VIP)).evicted) == ["x", "y"]
        assert list(world.victims_leave().running) == ["a", "b"]

    def test_a_preemptor_takes_other_room_that_comes_first_and_frees_its_hold(self):
        world = World(node("a"), pod("low", 8, on="a")).run(pod("vip", 8, **VIP)).run(node("b"))
        assert world.victims_leave().run(pod("next", 8)).running == {"next": "a", "vip": "b"}

    def test_after_a_restart_a_nominated_pod_has_its_room_and_evicts_no_more(self):
        running = pod("victim", 8, on="a", terminating=True), pod("low", 8, on="b")
        world = World(node("a"), node("b"), *running)
        world.now = 0
        world.run(
            pod("older", 8, created=1, preempts=False, **VIP), pod("vip", 8, nominated="a", **VIP)
        )
        assert (world.evicted, world.victims_leave().running["vip"]) == ([], "a")

    def test_a_refused_eviction_ends_the_hold_and_another_victim_is_chosen(self):
        bench = Bench(node("a"), node("b"), pod("x", 8, on="a"), pod("y", 8, on="b", priority=1))
        vip = pod("vip", **VIP)
        assert Nominated(vip, "a") in bench.settle(vip)
        decisions = bench.settle(EvictionFailed("x"))
        assert [d.pod.name for d in decisions if isinstance(d, Evict)] == ["y"]
        assert [d.node for d in decisions if isinstance(d, Nominated)] == [None, "b"]

    @pytest.mark.parametrize(("allowed", "count"), [(0, 0), (1, 1), (2, 2)])
    def test_a_budget_is_never_overdrawn(self, allowed, count):
        running = [pod(f"web-{name}", 8, on=name, labels=WEB) for name in "ab"]
        world = World(node("a"), node("b"), budget(allowed), *running)
        assert (
            len(world.run(pod("p", 8, **VIP), pod("q", 8, **VIP)).victims_leave().evicted) == count
        )
        assert len(world.run(replace(budget(2), version="2")).run(seconds=15).evicted) == 2

    def test_a_budget_is_not_wasted_on_a_cheap_victim_that_is_too_small(self):
        running = pod("small", 1, labels=WEB), pod("large", 7, labels=WEB, priority=1)
        world = World(node("n"), budget(1), *on("n", *running))
        assert world.run(pod("vip", 4, **VIP)).evicted == ["large"]

    def test_a_pod_that_found_no_victim_does_not_speak_for_one_that_comes_after_a_change(self):
        world = World(node("n"), budget(0), pod("web", 8, on="n", labels=WEB))
        world.run(pod("first", **VIP)).run(PodGone("first"), budget(1))
        assert world.run(pod("second", **VIP)).evicted == ["web"]


class TestGangs:
    NODES = tuple(node(name, 1, rack=name[0]) for name in ("a1", "a2", "b1"))

    def spread_over_all(self, pods):
        return [replace(p, node=n.name) for p, n in zip(pods, self.NODES, strict=True)]

    @pytest.mark.parametrize(("minimum", "count"), [(2, 1), (3, 3)])
    def test_a_gang_is_evicted_above_its_minimum_or_whole(self, minimum, count):
        world = World(*self.NODES, group("g", minimum), *self.spread_over_all(members("g", 3)))
        assert len(world.run(pod("vip", **VIP)).evicted) == count
        assert "vip" in world.victims_leave().running

    def test_a_gang_with_a_protected_member_is_left_alone(self):
        pods = self.spread_over_all([*members("g", 2), *members("g", 1, start=2, labels=WEB)])
        assert (
            World(*self.NODES, group("g", 3), budget(0), *pods).run(pod("p", **VIP)).evicted == []
        )

    @pytest.mark.parametrize(("size", "victims"), [(2, ["x", "y"]), (3, [])])
    def test_a_gang_evicts_only_if_all_of_it_will_fit(self, size, victims):
        running = self.spread_over_all([pod("x"), pod("y"), pod("z", **VIP)])
        world = World(*self.NODES, group("g", size), *running).run(*members("g", size, **VIP))
        assert sorted(world.evicted) == victims
        if victims:
            assert list(world.run(PodGone("x"), pod("thief")).running) == ["z"]
            assert list(world.victims_leave().running) == ["g-0", "g-1", "z"]

    def test_a_victim_is_spared_if_a_later_members_victim_frees_enough(self):
        world = World(
            node("n"), group("g", 2), *on("n", pod("small", 2), pod("big", 6, priority=1))
        )
        assert world.run(*members("g", 2, cpu=2, **VIP)).evicted == ["big"]

    def test_unequal_members_are_packed_into_the_room_that_victims_would_leave(self):
        asks = enumerate((3, 3, 2, 2, 2))
        gang = [members("g", 1, start=n, cpu=cpu, **VIP)[0] for n, cpu in asks]
        running = pod("x", 7, on="a"), pod("y", 5, on="b")
        world = World(node("a", 7), node("b", 5), group("g", 5), *running).run(*gang)
        assert len(world.victims_leave().running) == 5

    def test_a_spare_member_is_explained_by_its_gangs_hold(self):
        world = World(node("n", 2), group("g", 2), *on("n", pod("x"), pod("y")))
        world.run(*members("g", 3, **VIP)).send(node("n", 4))
        assert [each.refusal.code for each in world.advice("g-2").reasons] == ["WaitingForVictims"]
        world.engine.check()

    def test_a_gang_evicts_within_one_domain(self):
        running = self.spread_over_all([pod("x", priority=5), pod("y", priority=5), pod("z")])
        gang = members("g", 2, topology=TopologyConstraint("rack", True), **VIP)
        assert sorted(World(*self.NODES, group("g", 2), *running).run(*gang).evicted) == ["x", "y"]

    def test_room_is_made_for_members_that_do_not_exist_yet(self):
        spark = task_groups("s", driver=(1, 1), executor=(2, 1))
        world = World(*self.NODES, *self.spread_over_all([pod("x"), pod("y"), pod("z")]))
        world.run(spark("driver", **VIP)).victims_leave().run(pod("thief"))
        assert (len(world.evicted), list(world.running)) == (3, ["s-driver0"])


def leaf(name, owed=0, **properties):
    listed = ", ".join(f"{key.replace('_', '.')}: {value}" for key, value in properties.items())
    resources = f"resources: {{guaranteed: {{vcore: {owed}}}}}, " if owed else ""
    return f"{{name: {name}, {resources}properties: {{{listed}}}}}"


class TestByTheLaws:
    """Queue a fills a node of 8 CPUs, and queue b asks for 6 of them, one at a time."""

    @pytest.mark.parametrize(
        ("a", "b", "priority", "count"),
        [
            (leaf("a"), leaf("b", 4), 0, 4),
            (leaf("a", 6), leaf("b", 4), 0, 2),
            (leaf("a", 8), leaf("b", 4), 0, 0),
            (leaf("a"), leaf("b"), 9, 0),
            (leaf("a"), leaf("b", 4), -1, 0),
            (leaf("a", priority_offset=1), leaf("b", 4), 0, 0),
            (leaf("a", priority_offset=1), leaf("b", 4, priority_offset=2), -1, 4),
            (leaf("a"), leaf("b", 4, priority_policy="fence", priority_offset=-1), 9, 0),
            (leaf("a", priority_policy="fence", priority_offset=-5), leaf("b", 4), -5, 4),
            (leaf("a", preemption_policy="disabled"), leaf("b", 4), 0, 0),
            (leaf("a", preemption_policy="fence"), leaf("b", 4), 0, 4),
            (leaf("a"), leaf("b", 4, preemption_policy="fence"), 0, 0),
        ],
    )
    def test_how_many_are_evicted(self, a, b, priority, count):
        world = World(node("n"), queues(f"{a}, {b}"), *jobs("a", 8, "a", on="n"))
        world.run(*jobs("b", 6, "b", priority=priority))
        assert world.run(seconds=29).evicted == []
        assert len(world.run(seconds=1).evicted) == count
        world.victims_leave().run(seconds=100)
        assert (len(world.evicted), sum(name[0] == "b" for name in world.running)) == (count, count)

    def test_priority_alone_evicts_nothing_within_a_queue(self):
        world = World(node("n"), queues(leaf("a", 100)), job("low", "a", cpu=8, on="n"))
        assert world.run(job("vip", "a", **VIP)).run(seconds=60).evicted == []

    def test_the_file_can_turn_it_off(self):
        tree = queues(f"{leaf('a')}, {leaf('b', 4)}", more="preemption: {enabled: false}")
        world = World(node("n"), tree, job("x", "a", cpu=8, on="n"))
        assert world.run(job("p", "b")).run(seconds=60).evicted == []

    def test_no_eviction_leaves_a_queue_below_its_guarantee(self):
        running = job("big", "a", cpu=4, on="n"), job("small", "b", on="n")
        world = World(node("n"), queues(f"{leaf('a', 3)}, {leaf('b', 5)}"), *running)
        assert world.run(job("p", "b", cpu=4)).run(seconds=600).evicted == []

    def test_a_surplus_is_not_wasted_on_a_cheap_victim_that_is_too_small(self):
        running = (
            job("s", "a", priority=-2),
            job("l", "a", cpu=3, priority=-1),
            job("z", "a", cpu=4),
        )
        world = World(node("n"), queues(f"{leaf('a', 5)}, {leaf('b', 3)}"), *on("n", *running))
        assert world.run(job("p", "b", cpu=3)).run(seconds=30).evicted == ["l"]

    def test_a_gang_in_two_queues_does_not_take_their_parent_below_its_guarantee(self):
        parent = "{name: p, resources: {guaranteed: {vcore: 4}}, queues: [{name: a}, {name: b}]}"
        gang = [
            replace(member, submission=job(member.name, queue).submission)
            for member, queue in zip(members("g", 2, cpu=4, on="n"), ("p.a", "p.b"), strict=True)
        ]
        world = World(node("n"), queues(f"{parent}, {leaf('c', 4)}"), group("g", 2), *gang)
        assert world.run(job("p", "c")).run(seconds=30).evicted == []

    def test_pods_that_no_victim_could_help_cost_one_attempt_whatever_their_queues(
        self, monkeypatch
    ):
        tree = queues(", ".join(leaf(f"q{n}", 4) for n in range(20)))
        world = World(node("n"), tree, job("x", "q0", cpu=8, on="n", priority=1))
        attempts, world.engine.check = Mock(wraps=ByGuarantee.victim_queues), lambda: None
        monkeypatch.setattr(ByGuarantee, "victim_queues", lambda *given: attempts(*given))
        world.run(*(job(f"p{n}", f"q{n}") for n in range(1, 20))).run(seconds=30)
        assert attempts.call_count == 1
        steps = world.engine.steps
        assert world.run(seconds=100).engine.steps == steps

    def test_they_are_all_tried_again_once_a_victim_comes_within_reach(self):
        tree = queues(f"{leaf('a')}, {leaf('b', 4)}, {leaf('c', 4)}")
        running = jobs("web", 2, "a", cpu=4, on="n", labels=WEB)
        world = World(node("n"), tree, budget(0), *running)
        world.run(job("ahead", "b", cpu=4), job("p", "b", cpu=4), job("q", "c", cpu=4))
        world.run(seconds=30).run(PodGone("ahead")).run(seconds=100)
        assert list(world.run(budget(2)).run(seconds=15).victims_leave().running) == ["p", "q"]

    def test_room_that_is_merely_held_does_not_keep_a_queue_at_its_guarantee(self):
        spark = task_groups("s", driver=(1, 1), executor=(1, 4))
        world = World(node("n"), queues(f"{leaf('a', 4)}, {leaf('b', 4)}"))
        world.run(job("x", "a", cpu=3), spark("driver", queue="root.a")).run(job("p", "b"))
        assert world.run(seconds=30).evicted == []

    def test_a_queue_above_its_guarantee_does_not_evict_a_best_effort_pod(self):
        tree = queues(f"{leaf('a', 1)}, {leaf('b', 2)}, {leaf('spare')}")
        running = job("x", "a", cpu=2.5, on="n"), job("y", "spare", cpu=0.5, on="n")
        assert (
            World(node("n", 3), tree, *running).run(job("p", "a", cpu=0.5)).run(seconds=99).evicted
            == []
        )

    def test_the_victims_replacement_does_not_win_the_room_back(self):
        tree = queues(f"{leaf('a')}, {leaf('b', 8, priority_offset=10)}")
        running = job("x", "a", cpu=4, on="n"), job("y", "a", cpu=4, on="n")
        world = World(node("n"), tree, *running).run(job("p", "b", cpu=8)).run(seconds=30)
        world.run(PodGone("x"), job("x2", "a", cpu=4, priority=5)).victims_leave().run(seconds=600)
        assert (list(world.running), len(world.evicted)) == (["p"], 2)

    def test_a_parent_at_its_maximum_confines_the_search_and_frees_quota(self):
        inner = f"{leaf('a')}, {leaf('b', 2)}"
        tree = queues(
            f"{{name: p, resources: {{max: {{vcore: 4}}}}, queues: [{inner}]}}, {leaf('out')}"
        )
        running = *jobs("a", 4, "p.a", on="m"), job("outside", "out", on="n", priority=-9)
        world = World(node("m", 4), node("n"), tree, *running).run(job("p", "p.b", cpu=2))
        assert sorted(world.run(seconds=30).evicted) == ["a2", "a3"]
        assert "p" in world.run(job("again", "p.a")).victims_leave().running

    def test_a_queue_is_shrunk_to_a_lowered_maximum_after_its_delay(self):
        def tree(cpus):
            bounds = f"resources: {{max: {{vcore: {cpus}}}}}"
            text = f"{{name: a, {bounds}, properties: {{quota.preemption.delay: 20s}}}}"
            return queues(text, more="preemption: {quotapreemptionenabled: true}")

        world = World(node("n"), tree(4), *jobs("a", 4, "a", on="n")).run().run(tree(2))
        assert world.run(seconds=19).evicted == []
        assert world.run(seconds=1).run(seconds=100).evicted == ["a3", "a2"]


def test_a_hold_lets_no_other_pod_of_its_application_past_maxapplications():
    config = queues("{name: a, maxapplications: 1, resources: {guaranteed: {vcore: 4}}}, {name: b}")
    leaving = job("leaving", "a", on="n", terminating=True)
    world = World(config, node("n", 8), job("other", "b", on="n")).run(leaving)
    world.run(*jobs("new", 2, "a", application="new", created=0)).run(seconds=31)
    assert (world.running, world.why("new0")) == ({"other": "n"}, ["WaitingForVictims"])
    assert list(world.victims_leave().running) == ["new0", "new1", "other"]


def test_nothing_is_kept_of_pods_that_waited_for_a_victim_and_left():
    def groups():
        gc.collect()
        return sum(type(each) is ParkedGroup for each in gc.get_objects())

    world, before = World(node("a", 40), pod("equal", 40, on="a")).run(), groups()
    waiting = [pod(f"p{size}", size) for size in range(1, 21)]
    world.run(*waiting)
    assert groups() == before + len(waiting)
    world.run(*(PodGone(each.uid) for each in waiting))
    assert groups() == before


@pytest.mark.parametrize("minimum", [2, 3])
def test_members_that_preempted_alone_leave_no_nomination_once_they_must_start_together(minimum):
    started = on("home", *members("g", minimum, cpu=1, **VIP))
    low = [pod(f"low-{it}", 4, on=it) for it in "abc"]
    world = World(node("home", minimum), *(node(it, 4) for it in "abc"), group("g", minimum))
    world.run(*started, *low).run(*members("g", 2, start=10, cpu=4, **VIP))
    assert len(world.engine.reservations.nominations) == 2
    world.run(*(PodGone(each.uid) for each in started))
    world.run(*members("g", minimum - 2, start=20, cpu=4, **VIP))
    world.victims_leave().victims_leave()
    assert len([uid for uid in world.running if uid.startswith("g-")]) == minimum
    assert len(world.evicted) == minimum
    assert not world.engine.reservations.nominations
