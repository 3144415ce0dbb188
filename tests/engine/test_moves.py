"""Compaction that is carried out: which pods move, and how a move ends."""

from collections import Counter

import pytest
from msgspec.structs import replace

from berth.engine.api import Evict, EvictionFailed, NodeGone
from berth.engine.moves import search
from berth.model.frozen import FrozenMap
from berth.model.gangs import Budget, Membership, Role
from berth.model.node import CORDON, Taint
from berth.model.pod import Owner
from berth.model.selectors import EVERYTHING
from berth.model.topology import TopologyConstraint
from tests.support import moves
from tests.support.moves import NOW, Controlled, machine, running, waiting
from tests.support.queues import group, job, queues

TWO = machine("a"), machine("b")


def scattered(*more, settings=None, **fields):
    """Moving `young` loses less than moving `old`."""
    pods = running("old", 2, "a", age=7200), running("young", 3, "b", **{"age": 1800} | fields)
    return Controlled(*TWO, *more, *pods, waiting("big", 8), **(settings or {}))


class TestChoice:
    def test_the_least_work_is_lost_and_the_event_says_for_whom_and_where(self):
        world = scattered()
        assert world.moves["young"].why.message == (
            "makes room for the pod big; its replacement goes to a"
        )
        assert (world.reserved, world.why("big")) == (["a", "b"], ["WaitingForVictims"])
        assert world.all_move().running == {"big": "b", "old": "a", "young'": "a"}
        assert not world.reserved

    def test_a_checkpoint_counts_as_a_start(self):
        assert [*scattered(age=9000).moves] == ["old"]
        assert [*scattered(age=9000, terms={"checkpointed": NOW - 60}).moves] == ["young"]

    @pytest.mark.parametrize(
        "fields",
        [
            {"age": 599},
            {"allowed": False},
            {"allowed": None},
            {"terms": {"objects": True}},
            {"owner": False},
            {"owner": Owner("Job", "j"), "terms": {"survived": False}},
            {"protected": True},
        ],
    )
    def test_a_pod_that_must_stay_stays(self, fields):
        assert [*scattered(**fields).moves] == ["old"]

    @pytest.mark.parametrize(("kind", "moved"), [("StatefulSet", ["p"]), ("RayCluster", [])])
    def test_a_queue_allows_it_for_the_kinds_that_are_known_to_come_back(self, kind, moved):
        tree = queues("{name: a, properties: {berth.movable: 'true'}}, {name: b}")
        fields = {"owner": Owner(kind, "w"), "allowed": None}
        pods = (
            running(name, 2, node, submission=job(name, node).submission, **fields)
            for name, node in ("pa", "qb")
        )
        big = waiting("big", 8, submission=job("big", "b").submission)
        assert [*Controlled(*TWO, tree, *pods, big).moves] == moved

    def test_a_young_pod_moves_once_it_has_run_for_ten_minutes(self):
        pods = running("p", 2, "a", age=100), running("q", 2, "b", age=0), waiting("big", 8)
        world = Controlled(*TWO, *pods)
        assert (world.moves, world.engine.next_wake) == ({}, NOW + 500)
        assert [*world.run(seconds=500).moves] == ["p"]

    @pytest.mark.parametrize(("left", "moved"), [(500, []), (650, []), (3000, ["young"])])
    def test_it_waits_for_a_time_limit_that_is_near(self, left, moved):
        assert [*scattered(time_limit=1800 + left).moves] == moved

    def test_budgets_and_caps_hold(self):
        assert not scattered(Budget("default", "all", EVERYTHING, 0)).moves
        assert not scattered(settings={"most_for_a_job": 0}).moves
        pods = [running(name, 2, name) for name in "abc"]
        jobs = waiting("x", 8), waiting("y", 8)
        world = Controlled(*map(machine, "abc"), *pods, *jobs, most_an_hour=1).all_move()
        assert len(world.run(seconds=3599).moves) == 1
        assert {"x", "y"} <= world.run(seconds=1).all_move().running.keys()

    def test_a_report_moves_nothing_needs_no_consent_and_goes_when_it_is_untrue(self):
        world = scattered(settings={"mode": "report"}, allowed=None)
        assert (world.moves, world.told["big"][-1].refusal.message) == (
            {},
            "would fit after 1 move, losing at most 2 GPU hours: young from b to a",
        )
        world.run(running("more", 5, "a"), seconds=60)
        assert world.why("big") == ["OutOfnvidia.com/gpu"]

    def test_a_report_is_part_of_the_advice_and_goes_when_the_job_has_preempted(self):
        world = scattered(settings={"mode": "report"})
        assert world.advice("big").reasons[-1].refusal.code == "WouldFitAfterMoves"
        assert world.run(waiting("big", 8, priority=5)).why("big") == ["WaitingForVictims"]

    def test_a_report_names_no_pod_of_another_namespace(self):
        world = scattered(settings={"mode": "report"}, namespace="other")
        assert "young" not in world.told["big"][-1].refusal.message

    @pytest.mark.parametrize("first", [0, 100])
    def test_the_work_lost_is_brute_forces(self, first):
        counts = Counter(map(moves.verdict, range(first, first + 100)))
        assert counts.keys() == {"free", "moves", "blocked"}

    def test_the_search_for_large_clusters_is_safe_and_nearly_as_good(self, monkeypatch):
        monkeypatch.setattr(search, "_FEW_PODS", 0)
        counts = Counter(map(moves.verdict, range(200)))
        assert counts.keys() <= {"free", "moves", "blocked", "MISSED", "WRONG COST"}
        assert counts["moves"] > 3 * (counts["MISSED"] + counts["WRONG COST"])


