"""Random clusters and events: the cache stay whole, and no shortcut changes an answer."""

import functools
import itertools
import operator
import random

import numpy as np
import pytest
from msgspec.structs import replace

from berth.engine.messages import NodeGone, ObjectGone, ObjectSeen, Placed, PodGone
from berth.fit.cpus.hints import _intersections
from berth.fit.cpus.picker import Picker
from berth.model.cpus import Machine, Report, StaleAgent
from berth.model.cpusets import format_set, members, parse_set, set_of
from berth.model.frozen import FrozenMap, of_type
from tests.support import cores, machines, model
from tests.support.machines import GPU, static
from tests.support.model import Bench

OPTIONS = ["full-pcpus-only", "distribute-cpus-across-numa", "prefer-align-cpus-by-uncorecache"]
POLICIES = ["none", "best-effort", "restricted", "single-numa-node"]
SHAPES = [(1, 1, 8), (2, 2, 8), (2, 4, 8), (2, 1, 8, 1)]


def random_node(chance, name):
    if chance.random() < 0.1:
        return model.node(name)
    shape = chance.choice(SHAPES)
    kubelet = static(
        *chance.sample(OPTIONS, chance.randint(0, 1)),
        policy=chance.choice(POLICIES),
        scope=chance.choice(["container", "pod"]),
    )
    kinds = chance.sample([(GPU, 2), ("memory", 2**31)], chance.randint(0, 2))
    stock = {kind: dict.fromkeys(range(shape[1]), amount) for kind, amount in kinds}
    return cores.node(name, kubelet, {}, stock, rows=machines.machine(*shape))


def random_pod(chance, name):
    def container():
        limits = {
            "cpu": chance.choice(["500m", *"1222346"]),
            "memory": chance.choice(["1Mi", "1Gi"]),
        }
        return limits | ({GPU: chance.choice("0112")} if chance.random() < 0.2 else {})

    init = [container() for _ in range(chance.choice([0, 0, 1]))]
    main = [container() for _ in range(chance.choice([1, 1, 2]))]
    return cores.pod(name, *main, init=init, sidecars=[0] * chance.randint(0, 1))


def reported(node, placed):
    """The node, once its agent has reported the pod just as it was predicted."""
    if not placed.allotments or (report := of_type(Report, node.details)) is None:
        return node
    entry = {placed.pod.uid: replace(placed.allotments[0], reported=True)}
    return replace(node, details=(node.details[0], Report(FrozenMap(report.pods | entry))))


@pytest.mark.parametrize("seed", range(12))
def test_any_events_leave_the_cache_whole_and_the_screen_sound(seed):
    chance = random.Random(seed)
    bench = Bench(*(random_node(chance, name) for name in "abc"))
    engine, table, assumed = bench.engine, bench.engine.cluster.table, []
    for number in range(40):
        roll, name = chance.random(), chance.choice("abcd")
        if roll < 0.5:
            events = [random_pod(chance, f"p-{number}")]
        elif roll < 0.7 and assumed and (node := table.get((placed := assumed.pop()).node)):
            events = [replace(placed.pod, node=node.name), reported(node, placed)]
            events = chance.sample(events, chance.randint(1, 2))
        elif roll < 0.85:
            events = [PodGone(f"p-{chance.randint(0, number)}")]
        else:
            stale = [ObjectSeen(StaleAgent(name)), ObjectGone(StaleAgent, name)]
            events = [chance.choice([random_node(chance, name), NodeGone(name), *stale])]
        assumed += [each for each in bench.settle(*events) if isinstance(each, Placed)]
        if need := engine.cluster.cpus.need(random_pod(chance, "probe")):
            screened, exact = table.occupied.copy(), table.occupied.copy()
            engine.cluster.cpus.screen(need, screened)
            for predicate in engine.cluster.cpus.predicates(need):
                exact &= predicate.passes
            assert not np.any(exact & ~screened)


@pytest.mark.parametrize("seed", range(20))
def test_intersections_are_those_that_trying_every_combination_finds(seed):
    chance = random.Random(seed)
    choices = [chance.sample(range(1, 32), chance.randint(1, 6)) for _ in range(3)]
    tried = {functools.reduce(operator.and_, each) for each in itertools.product(*choices)}
    assert set(_intersections(choices, 31)) == tried - {0}


@pytest.mark.parametrize("shape", [*SHAPES, (2, 8, 32, 4)])
@pytest.mark.parametrize("option", [{}, {"by_cache": True}, {"across_cores": True}])
def test_the_picker_takes_exactly_what_is_asked_from_what_is_free(shape, option):
    chance = random.Random(0)
    rows = machines.machine(*shape, l3_cores=2)
    picker = Picker(of_type(Machine, cores.node("n", {}, rows=rows).details).topology)
    for _ in range(200):
        free = set_of(chance.sample(range(len(rows)), chance.randint(1, len(rows))))
        count = chance.randint(1, free.bit_count())
        taken = picker.pack(free, count, **option)
        assert (taken.bit_count(), taken & ~free) == (count, 0)
        assert picker.pack(free, free.bit_count() + 1) == 0
        assert list(members(parse_set(format_set(taken)))) == list(members(taken))
