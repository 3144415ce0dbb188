"""Holds for blocked jobs. The clock starts at 1000, and a pod is named for its part."""

import random

import pytest
from msgspec.structs import replace

from berth.engine.backfill import RESERVE_AFTER
from berth.engine.backfill.reservations import LONGEST_RESERVATION, REVIEW_DELAY
from berth.engine.messages import NodeGone, ObjectGone, PodGone
from berth.engine.queries.estimates import each_alone, in_turn, reserved_start
from berth.engine.room.timeline import OVERRUN
from berth.engine.room.vacancies import MOST_BACKFILLS
from berth.model.cards import Card, Cards
from berth.model.demand import PodAffinity
from berth.model.frozen import FrozenMap
from berth.model.gangs import Gang
from berth.model.node import Taint
from berth.model.pod import Owner
from berth.model.shares import Container, ShareRequest, Shares
from berth.model.vendors import NVIDIA
from tests.support.model import node, pod, term
from tests.support.queues import World, group, job, members, queues, task_groups


def running(name, on, cpu, ends=None, **fields):
    return pod(name, cpu, on=on, time_limit=ends, started=0, **fields)


def held(world):
    holds = world.engine.state.reservations.backfills.values()
    return {place.pod.name: place.node for hold in holds for place in hold.places.values()}


def start(world, name):
    return world.engine.tasks[name].start.removesuffix(" (times are UTC)")


def half_full(ends=3600, **options):
    return World(node("n"), running("train", "n", 4, ends), **options).run(pod("big", 8))


def test_a_blocked_job_is_given_the_room_that_frees_soonest():
    world = World(node("a"), node("b"), running("a1", "a", 2, 2000), running("a2", "a", 2, 9000))
    world.run(running("b1", "b", 3, 3000), running("b2", "b", 3, 7200), pod("big", 8))
    assert held(world) == {"big": "b"}
    assert start(world, "big") == "by 02:00, after b2 ends"


def test_a_hold_that_a_pod_on_another_node_has_broken_is_given_up():
    apart = PodAffinity(forbidden=(term("zone", app="db"),))
    world = World(node("n", zone="1"), node("tiny", 1, zone="1"), running("train", "n", 4, 3600))
    world.run(pod("big", 8, pod_affinity=apart), pod("small", 2, position=1))
    assert (held(world), world.why("small")) == ({"big": "n"}, ["OutOfcpu", "RoomIsReserved"])
    world.run(running("db", "tiny", 1, labels={"app": "db"})).run(seconds=REVIEW_DELAY)
    assert (held(world), world.running["small"]) == ({}, "n")


@pytest.mark.parametrize(
    ("newcomer", "starts"),
    [
        ({"time_limit": 2600}, True),
        ({"time_limit": 2601}, False),
        ({}, False),
        ({"priority": 1}, True),
        ({"owner": Owner("DaemonSet", "agent")}, True),
    ],
)
def test_held_room_goes_only_to_who_ends_first_or_outranks(newcomer, starts):
    world = half_full().run(pod("small", 2, position=1, **newcomer))
    assert ("small" in world.running) == starts
    assert starts or world.why("small") == ["RoomIsReserved"]


def test_room_that_the_holder_does_not_need_is_free_for_all():
    world = World(node("n"), running("train", "n", 4, 3600)).run(pod("big", 6))
    world.run(pod("one", 2, position=1), pod("two", 2, position=2))
    assert list(world.running) == ["one", "train"]


def test_a_short_job_is_not_kept_waiting_by_a_long_one_of_its_size():
    world = half_full().run(pod("long", 2, position=1, time_limit=9000))
    assert "short" in world.run(pod("short", 2, position=2, time_limit=60)).running


def test_the_holder_starts_when_its_room_frees_and_the_next_in_line_gets_a_hold():
    world = World(node("n"), running("train", "n", 4, 3600))
    world.run(pod("big", 8, time_limit=600), pod("next", 7, position=1), pod("small", position=2))
    world.run(PodGone("train"), seconds=2600)
    assert (list(world.running), held(world)) == (["big"], {"next": "n"})


def test_an_early_end_brings_the_estimate_forward():
    world = World(node("n"), running("x", "n", 2, 3600), running("y", "n", 2, 7200))
    assert start(world.run(pod("big", 8)).run(PodGone("y")), "big") == "by 01:00, after x ends"


def test_without_limits_a_job_gets_its_hold_by_waiting():
    world = half_full(ends=None)
    assert not held(world.run(seconds=RESERVE_AFTER - 1))
    assert held(world.run(seconds=1)) == {"big": "n"}
    assert start(world, "big") == "unknown: train has no time limit"
    world.run(pod("small", position=1, time_limit=1))
    assert list(world.run(PodGone("train")).running) == ["big"]


def test_no_job_goes_on_naming_a_pod_that_has_gone():
    world = World(node("n"), running("timed", "n", 2, 3600), running("open", "n", 2))
    world.run(*(pod(f"big{n}", 8, position=n) for n in range(4)))
    assert start(world, "big3") == "unknown: open has no time limit"
    world.run(PodGone("open"))
    assert [start(world, f"big{n}") for n in range(4)] == ["by 01:00, after timed ends", "", "", ""]


