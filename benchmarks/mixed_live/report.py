"""The figures of a run, and what would make them worthless."""

import math
from collections import Counter
from typing import NamedTuple

from benchmarks.mixed_live.probes import percentile
from benchmarks.mixed_live.workload import BOUND, ENDED, EVICTED
from tests.support.busy.pools import POOLS

TARGET_SECONDS = 1
NODES_A_WAITING_POD = 4
"""With fewer pods than one for so many nodes, no backlog stands."""


class Phase(NamedTuple):
    seconds: float
    probes: list
    counts: Counter
    waiting: Counter
    """At its end, by reason."""
    cpu_seconds: dict
    """By process."""

    def latency(self, percent):
        """A probe that was never bound took for ever."""
        return percentile([probe.seconds for probe in self.probes], percent)

    def total(self, how):
        return sum(self.counts[how, pool] for pool in POOLS)

    def figures(self):
        creating = [probe.created - probe.sent for probe in self.probes]
        return {
            "seconds": f"{self.seconds:.0f}",
            "probes": len(self.probes),
            "  median s": f"{self.latency(50):.3f}",
            "  99th percentile s": f"{self.latency(99):.3f}",
            "  worst s": f"{self.latency(100):.3f}",
            f"  over {TARGET_SECONDS} s": sum(it.seconds > TARGET_SECONDS for it in self.probes),
            "  refused at first": sum(bool(it.refusal) for it in self.probes),
            "  never bound": sum(it.bound == math.inf for it in self.probes),
            "  the create alone, 99th s": f"{percentile(creating, 99):.3f}",
            **{f"pods {how}": self.total(how) for how in (ENDED, BOUND, EVICTED)},
            "pods waiting at the end": self.waiting.total(),
            **{
                f"{process}, of a core": f"{seconds / self.seconds:.0%}"
                for process, seconds in self.cpu_seconds.items()
            },
        }


def _listed(counts):
    return ", ".join(f"{count} {name}" for name, count in counts)


def show(settling, steady, peak_mib):
    print(f"\n{'':30}{'Settling':>10}{'Steady':>10}")
    for (title, first), second in zip(
        settling.figures().items(), steady.figures().values(), strict=True
    ):
        print(f"{title:30}{first:>10}{second:>10}")
    print()
    for how in (ENDED, BOUND, EVICTED):
        print(f"Steady, {how}: {_listed((pool, steady.counts[how, pool]) for pool in POOLS)}.")
    print(f"Waiting after settling: {_listed(settling.waiting.most_common())}.")
    print(f"Waiting at the end: {_listed(steady.waiting.most_common())}.")
    for refusal in sorted({it.refusal for it in settling.probes + steady.probes} - {""})[:3]:
        print(f"A probe was told: {refusal}")
    print(f"The scheduler's memory peaked at {peak_mib:,.0f} MiB.")
    verdict = "met" if steady.latency(99) <= TARGET_SECONDS else "MISSED"
    print(f"Target: steady, within {TARGET_SECONDS} s at the 99th percentile, {verdict}.")


def faults(settling, steady, nodes):
    for name, phase in (("settling", settling), ("steady", steady)):
        if phase.latency(100) == math.inf:
            yield f"{name}: a probe was never bound"
        if phase.waiting.total() * NODES_A_WAITING_POD < nodes:
            yield f"{name}: only {phase.waiting.total()} pods still wait, on {nodes} nodes"
        if not phase.total(BOUND):
            yield f"{name}: no pod of the backlog was bound"
    if not settling.total(EVICTED):
        yield "settling: no pod was evicted"