class TestCarryingOut:
    def test_nobody_else_gets_either_place(self):
        world = scattered().run(waiting("vip", 6, priority=9, preempts=False), waiting("x", 4))
        assert {"x", "vip"}.isdisjoint(world.running)
        assert "x" not in world.ends("vip").victims_leave().running
        assert world.replacements_come().running["young'"] == "a"

    def test_a_replacement_that_comes_early_starts_at_once(self):
        assert scattered().replacements_come().running["young'"] == "a"

    def test_a_replacement_keeps_its_quota(self):
        tree = queues("{name: a, resources: {max: {nvidia.com/gpu: 3}}}, {name: b}")
        pods = [
            running("p", 3, "b", submission=job("p", "a").submission),
            running("q", 4, "a", submission=job("q", "b").submission),
            waiting("rival", 1, submission=job("rival", "a").submission),
            waiting("big", 8, submission=job("big", "b").submission),
        ]
        world = Controlled(*TWO, tree, *pods).victims_leave().run(seconds=100).replacements_come()
        assert world.running == {"big": "b", "p'": "a", "q": "a"}

    def test_a_refused_eviction_leaves_nothing_reserved(self):
        world = Controlled(*TWO, running("p", 2, "a"), running("q", 7, "b", allowed=False))
        world.run(replace(world.pods["q"], demand=waiting("q", 6).demand))
        world._carry_out = lambda decision: None
        assert world.run(waiting("big", 8)).reserved == ["a", "b"]
        assert not world.run(EvictionFailed("p")).run(seconds=30).reserved

    def test_after_a_refusal_another_pod_is_tried_and_later_the_same(self):
        world = Controlled(*TWO, running("p", 2, "a"), running("q", 3, "b"))
        asked = []
        world._carry_out = lambda it: isinstance(it, Evict) and asked.append(it.pod.name)
        world.run(waiting("big", 8)).run(seconds=10)
        world.run(EvictionFailed("p")).run(seconds=10).run(seconds=10)
        assert asked == ["p", "q"]
        world.run(EvictionFailed("q")).run(seconds=10).run(seconds=30).run(seconds=10)
        assert asked == ["p", "q", "p"]

    def test_a_replacement_keeps_its_room_until_its_own_pod_group_has_come(self):
        """Under KAI, each of a Deployment's pods has one, which names its queue."""
        old = {"membership": Membership("pg-old")}
        world = scattered(group("pg-old", 1), **old).victims_leave()
        new = waiting("new", 3, owner=Owner("Deployment", "young"), membership=Membership("pg-new"))
        world.run(waiting("x", 6, priority=1, preempts=False), new)
        world.run(group("pg-new", 1, queue="root.default"))
        assert (world.running, world.reserved) == ({"big": "b", "new": "a", "old": "a"}, [])

    @pytest.mark.parametrize("minimum", [1, 2, 3])
    @pytest.mark.parametrize("has_templates", [False, True])
    def test_members_above_a_gangs_minimum_keep_their_room(self, minimum, has_templates):
        role = Role("", minimum, waiting("", 1).demand if has_templates else None)
        fields = {"membership": Membership("g"), "owner": Owner("StatefulSet", "g")}
        pods = [running(f"g{n}", 1, "a", **fields) for n in range(3)]
        others = running("p", 5, "b", allowed=False), waiting("big", 8)
        world = Controlled(*TWO, group("g", minimum, roles=(role,)), *pods, *others)
        world.victims_leave().run(waiting("x", 1, priority=1, preempts=False))
        world.run(*(replace(it, uid=f"{it.uid}'", node=None) for it in pods))
        assert (world.running.keys(), world.reserved) == ({"big", "p", "g0'", "g1'", "g2'"}, [])

    def test_room_for_a_replacement_that_never_comes_is_given_up(self):
        world = scattered().victims_leave().run(waiting("x", 6))
        assert "x" not in world.run(seconds=119).running
        assert (world.run(seconds=1).running["x"], world.reserved) == ("a", [])

    def test_no_pod_moves_twice_for_one_job(self):
        world = Controlled(*TWO, running("p", 2, "a"), running("q", 2, "b", allowed=None))
        world.run(waiting("big", 8), seconds=1).run(running("squatter", 1, "a", allowed=False))
        world.all_move().run(seconds=700).ends("q")
        world.run(replace(world.pods["p'"], started=NOW), seconds=700).run(seconds=700)
        assert ([*world.moves], "big" in world.running) == (["p"], False)

    @pytest.mark.parametrize("keeps_names", [False, True])
    def test_a_gang_moves_whole_and_its_room_waits_for_all_members(self, keeps_names):
        fields = {"membership": Membership("g"), "owner": Owner("StatefulSet", "g")}
        pods = running("g0", 2, "a", **fields), running("g1", 2, "b", **fields)
        others = running("p", 4, "c", allowed=False), waiting("x", 8), waiting("y", 8)
        world = Controlled(*map(machine, "abc"), group("g", 2), *pods, keeps_names=keeps_names)
        world.run(*others).victims_leave().replacements_come(1).run(waiting("small", 1))
        assert world.moves.keys() == {"g0", "g1"}
        world.replacements_come().run(seconds=10).all_move()
        assert {"g0'", "g1'", "x"} <= world.running.keys()
        assert not world.reserved

    def test_room_is_made_for_a_gang(self):
        pods = [running(name, 2, name) for name in "abc"]
        members = [waiting(f"m{n}", 8, membership=Membership("g")) for n in range(2)]
        world = Controlled(*map(machine, "abc"), *pods, group("g", 2), *members).all_move()
        assert (len(world.moves), len(world.running)) == (2, 5)


