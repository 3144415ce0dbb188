"""Default shares and the choice of cores, on machines larger than the one that runs the tests."""

from dataclasses import replace

import pytest

from berth.engine.core import Engine
from berth.engine.messages import NodeSeen, Placed, PodGone, PodSeen, QueuesSeen
from berth.host.jobs.values import (
    GangSpec,
    Grant,
    Identity,
    JobHeader,
    JobRef,
    JobSpec,
    ResourceRequest,
)
from berth.host.scheduling.workstation import Workstation, running
from berth.machine.gpus import Gpu
from berth.machine.mps import Mps
from berth.model.cpus import CoreGrant, Topology
from berth.model.cpusets import format_set, parse_set
from berth.model.frozen import FrozenMap, of_type
from berth.model.links import Links
from berth.model.shares import ShareGrant

GIB = 1 << 30
ADA = Identity(1000, 100, (), "ada")


def machine(cores, *nodes):
    groups = tuple(enumerate(map(parse_set, nodes)))
    gpus = tuple(Gpu(f"GPU-{n}", n, "", 16384, n // 2, "", ()) for n in range(4))
    return Workstation(Topology(tuple(map(parse_set, cores)), groups, groups), 64 * GIB, gpus)


TWO_SOCKETS = machine([f"{n},{n + 8}" for n in range(8)], "0-3,8-11", "4-7,12-15")
HYBRID = machine(["0-1", "2-3", "4", "5"], "0-5")


@pytest.mark.parametrize(
    ("resources", "cpus", "gib"),
    [
        (ResourceRequest(), 2, 8),
        (ResourceRequest(cpus=3), 3, 16),
        (ResourceRequest(gpus=1), 4, 16),
        (ResourceRequest(gpus=4), 16, 64),
        (ResourceRequest(gpus=2, cpus=1), 1, 32),
        (ResourceRequest(gpus=1, gpu_memory=4096), 2, 4),
        (ResourceRequest(gpus=1, memory=GIB), 4, 1),
    ],
)
def test_default_shares(resources, cpus, gib):
    with_defaults = TWO_SOCKETS.with_defaults(resources)
    assert (with_defaults.cpus, with_defaults.memory) == (cpus, gib * GIB)


def job(station, number, cpus, gpus=0, gang=None):
    spec = JobSpec("j", ResourceRequest(cpus, 1 << 20, gpus), gang=gang)
    return station.pod(JobHeader(number, number, ADA, spec), JobRef(number), False)


def engine_of(station, taken="", card=None):
    """As after a restart: it knows of the running job only by its stored grant."""
    engine = Engine()
    cordons = [gpu.uuid for gpu in station.gpus if card not in (None, gpu.position)]
    engine.handle(QueuesSeen(station.default_queues()), 0)
    engine.handle(NodeSeen(station.node(cordons)), 0)
    if taken:
        stored = Grant("token", "boot", taken, taken, 1 << 20, (), False, 0)
        engine.handle(PodSeen(running(job(station, 0, 1), stored)), 0)
    return engine


def place(engine, *pods):
    decisions = [each for pod in pods for each in engine.handle(PodSeen(pod), 0)]
    while engine.busy:
        decisions += engine.decide(0)
    engine.check()
    grants = [of_type(CoreGrant, it.allotments) for it in decisions if isinstance(it, Placed)]
    return [(format_set(grant.cpus), format_set(grant.held)) for grant in grants]


@pytest.mark.parametrize(
    ("station", "count", "taken", "card", "pinned", "held"),
    [
        (TWO_SOCKETS, 1, "", None, "0", "0,8"),
        (TWO_SOCKETS, 3, "0,8", None, "1-2,9", "1-2,9-10"),
        (TWO_SOCKETS, 4, "", 3, "4-5,12-13", "4-5,12-13"),
        (TWO_SOCKETS, 4, "4-6,12-14", 3, "0,7-8,15", "0,7-8,15"),
        (HYBRID, 3, "", None, "0-1,4", "0-1,4"),
        (HYBRID, 1, "4-5", None, "0", "0-1"),
    ],
)
def test_whole_cores_near_the_card(station, count, taken, card, pinned, held):
    pod = job(station, 1, count, gpus=int(card is not None))
    assert place(engine_of(station, taken, card), pod) == [(pinned, held)]


def test_jobs_that_are_placed_together_share_no_core_and_the_next_gets_a_freed_one():
    engine = engine_of(HYBRID)
    placed = place(engine, *(job(HYBRID, number, 1) for number in range(1, 7)))
    assert [held for _, held in placed] == ["4", "5", "0-1", "2-3"]
    engine.handle(PodGone("3"), 0)
    assert place(engine) == [("0", "0-1")]


@pytest.mark.parametrize(("size", "placed"), [(4, 4), (5, 0)])
def test_a_gang_starts_only_if_each_member_gets_a_core(size, placed):
    gang = GangSpec("ring", size)
    members = [job(HYBRID, number, 1, gang=gang) for number in range(size)]
    assert len(place(engine_of(HYBRID), *members)) == placed


def cards_of(engine, pod):
    decisions = [*engine.handle(PodSeen(pod), 0), *engine.decide(0)]
    engine.check()
    [placed] = [each for each in decisions if isinstance(each, Placed)]
    return [each.card for each in of_type(ShareGrant, placed.allotments).allocations]


def test_cards_are_taken_where_cores_are_free():
    engine = engine_of(TWO_SOCKETS, taken="0-2,8-10")
    assert cards_of(engine, job(TWO_SOCKETS, 1, 4, gpus=1)) == ["GPU-2"]


def test_without_links_the_cards_share_a_numa_node():
    engine = engine_of(TWO_SOCKETS)
    assert cards_of(engine, job(TWO_SOCKETS, 1, 1, gpus=1)) == ["GPU-0"]
    assert cards_of(engine, job(TWO_SOCKETS, 2, 1, gpus=2)) == ["GPU-2", "GPU-3"]


@pytest.mark.parametrize(("gpus", "cards"), [(1, ["GPU-3"]), (2, ["GPU-2", "GPU-3"])])
def test_of_equally_linked_cards_it_takes_those_beside_the_nic(gpus, cards):
    scores = Links.of(4, lambda one, other: 1820 if one // 2 == other // 2 else 1810).scores
    station = replace(TWO_SOCKETS, links=Links(scores, FrozenMap({"mlx5_0": (10, 10, 20, 50)})))
    assert cards_of(engine_of(station), job(station, 1, 1, gpus)) == cards


def test_under_mps_a_user_is_not_starved_by_anothers_stream_of_shares():
    station = replace(TWO_SOCKETS, mps=Mps("", 0))
    engine, running_now, turns = engine_of(station), {}, []

    def submit(number, owner, now):
        spec = JobSpec("j", ResourceRequest(1, 1 << 20, 1, 1024))
        pod = station.pod(JobHeader(number, now, owner, spec), JobRef(number), False)
        return engine.handle(PodSeen(pod), now)

    for minute in range(180):  # Each job takes five minutes, and Ada submits one every minute.
        now = minute * 60
        decisions = [*submit(minute + 1, ADA, now)]
        decisions += submit(999, Identity(1001, 100, (), "bob"), now) if minute == 10 else ()
        for uid in [uid for uid, (_, end) in running_now.items() if end <= now]:
            del running_now[uid]
            decisions += engine.handle(PodGone(uid), now)
        decisions += engine.decide(now)
        while engine.busy:
            decisions += engine.decide(now)
        for pod in (each.pod for each in decisions if isinstance(each, Placed)):
            running_now[pod.uid] = pod.namespace, now + 300
            turns += [minute] if pod.namespace == "bob" else []
        assert len({user for user, _ in running_now.values()}) <= 1
    engine.check()
    assert 10 < turns[0] <= 30
