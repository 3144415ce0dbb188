"""A busy GPU cluster with every feature at once, and a checker for plans of it.

About 90% of its GPUs are held, as whole cards, claims and shares, under a tree of queues. About
three pods a node wait, in hundreds of shapes.

    generator   `pools` and `teams` ─► `nodes`, `running`, `waiting` and `history` add to a `draft`
    dialects    puts the queue file into Volcano's, KAI's or Koordinator's objects
    newest      writes the cluster with what Kubernetes 1.37 adds
    checker     `outcome` reads a cluster and its plan as plain figures ─► `checks`

To add a kind of waiting work, see `waiting`; to add a rule, `checks`. Nothing here imports Berth.
"""

from tests.support.busy.checks import faults
from tests.support.busy.dialects import DIALECTS, translated
from tests.support.busy.generator import OPTIONS, generate
from tests.support.busy.newest import on_newest_kubernetes
from tests.support.busy.outcome import gpus_moved

__all__ = [
    "DIALECTS",
    "OPTIONS",
    "faults",
    "generate",
    "gpus_moved",
    "on_newest_kubernetes",
    "translated",
]
