"""A need's verdict on all nodes, as predicates and as a capacity."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from berth.fit.capacity import Array, Capacity, Colocation, Limit
from berth.fit.claims.allocations import Allocations
from berth.fit.claims.answers import Answers
from berth.fit.claims.extended import ALLOCATED_ELSEWHERE, ExtendedClaims, ExtendedNeed, Region
from berth.fit.claims.limits import ClaimLimits
from berth.fit.claims.matching import ClaimShape
from berth.fit.columns import Mask
from berth.fit.hints import Changed, QueueingHint
from berth.fit.labels import LabelFilter
from berth.fit.predicates import Miss, Predicate, reject
from berth.fit.table import NodeTable
from berth.model.claims import ClaimGrant, ClaimKey
from berth.model.demand import NodeAffinity
from berth.model.frozen import Value
from berth.model.refusal import Refusal


class Need(Value, frozen=True):
    """What a pod's claims ask of a node: a shape to allocate, and allocations to reach."""

    shape: ClaimShape | None = None
    pins: tuple[tuple[str, NodeAffinity], ...] = ()
    """The claims that are allocated already, and where they can be used."""
    extended: ExtendedNeed | None = None
    """In place of `shape`, which then depends on the node."""
    barred: Refusal | None = None
    watched: tuple[ClaimKey, ...] = ()
    """A claim that was made for the pod is not named here, so that replicas wait together. A
    change to such a claim makes its owner `Stale` instead."""
    shared: tuple[ClaimKey, ...] = ()
    """In a gang: its unallocated claims that another member names too."""