class TestNotice:
    def test_the_eviction_comes_at_its_end(self):
        world = scattered(terms={"notice": 90}).run(seconds=89)
        assert (world.notices, world.moves) == ({"young": NOW + 90}, {})
        assert world.run(seconds=1).all_move().running["big"] == "b"

    def test_a_checkpoint_ends_it_early(self):
        world = scattered(terms={"notice": 90}).run(seconds=5)
        pod = world.pods["young"]
        world.run(replace(pod, disruption=replace(pod.disruption, checkpointed=NOW + 4)))
        assert [*world.moves] == ["young"]

    def test_it_is_called_off_if_the_job_has_gone(self):
        world = scattered(terms={"notice": 90}).ends("big").run(seconds=90)
        assert (world.notices, world.moves, world.reserved) == ({"young": None}, {}, [])

    @pytest.mark.parametrize("node", "ab")
    @pytest.mark.parametrize("is_deleted", [False, True])
    def test_it_is_called_off_if_either_place_has_gone(self, node, is_deleted):
        change = (
            NodeGone(node) if is_deleted else machine(node, taints=(Taint("x", "", "NoSchedule"),))
        )
        world = scattered(terms={"notice": 90}).run(change).run(seconds=90)
        assert "young" not in world.moves
        assert world.notices["young"] is None

    def test_a_gangs_members_wait_for_each_other_and_stay_together(self):
        def given_notice():
            fields = {"membership": Membership("g"), "owner": Owner("StatefulSet", "g")}
            notices = enumerate([0, 60, 90])
            pods = (running(f"g{n}", 1, "a", terms={"notice": it}, **fields) for n, it in notices)
            others = running("p", 5, "b", allowed=False), waiting("big", 8)
            return saved(Controlled(*TWO, group("g", 3), *pods, *others), "g1")

        def saved(world, name):
            pod = world.pods[name]
            return world.run(replace(pod, disruption=replace(pod.disruption, checkpointed=NOW)))

        assert not given_notice().run(seconds=89).moves
        assert len(given_notice().run(seconds=90).moves) == 3
        assert len(saved(given_notice(), "g2").moves) == 3
        assert not given_notice().ends("big").run(seconds=90).moves

    def test_a_gang_may_still_go_to_another_domain(self):
        nodes = (machine(it, labels=FrozenMap({"rack": it})) for it in "ab")
        fields = {
            "membership": Membership("g", "", (TopologyConstraint("rack", True),)),
            "terms": {"notice": 9},
        }
        pods = [running(f"g{n}", 1, "a", **fields) for n in range(2)]
        others = running("p", 5, "b", allowed=False), waiting("big", 8)
        assert len(Controlled(*nodes, group("g", 2), *pods, *others).run(seconds=9).moves) == 2

    def test_a_victim_gets_it_too_and_one_that_objects_goes_last_among_equals(self):
        terms = {"notice": 30, "objects": True}
        pods = (
            running("p", 8, "a", terms=terms),
            running("q", 8, "b"),
            running("r", 8, "c", priority=1),
        )
        world = Controlled(*map(machine, "abc"), *pods, waiting("x", 8, priority=5), mode="off")
        assert world.run(waiting("y", 8, priority=5)).evicted == ["q"]
        assert world.run(seconds=30).evicted == ["q", "p"]


