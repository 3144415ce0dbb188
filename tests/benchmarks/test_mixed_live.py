"""The live benchmark's verdict cannot be flattered by lost probes or an empty backlog."""

import math
from collections import Counter

from benchmarks.mixed_live.probes import Probe
from benchmarks.mixed_live.report import Phase, faults
from benchmarks.mixed_live.workload import BOUND, EVICTED


def phase(never_bound=0, waiting=100):
    probes = [Probe(sent=0, bound=n) for n in range(1, 101 - never_bound)]
    probes += [Probe(sent=0)] * never_bound
    counts = Counter([(BOUND, "cpu"), (EVICTED, "cpu")])
    return Phase(20, probes, counts, Counter(Unschedulable=waiting), {})


def test_a_probe_that_is_never_bound_took_for_ever():
    assert [phase().latency(percent) for percent in (50, 99, 100)] == [50, 99, 100]
    assert phase(never_bound=2).latency(99) == math.inf
    assert list(faults(phase(), phase(never_bound=1), 100)) == ["steady: a probe was never bound"]


def test_the_backlog_must_stand_to_the_end():
    assert not list(faults(phase(), phase(), 100))
    [fault] = faults(phase(), phase(waiting=10), 100)
    assert "only 10 pods still wait" in fault
