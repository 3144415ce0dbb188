"""Topology spread constraints."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from berth.fit import edits
from berth.fit.capacity import Capacity, Order, SharedLimit
from berth.fit.columns import Floats, Integers, Mask, Memo
from berth.fit.hints import Changed, QueueingHints
from berth.fit.labels import LabelFilter
from berth.fit.ledger import Filter, NodeChange
from berth.fit.pod_index import ARRIVES, LEAVES, PodSelectorIndex, Query, hints
from berth.fit.predicates import Edit, Miss, Predicate
from berth.fit.table import NodeTable
from berth.fit.taints import TaintFilter, Tolerations
from berth.model.demand import Demand, NodeAffinity, PodSet, Spread
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.selectors import NOTHING

_CODE = "PodTopologySpread"
_RETAINTED = object()
_RESHAPED = (Changed.NODE_LABELS, Changed.NODE_REMOVED, _RETAINTED)


class Scope(NamedTuple):
    """Decides which nodes, and so which domains, a constraint counts."""

    key: str
    all_keys: tuple[str, ...]
    """A node must have the keys of all the pod's constraints to count for any."""
    affinity: NodeAffinity | None
    tolerations: Tolerations | None


class Rule(NamedTuple):
    """One spread constraint, resolved for one pod."""

    spread: Spread
    scope: Scope
    counted: PodSet
    counts_itself: bool
    members: Literal["none", "alike", "unlike", "foreign"] = "none"
    """In a gang, which members it counts: none; just those that have it; or others too. A
    `foreign` rule is another member's, and counts this one."""


class _Layout(NamedTuple):
    domain_of_node: Integers
    """0 for the nodes out of scope."""
    domains: Integers


