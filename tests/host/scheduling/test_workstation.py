"""Default shares and the choice of cores, on machines larger than the one that runs the tests."""

import pytest

from berth.host.jobs.values import Ask, Gpu
from berth.host.scheduling.workstation import Workstation
from berth.machine import nvml
from berth.model.cpus import Topology
from berth.model.cpusets import format_set, parse_set

GIB = 1 << 30


def machine(cores, *nodes):
    groups = tuple(enumerate(map(parse_set, nodes)))
    gpus = tuple(nvml.Gpu(f"GPU-{n}", n, "", 16384, n // 2, "", ()) for n in range(4))
    return Workstation(Topology(tuple(map(parse_set, cores)), groups, groups), 64 * GIB, gpus)


TWO_SOCKETS = machine([f"{n},{n + 8}" for n in range(8)], "0-3,8-11", "4-7,12-15")
HYBRID = machine(["0-1", "2-3", "4", "5"], "0-5")


@pytest.mark.parametrize(
    ("ask", "cpus", "gib"),
    [
        (Ask(), 2, 8),
        (Ask(cpus=3), 3, 16),
        (Ask(gpus=1), 4, 16),
        (Ask(gpus=4), 16, 64),
        (Ask(gpus=2, cpus=1), 1, 32),
        (Ask(gpus=1, gpu_memory=4096), 2, 4),
        (Ask(gpus=1, memory=GIB), 4, 1),
    ],
)
def test_default_shares(ask, cpus, gib):
    completed = TWO_SOCKETS.completed(ask)
    assert (completed.cpus, completed.memory) == (cpus, gib * GIB)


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
    gpus = [] if card is None else [Gpu(f"GPU-{card}", card, 0)]
    assert list(map(format_set, station.pick(count, parse_set(taken), gpus))) == [pinned, held]
