"""The node that comes nearest to fitting a pod, all that it lacks, and who holds that."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from berth.engine.cache import Cache
from berth.engine.search import Search
from berth.fit.predicates import Miss, Predicate
from berth.model.pod import Pod
from berth.model.refusal import NearestMiss, Shortfall
from berth.model.resources import describe_amount
from berth.model.words import first_few


class Lack(NamedTuple):
    """One rule that a node fails, or that rejects the pod."""

    code: str
    problem: str
    miss: Miss
    holders: list[Pod]
    """Few pods whose leaving would close the gap."""

    @property
    def shortfall(self) -> Shortfall:
        names = tuple(pod.full_name for pod in self.holders)
        return Shortfall(self.code, self.problem + held_by(names), "", names, hint=self.miss.hint)


class Misses(NamedTuple):
    """All that one node lacks; without a node, why the pod is rejected."""

    node: str | None
    lacks: list[Lack]

    @property
    def told(self) -> NearestMiss | None:
        """Without what would only repeat a reason."""
        shortfalls = tuple(
            dict.fromkeys(each.shortfall for each in self.lacks if each.miss.problem)
        )
        return NearestMiss(self.node, shortfalls) if shortfalls else None

    @property
    def problem(self) -> str:
        """All in one: `n1 lacks 2 cpu and 1 GPU`."""
        lead, problems = f"{self.node} lacks ", dict.fromkeys(each.problem for each in self.lacks)
        amounts = [each.removeprefix(lead) for each in problems if each.startswith(lead)]
        others = [each for each in problems if not each.startswith(lead)]
        return "; ".join(others + [lead + " and ".join(amounts)] * bool(amounts))


def held_by(names: tuple[str, ...]) -> str:
    return f", held by {first_few(names)}" if names else ""


def misses(
    cache: Cache, search: Search, predicates: list[Predicate], column: int | None = None
) -> Misses:
    """On `column`, or else on the nearest node."""
    table = cache.cluster.table
    if rejection := next((each for each in predicates if each.is_rejection), None):
        refusal, miss = rejection.refusal(table.occupied), rejection.miss(0)
        problem = miss.problem or refusal.message
        return Misses(None, [Lack(refusal.code, problem, miss, _holders(cache, "", miss))])
    if not table.columns:
        return Misses(None, [])
    if column is None:
        column = _nearest(cache, predicates)
    node, lacks = table.node(column).name, []
    only_this = np.arange(table.width) == column
    for predicate in (each for each in predicates if not each.passes[column]):
        miss = predicate.miss(column)
        problem, amount = f"{node} {miss.problem}", miss.amount
        is_small = amount and amount.in_all is not None and amount.in_all < amount.wanted
        if (
            amount
            and is_small
            and predicate.hopeless
            and predicate.hopeless()[table.occupied].all()
        ):
            wanted = describe_amount(amount.resource, amount.wanted, amount.in_all)
            problem = f"no node has {wanted}: {problem}" if amount.in_all else problem
        code = predicate.refusal(only_this).code
        lacks.append(Lack(code, problem, miss, _holders(cache, node, miss)))
    if not lacks and (veto := search.vetoes.get(column)):
        refusal = veto.refusal
        lacks.append(Lack(refusal.code, f"{node}: {refusal.message}", Miss(refusal.message), []))
    return Misses(node, lacks)


def fewest(shares: Iterable[tuple[float, Pod]], gap: float) -> list[Pod]:
    """Few pods that would close the gap: the largest, then the smallest that does the rest."""
    ranked = sorted((it for it in shares if it[0]), key=lambda it: (-it[0], it[1].full_name))
    chosen: list[Pod] = []
    for position, (share, pod) in enumerate(ranked):
        if share >= gap:
            enough = (each for each in ranked[position:] if each[0] >= gap)
            return [*chosen, min(enough, key=lambda each: each[0])[1]]
        chosen.append(pod)
        gap -= share
    return chosen


def _nearest(cache: Cache, predicates: list[Predicate]) -> int:
    distance = np.zeros(cache.cluster.table.width)
    for predicate in predicates:
        # A failed predicate weighs 1, plus the part of the need that is missing.
        weight = 2 - np.minimum(predicate.part(), 1) if predicate.part else 2
        distance += ~predicate.passes * weight
        if predicate.hopeless is not None:
            distance += predicate.hopeless() * 2 * len(predicates)
    return cache.cluster.table.highest(-distance)


def _holders(cache: Cache, node: str, miss: Miss) -> list[Pod]:
    if miss.blame is None:
        return []
    nodes = [node] if miss.around is None else cache.cluster.table.named(miss.around)
    pods = [assignment.pod for name in nodes for assignment in cache.on(name)]
    pods += [held.pod for uid in miss.suspects if (held := cache.assignments.get(uid))]
    return fewest(((miss.blame(pod), pod) for pod in pods), miss.gap)