class TestEmptying:
    @pytest.mark.parametrize(
        "fields",
        [
            {"cordoned": True, "taints": (CORDON,)},
            {"taints": (Taint("DeletionCandidateOfClusterAutoscaler", "1", "PreferNoSchedule"),)},
        ],
    )
    def test_what_may_and_can_leave_a_node_does(self, fields):
        pods = running("p", 3, "a"), running("q", 2, "a", allowed=None), running("r", 3, "a")
        world = Controlled(*TWO, *pods, running("s", 4, "b")).run(machine("a", **fields))
        assert world.moves["p"].why.message == "empties the node a; its replacement goes to b"
        assert world.all_move().running == {"p'": "b", "q": "a", "r": "a", "s": "b"}

    def test_nodes_that_cannot_be_emptied_hold_up_no_other(self):
        stuck = [f"a{n}" for n in range(70)]
        pods = [running(it, 1, it, allowed=None) for it in stuck]
        world = Controlled(*map(machine, [*stuck, "y", "z"]), empty_below=0.5)
        world.engine.check = lambda: None
        world.run(*pods, running("p", 2, "y"), running("q", 5, "z"), seconds=10)
        assert [*world.moves] == ["p"]

    def test_little_used_nodes_are_emptied_into_fuller_ones_until_it_comes_to_rest(self):
        pods = [running(name, gpus, name) for name, gpus in zip("abcd", (1, 2, 3, 6), strict=True)]
        world = Controlled(*map(machine, "abcde"), *pods, empty_below=0.5)
        for _ in range(8):
            world.all_move().run(seconds=1000)
        assert len(set(world.running.values())) == 2
        assert (len(world.running), world.engine.next_wake) == (4, None)