class SpreadFilter(Filter[tuple[Rule, ...]]):
    """Passes the nodes on which a pod keeps its skews within bounds."""

    def __init__(
        self,
        table: NodeTable,
        pod_index: PodSelectorIndex,
        labels: LabelFilter,
        taints: TaintFilter,
    ) -> None:
        self._table = table
        self._pod_index = pod_index
        self._labels = labels
        self._taints = taints
        self._layouts: Memo[Scope, _Layout] = Memo(self._lay_out, limit=256)
        self._rules: Memo[tuple[Demand, str], tuple[Rule, ...]] = Memo(_rules)

    def need(self, pod: Pod) -> tuple[Rule, ...] | None:
        return (pod.demand.spread and self._rules[pod.demand, "DoNotSchedule"]) or None

    def needs_of_job(self, pods: Sequence[Pod]) -> Sequence[tuple[Rule, ...] | None]:
        needs = [self.need(pod) for pod in pods]
        if len(pods) == 1 or not any(needs):
            return needs
        together: list[list[Rule]] = [[] for _ in pods]
        for rule in dict.fromkeys(rule for need in needs for rule in need or ()):
            has = [rule in (need or ()) for need in needs]
            counted = [self._pod_index.selects_pod(rule.counted, pod) for pod in pods]
            own = rule._replace(members="alike" if has == counted else "unlike")
            for rules, is_own, is_counted in zip(together, has, counted, strict=True):
                if is_own:
                    rules.append(own if any(counted) else rule)
                elif is_counted:
                    rules.append(rule._replace(members="foreign"))
        return [tuple(rules) or None for rules in together]

    def capacity(self, need: tuple[Rule, ...], capacity: Capacity) -> None:
        capacity.exact = capacity.monotone = False
        for rule in need:
            if rule.members != "none":
                capacity.depends_on_order(Order.ANYWHERE)
            if rule.members == "foreign":
                continue
            topology, counts = self._table.domains[rule.scope.key], self._per_domain(rule)
            domains, held = self._layouts[rule.scope].domains, partial(self._counts, rule.counted)
            evened = domains if len(domains) >= rule.spread.min_domains else domains[:0]
            free = rule.spread.max_skew - counts
            capacity.nodes &= topology.labelled
            if rule.members == "alike":
                capacity.shared.append(
                    SharedLimit(rule, 1, free, topology.of_node, held, None, evened, counts)
                )
            elif rule.members == "none":
                free += (counts[evened].min() if len(evened) else 0) - rule.counts_itself
                capacity.needs_clear(SharedLimit(rule, 0, free, topology.of_node, held))

    def _counts(self, counted: PodSet, pod: Pod, *_: object) -> bool:
        return not pod.terminating and self._pod_index.selects_pod(counted, pod)

    def is_local(self, need: tuple[Rule, ...]) -> bool:
        return False

    def predicates(self, need: tuple[Rule, ...]) -> Iterable[Predicate]:
        for rule in need:
            yield self._has_label(rule.scope.key)
            yield self._within_skew(rule)

    def observe(self, change: NodeChange) -> QueueingHints:
        _, old, new = change
        if not (old and new and (old.labels, old.taints) == (new.labels, new.taints)):
            self._layouts.clear()
        # Even a new taint can help: it may take the emptiest domain out of scope.
        return (_RETAINTED,) if old and new and old.taints != new.taints else ()

    def crowding(self, demand: Demand) -> list[tuple[Floats, Mask]]:
        """For each `ScheduleAnyway` constraint: pods in each node's domain, and who has one."""
        crowding = []
        for rule in self._rules[demand, "ScheduleAnyway"]:
            topology = self._table.domains[rule.scope.key]
            crowding.append((self._per_domain(rule).take(topology.of_node), topology.labelled))
        return crowding

    def _lay_out(self, scope: Scope) -> _Layout:
        nodes = np.logical_and.reduce([self._table.domains[key].labelled for key in scope.all_keys])
        if scope.affinity is not None:
            nodes &= self._labels.allowed[scope.affinity]
        if scope.tolerations is not None:
            nodes &= self._taints.tolerated[scope.tolerations]
        domain_of_node = self._table.domains[scope.key].of_node * nodes
        return _Layout(domain_of_node, np.flatnonzero(np.bincount(domain_of_node[nodes])))

    def _per_domain(self, rule: Rule) -> Floats:
        counts = self._pod_index.count(Query((rule.counted,), counts_terminating=False))
        domains = len(self._table.domains[rule.scope.key].values)
        return counts.by_domain(self._layouts[rule.scope].domain_of_node, domains)

    def _has_label(self, key: str) -> Predicate:
        labelled = self._table.domains[key].labelled
        return Predicate(
            passes=labelled,
            hints=(Changed.NODE_LABELS,),
            refusal=lambda _: Refusal(_CODE, f"needs the label {key} to spread over"),
            miss=lambda _: Miss(f"has no label {key}", f"label it with {key}"),
        )

    def _within_skew(self, rule: Rule) -> Predicate:
        spread, key = rule.spread, rule.scope.key
        topology = self._table.domains[key]
        domains = self._layouts[rule.scope].domains
        counts = self._per_domain(rule)
        too_few = len(domains) < spread.min_domains
        fewest = 0 if too_few or not len(domains) else int(counts.take(domains).min())
        most_allowed = fewest + spread.max_skew - rule.counts_itself

        def refusal(_: Mask) -> Refusal:
            if too_few:
                floor = f"only {len(domains)} of {spread.min_domains} required domains exist"
            else:
                emptiest = min(topology.values[d] or "" for d in domains if counts[d] == fewest)
                floor = f"{emptiest} has {fewest}"
            uneven = (
                f"would spread {spread.selector} over {key} with a skew above {spread.max_skew}"
            )
            return Refusal(_CODE, f"{uneven} ({floor})", curable=True)

        def miss(column: int) -> Miss:
            count = int(counts[topology.of_node[column]])
            skew = count + rule.counts_itself - fewest
            return Miss(
                f"would bring {key}={topology.value(column)} to a skew of {skew}",
                "add a domain" * too_few,
                edit=Edit(f"raise maxSkew to {skew}", partial(edits.with_skew, spread, skew)),
                blame=partial(self._counts, rule.counted),
                gap=count - most_allowed,
                around=self._layouts[rule.scope].domain_of_node == topology.of_node[column],
            )

        passes = (counts <= most_allowed).take(topology.of_node)
        watched = chain(hints(rule.counted, ARRIVES, LEAVES), _RESHAPED)
        return Predicate(passes, watched, refusal, miss)


def _rules(key: tuple[Demand, str]) -> tuple[Rule, ...]:
    demand, when_unsatisfiable = key
    chosen = [each for each in demand.spread if each.when_unsatisfiable == when_unsatisfiable]
    all_keys = tuple(spread.topology_key for spread in chosen)
    return tuple(
        Rule(
            spread,
            Scope(
                spread.topology_key,
                all_keys,
                demand.node_affinity if spread.honors_affinity else None,
                demand.tolerations if spread.honors_taints else None,
            ),
            # kube-scheduler counts no pod for an empty selector.
            PodSet(
                spread.selector if spread.selector.requirements else NOTHING, (demand.namespace,)
            ),
            spread.selector.matches(demand.labels),
        )
        for spread in chosen
    )
