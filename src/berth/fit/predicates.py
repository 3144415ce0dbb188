"""One rule's verdict on all nodes, and the words for it."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from berth.fit.columns import Floats, Mask
from berth.fit.hints import QueueingHints
from berth.model.pod import Pod
from berth.model.refusal import Refusal


class Amount(NamedTuple):
    """What a pod asks of one resource, and what a node has of it."""

    resource: str
    wanted: int
    free: int
    in_all: int | None = None


class Edit(NamedTuple):
    """A change to a pod's spec, other than to an amount."""

    words: str
    apply: Callable[[Pod], Pod]


class Miss(NamedTuple):
    """How one node fails one rule. Fixes are made from it, and given only after a trial."""

    problem: str
    """Continues a sentence that starts with the node's name."""
    hint: str = ""
    """What might mend it, in a way that no trial can confirm."""
    blame: Callable[[Pod], int] | None = None
    """How much of the gap a pod's leaving would close."""
    gap: float = math.inf
    """Infinite if every blamed pod would have to leave."""
    around: Mask | None = None
    """Where the blamed pods run, if not on the node itself."""
    suspects: Iterable[str] = ()
    """For a rejection, which is about no node: the UIDs of the pods that may be to blame."""
    amount: Amount | None = None
    edit: Edit | None = None
    """After it, the node would pass this rule."""


class Predicate(NamedTuple):
    """One rule's verdict on all nodes. Words cost time, so they are made only on request."""

    passes: Mask
    hints: QueueingHints
    """The changes after which more nodes might pass."""
    refusal: Callable[[Mask], Refusal]
    """Why the given nodes fail."""
    miss: Callable[[int], Miss]
    part: Callable[[], Floats] | None = None
    """The part of the need that each node could meet."""
    hopeless: Callable[[], Mask] | None = None
    """The nodes that are of the wrong kind altogether, and so a poor choice of nearest miss."""
    seldom_changes: bool = False
    """Only a change to a node or its devices can mend it, not the coming and going of pods."""
    is_rejection: bool = False
    """The fault is the pod's, so it is given as the only reason, and counts no nodes."""


def reject(
    width: int, refusal: Refusal, hints: QueueingHints, miss: Miss | None = None
) -> Predicate:
    """A predicate for a refusal that no node could mend, such as a quota's or a missing claim's."""
    lack = miss or Miss("")
    return Predicate(
        np.zeros(width, dtype=np.bool_), hints, lambda _: refusal, lambda _: lack, is_rejection=True
    )