def test_a_hold_without_progress_lapses_for_a_while():
    world = half_full(ends=None).run(seconds=RESERVE_AFTER).run(pod("small", position=1))
    assert "small" in world.run(seconds=LONGEST_RESERVATION).running
    assert held(world.run(seconds=RESERVE_AFTER)) == {"big": "n"}


def test_a_pod_that_outlives_its_limit_makes_the_start_unknown():
    world = half_full().run(seconds=2600 + OVERRUN)
    assert start(world, "big") == "unknown: train is past its time limit"


@pytest.mark.parametrize(
    ("cpu", "told"),
    [(8, "unknown: early is past its time limit"), (6, "by 02:00, after late ends")],
)
def test_an_early_pod_that_outlives_its_limit_breaks_the_promise_if_it_is_in_the_way(cpu, told):
    world = World(node("n"), running("early", "n", 2, 1500), running("late", "n", 6, 7200))
    assert start(world.run(pod("big", cpu)), "big") == "by 02:00, after late ends"
    assert start(world.run(seconds=RESERVE_AFTER), "big") == told


def test_a_pod_of_another_namespace_is_not_named():
    world = World(node("n"), running("secret", "n", 4, 3600, namespace="other")).run(pod("big", 8))
    assert start(world, "big") == "by 01:00, after a pod of another namespace ends"


@pytest.mark.parametrize(
    ("things", "big"),
    [
        ([], pod("big", 9)),
        ([node("n", taints=[Taint("gpu", "", "NoSchedule")])], pod("big", 8)),
        ([running("agent", "n", 1, owner=Owner("DaemonSet", "agent"))], pod("big", 8)),
        ([running("web", "n", 1, owner=Owner("Deployment", "web"))], pod("big", 8)),
        ([queues("{name: a, resources: {max: {vcore: 7}}}")], job("big", "a", cpu=8)),
    ],
)
def test_no_hold_goes_to_a_job_that_cannot_fit(things, big):
    world = World(node("n"), running("train", "n", 4, 3600), *things)
    assert not held(world.run(big).run(seconds=RESERVE_AFTER))


@pytest.mark.parametrize(("nodes", "holds"), [(1, 1), (7, 1), (8, 2), (24, MOST_BACKFILLS)])
def test_holds_are_capped_and_go_in_queue_order(nodes, holds):
    world = World(*(node(f"n{n}") for n in range(nodes)))
    world.send(*(running(f"r{n}", f"n{n}", 4, 3600) for n in range(nodes)))
    world.run(*(pod(f"big{n}", 8, position=n) for n in range(6)))
    assert sorted(held(world)) == [f"big{n}" for n in range(holds)]


def test_a_higher_priority_takes_the_hold_over():
    world = half_full(preemption="off").run(pod("urgent", 8, priority=1))
    assert (held(world), start(world, "big")) == ({"urgent": "n"}, "")


def test_a_job_too_large_for_an_empty_cluster_waits_without_a_hold():
    assert not held(World(node("n")).run(pod("big", 9)).run(seconds=RESERVE_AFTER))


def test_a_hold_moves_when_its_node_goes():
    world = half_full().run(node("m"), running("other", "m", 4, 7200))
    assert held(world.run(NodeGone("n"))) == {"big": "m"}


def test_a_gang_is_held_as_a_whole():
    world = World(*map(node, "abc"), group("g", 2))
    world.send(running("x", "a", 4, 3600), running("y", "b", 4, 9000), running("z", "c", 4, 7200))
    world.run(*members("g", 2, cpu=8))
    assert held(world) == {"g-0": "a", "g-1": "c"}
    assert start(world, "g-0") == start(world, "g-1") == "by 02:00, after z ends"
    world.run(PodGone("x"), pod("long", 8, position=1), pod("short", 8, position=2, time_limit=60))
    assert world.running == {"short": "a", "y": "b", "z": "c"}
    assert list(world.run(PodGone("short"), PodGone("z")).running) == ["g-0", "g-1", "y"]


def test_a_holder_that_comes_to_wait_on_quota_gives_up_its_hold():
    tree = queues("{name: a, resources: {max: {vcore: 8}}}, {name: b}")
    world = World(
        tree, node("n"), node("tiny", 1), job("train", "b", cpu=4, on="n", time_limit=9000)
    )
    assert held(world.run(job("big", "a", cpu=8))) == {"big": "n"}
    world.run(job("other", "a", on="tiny"), job("twin", "a", cpu=8, position=1))
    world.run(node("n", zone="1"))
    assert (held(world), world.why("big")) == ({}, ["QueueQuotaExceeded"])