class ClaimRules:
    """Judges all nodes for one need of claims."""

    def __init__(
        self,
        table: NodeTable,
        labels: LabelFilter,
        allocated: Allocations,
        answers: Answers,
        limits: ClaimLimits,
        extended: ExtendedClaims,
        hints: tuple[QueueingHint, QueueingHint],
    ) -> None:
        """`hints` are those for a change to the devices, and to classes or templates."""
        self._table, self._labels, self._allocated = table, labels, allocated
        self._answers, self._limits, self._extended = answers, limits, extended
        self._devices_hint, self._catalog_hint = hints

    def screen(self, need: Need, nodes: Mask) -> None:
        for predicate in self._fixed_predicates(need):
            nodes &= predicate.passes
        if need.shape:
            nodes &= self._answers.passing(need.shape)
        for _, region, shape in self._extended.regions(need.extended) if need.extended else ():
            if isinstance(shape, Refusal):
                nodes &= ~region
            elif np.count_nonzero(nodes & region):
                nodes &= self._answers.passing(shape) | ~region

    def predicates(self, need: Need) -> Iterator[Predicate]:
        yield from self._fixed_predicates(need)
        if need.shape:
            yield from self._shape_predicates(need, need.shape)
        for region in self._extended.regions(need.extended) if need.extended else ():
            if isinstance(region.shape, Refusal):
                yield self._refused_predicate(need, region.nodes, region.shape)
            else:
                for predicate in self._shape_predicates(need, region.shape):
                    yield _within(region, predicate)

    def limits(self, need: Need) -> list[Limit]:
        if need.shared:
            return []
        if need.extended is None:
            return self._limits.of_classes(need.shape) if need.shape else []
        return [
            self._confined(need.extended, region, limit)
            for region in self._extended.regions(need.extended)
            if isinstance(region.shape, ClaimShape)
            for limit in self._limits.of_classes(region.shape)
        ]

    def capacity(self, need: Need, capacity: Capacity) -> None:
        for predicate in self._fixed_predicates(need):
            capacity.nodes &= predicate.passes
        if need.extended is None:
            self._add_shape(need, need.shape, capacity)
            return
        capacity.exact &= not need.pins
        for region in self._extended.regions(need.extended):
            if isinstance(region.shape, Refusal):
                capacity.nodes &= ~region.nodes
            elif (nodes := capacity.nodes & region.nodes).any():
                self._add_region(need, region, Capacity(nodes, capacity.evicts_nearby), capacity)

    def _add_region(self, need: Need, region: Region, part: Capacity, whole: Capacity) -> None:
        assert need.extended is not None
        assert isinstance(region.shape, ClaimShape)
        is_all = not (whole.nodes & ~region.nodes).any()
        self._add_shape(need, region.shape, part)
        whole.exact = False
        whole.nodes &= part.nodes | ~region.nodes
        whole.limits += [self._confined(need.extended, region, each) for each in part.limits]
        if is_all:  # These cannot be confined to some nodes.
            whole.device_limits += part.device_limits
            whole.shared += part.shared
            whole.colocations += part.colocations

    def _add_shape(self, need: Need, shape: ClaimShape | None, capacity: Capacity) -> None:
        capacity.exact = False
        if shape is None:
            return
        refused = np.zeros_like(capacity.nodes)
        for passes, curable in self._answers.refusals(shape):
            if curable:
                refused |= ~passes
            else:
                capacity.nodes &= passes
        if not capacity.evicts_nearby:
            refused[list(self._limits.roaming(shape))] = False
        if not need.shared:
            capacity.needs_leaving(shape, refused, ClaimGrant)
            self._limits.add_to(capacity, shape)
        elif len(shape.claims) == len(need.shared) == 1:
            capacity.needs_leaving(shape, refused, ClaimGrant)
            nodes = np.flatnonzero(capacity.nodes).tolist()
            if all(self._answers.device_sets[column].is_local for column in nodes):
                capacity.colocations.append(Colocation(need.shared, self._table.names.of_node))

    def _confined(self, need: ExtendedNeed, region: Region, limit: Limit) -> Limit:
        """A limit that binds only in a region. Needs of one key must agree on what is free."""
        if np.array_equal(region.nodes, self._table.occupied):
            return limit
        where = need.resources, region.served

        def free() -> Array:  # A proof may keep it while nodes come and go.
            return np.where(self._extended.nodes_serving(*where), limit.free(), np.inf)

        return limit._replace(key=(limit.key, where), free=free)

    def _fixed_predicates(self, need: Need) -> Iterator[Predicate]:
        """Those that no search is needed for."""
        if need.barred:
            hints = self._catalog_hint, Changed.NAMESPACE_LABELS, *need.watched
            yield reject(self._table.width, need.barred, hints)
        for entry, nodes in need.pins:
            yield self._pin_predicate(entry, nodes, need)

    def _pin_predicate(self, entry: str, nodes: NodeAffinity, need: Need) -> Predicate:
        passes = self._labels.allowed[nodes]
        message = f'the claim "{entry}" is allocated already, with devices that are out of reach'
        return Predicate(
            passes=passes,
            hints=(Changed.NODE_LABELS, *need.watched),
            refusal=lambda _: Refusal(ALLOCATED_ELSEWHERE, message),
            miss=lambda _: Miss(f'cannot reach the devices of "{entry}"', "use a new claim"),
            hopeless=partial(np.invert, passes),
        )

    def _refused_predicate(self, need: Need, nodes: Mask, refusal: Refusal) -> Predicate:
        problem = f"cannot serve the extended resources: {refusal.message}"
        return Predicate(
            passes=~nodes,
            hints=(self._devices_hint, *need.watched),
            refusal=lambda _: refusal,
            miss=lambda _: Miss(problem, "use a node with a device plugin, or change the request"),
            hopeless=nodes.copy,
            seldom_changes=True,
        )

    def _shape_predicates(self, need: Need, shape: ClaimShape) -> Iterator[Predicate]:
        for passes, curable in self._answers.refusals(shape):
            yield Predicate(
                passes=passes,
                hints=(self._devices_hint, *need.watched, *[Changed.ROOM] * curable),
                refusal=partial(self._answers.refusal, shape),
                miss=partial(self._miss, shape),
                hopeless=None if curable else partial(np.invert, passes),
                seldom_changes=not curable,
            )

    def _miss(self, shape: ClaimShape, column: int) -> Miss:
        refusal, gap = self._answers.verdict(shape, column)
        problem = f"cannot meet the claims: {refusal.message}"
        if not refusal.curable:
            return Miss(problem, "add a node with such devices, or change the claim")
        matching = self._answers.matching(shape, column)
        shares = self._allocated.pods_using(matching.contested())
        return Miss(problem, blame=lambda pod: shares[pod.uid], gap=gap)


def _within(region: Region, predicate: Predicate) -> Predicate:
    """It names the resources, as the pod's author has written no request."""
    passes = predicate.passes | ~region.nodes
    hopeless: Callable[[], Mask] | None = predicate.hopeless and partial(np.invert, passes)

    def refusal(nodes: Mask) -> Refusal:
        found, subject = predicate.refusal(nodes), " and ".join(region.served)
        return replace(found, message=f"for {subject}, {found.message}") if subject else found

    return predicate._replace(passes=passes, refusal=refusal, hopeless=hopeless)