def test_a_members_own_hold_ends_when_its_gang_must_assemble_again():
    member = task_groups("g", worker=(2, 4))
    world = World(node("a"), node("b"), running("train", "b", 6, 3600))
    world.run(member("worker", 0), member("worker", 1)).run(member("worker", 2, position=1))
    assert held(world) == {"g-worker2": "b"}
    world.run(
        node("a", cordoned=True), PodGone("g-worker0"), PodGone("g-worker1"), member("worker", 3)
    )
    assert "g-worker2" not in world.engine.state.reservations.backfills


def test_every_members_own_hold_ends_when_its_group_is_deleted():
    world = World(node("a"), node("b"), group("g", 1), running("train", "b", 6, 3600))
    world.run(*members("g", 1, cpu=4, time_limit=3600))
    world.run(*members("g", 1, start=1, cpu=9), *members("g", 1, start=2, cpu=7))
    assert held(world).keys() == {"g-2"}
    world.run(ObjectGone(Gang, ("default", "g")))
    assert (held(world), world.why("g-2")) == ({}, ["PodGroupMissing"])


def test_a_forecast_may_end_a_placeholder_before_its_member_has_a_turn():
    member = task_groups("g", driver=(1, 1), worker=(1, 4))
    world = World(node("n")).run(member("driver")).run(pod("big", 7))
    world.send(member("worker"))
    tasks = world.engine.tasks
    assert "big" in in_turn(world.engine, [tasks["big"], tasks["g-worker0"]])


def test_a_hold_does_not_keep_a_queue_from_its_guarantee():
    tree = queues("{name: a}, {name: b, resources: {guaranteed: {vcore: 6}}}")
    world = World(tree, node("n"), job("train", "a", cpu=4, on="n", time_limit=9000))
    world.run(job("big", "a", cpu=8)).run(job("owed", "b", cpu=6)).run(seconds=31)
    assert list(world.victims_leave().running) == ["owed"]


def test_a_priority_behind_a_fence_does_not_outrank_another_queues_hold():
    tree = queues("{name: a}, {name: b, properties: {priority.policy: fence}}")
    world = World(tree, node("n"), job("train", "a", cpu=4, on="n", time_limit=9000))
    world.run(job("big", "a", cpu=8)).run(job("fenced", "b", priority=9))
    assert world.why("fenced") == ["RoomIsReserved"]


def test_the_jobs_behind_the_holder_are_forecast_in_turn():
    world = World(node("n"), running("train", "n", 4, 3600))
    world.run(pod("big", 8, time_limit=3600), pod("next", 8, position=1), pod("last", position=2))
    engine = world.engine

    def told(estimates):
        return [estimates[uid].describe(0, None) for uid in ("big", "next", "last")]

    assert told(in_turn(engine, engine.tasks.values())) == [
        "within 1h, after train ends",
        "within 2h, after big ends",
        "unknown: next has no time limit",
    ]
    assert told(each_alone(engine, engine.tasks.values()))[1] == "within 1h, after train ends"
    engine.check()


def machine(number):
    cards = tuple(Card(f"n{number}-{n}", n, slots=10, memory=10) for n in range(2))
    return replace(node(f"n{number}", gpu=4), details=(Cards(FrozenMap({NVIDIA.word: cards})),))


def random_jobs(chance):
    """Each with its arrival, its pod group if it has one, and its pods. Some end early."""
    for number in range(25):
        name, limit = f"j{number}", chance.choice([60, 300, 1000, 3000])
        asks = {"cpu": chance.choice([1, 2, 3, 5, 8]), "gpu": chance.choice([0, 0, 1, 4])}
        share = ShareRequest(
            Container("main"), NVIDIA, chance.choice([1, 1, 2]), chance.choice([3, 6, 10])
        )
        details = chance.choice([(), (Shares((share,)),)])
        fields = {**asks, "time_limit": limit, "position": number, "details": details}
        size = chance.choice([0, 0, 0, 2, 3])
        things = (
            [group(name, size), *members(name, size, **fields)] if size else [pod(name, **fields)]
        )
        yield 1000 + number * 40, things


@pytest.mark.parametrize("seed", range(15))
def test_with_true_limits_no_held_job_starts_after_its_estimate(seed):
    chance = random.Random(seed)
    world = World(*map(machine, range(chance.choice([3, 4, 8]))))
    world.engine.check, check = lambda: None, world.engine.check
    arrivals, ends, promises = dict(random_jobs(chance)), {}, {}
    while arrivals or ends:
        world.now = min([*arrivals, *ends.values()])
        over = [uid for uid, end in ends.items() if end == world.now]
        world.run(*(PodGone(uid, True) for uid in over), *arrivals.pop(world.now, ()))
        ends = {uid: end for uid, end in ends.items() if uid not in over}
        for uid in sorted(world.pods.keys() - ends.keys()):
            assert world.now <= promises.get(uid, world.now)
            ends[uid] = world.now + world.pods[uid].time_limit * chance.choice([0.3, 1, 1])
        for uid, task in world.engine.tasks.items():
            if estimate := reserved_start(world.engine, task):
                promises[uid] = min(estimate.start, promises.get(uid, estimate.start))
        check()
    assert promises
    assert not world.engine.tasks
