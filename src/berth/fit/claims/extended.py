"""The claim that a scheduler makes for a pod's extended resources.

A node whose device plugin offers a resource serves it that way. So the claim, and with it the
shape of all the pod's claims, can differ from node to node.
"""

import hashlib
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from berth.fit.claims.allocations import Allocations
from berth.fit.claims.catalog import Catalog, Specs
from berth.fit.claims.matching import ClaimShape
from berth.fit.columns import Mask, Memo
from berth.fit.extended import ExtendedResources
from berth.fit.table import NodeTable
from berth.model.claims import (
    EXTENDED_ENTRY,
    Allocation,
    ClaimKey,
    ClaimSpec,
    ExtendedRequest,
    Option,
)
from berth.model.cpus import Containers
from berth.model.frozen import Value, interned, of_type
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import Resources
from berth.model.shares import Shares

ALLOCATED_ELSEWHERE = "ClaimAllocatedElsewhere"
_LONGEST_STEM = 200
"""A claim's name has at most 253 characters."""

Served = tuple[str, ...]
"""Those of a pod's resources that some node serves from slices."""
_Asked = tuple[Resources, Containers | None, Shares | None]


class ExtendedNeed(Value, frozen=True):
    """The extended resources of a pod that device classes may serve."""

    resources: tuple[str, ...]
    options: tuple[tuple[str, Option], ...]
    """Each with its resource."""
    beside: Specs
    """The pod's own unallocated claims, which are solved together with this one."""
    allocated: tuple[int, ...] | None = None
    """If the claim has its devices already, how many each request got."""


class Region(NamedTuple):
    """The nodes that serve the same of a pod's resources from slices, and what it asks there."""

    served: Served
    nodes: Mask
    shape: ClaimShape | Refusal


class ExtendedClaims:
    """Turns extended resources into a claim, on the nodes where no device plugin offers them."""

    def __init__(
        self,
        table: NodeTable,
        resources: ExtendedResources,
        catalog: Catalog,
        allocated: Allocations,
    ) -> None:
        self._table, self._resources = table, resources
        self._catalog, self._allocated = catalog, allocated
        self._requests: Memo[_Asked, tuple[ExtendedRequest, ...]] = Memo(self._make_requests, 4096)
        self._needs: Memo[tuple[tuple[ExtendedRequest, ...], Specs], ExtendedNeed] = Memo(_need)
        self._shapes: Memo[tuple[ExtendedNeed, Served], ClaimShape | Refusal | None] = Memo(
            self._make_shape
        )
        self._regions: Memo[ExtendedNeed, list[Region]] = Memo(self._split, limit=256)

    def catalog_changed(self) -> set[str]:
        """Returns the resources that another class serves now, or none."""
        for memo in (self._requests, self._shapes, self._regions):
            memo.clear()
        return self._resources.set_classes(self._catalog.classes.values())

    def nodes_changed(self) -> None:
        self._resources.forget_nodes()
        self._regions.clear()

    def requests(self, pod: Pod) -> tuple[ExtendedRequest, ...]:
        """On a node that has no device plugin at all. They are in the order of their names."""
        resources, details, classes = pod.demand.resources, pod.details, self._resources.classes
        if not classes or classes.keys().isdisjoint(resources.keys()):
            return ()
        return self._requests[resources, of_type(Containers, details), of_type(Shares, details)]

    def requests_on(self, pod: Pod, column: int) -> tuple[ExtendedRequest, ...]:
        """If the claim has its devices already, they have the names that it was given."""
        is_served = self._resources.is_from_slices
        requests = [each for each in self.requests(pod) if is_served(each.resource, column)]
        if requests and (given := self._allocated.allocation(self.key(pod))):
            named = zip(requests, _counts(given), strict=False)
            requests = [replace(it, option=replace(it.option, name=name)) for it, name in named]
        return tuple(requests)

    def key(self, pod: Pod) -> ClaimKey:
        """The name follows from the pod, so the claim can be held before it is made."""
        made = self._allocated.extended_claims.get(pod.uid)
        return made or _claim_key(pod.demand.namespace, pod.name, pod.uid)

    def need(self, pod: Pod, beside: Specs) -> ExtendedNeed | None:
        if not (requests := self.requests(pod)):
            return None
        need = self._needs[requests, beside]
        given = self._allocated.allocation(self.key(pod))
        return replace(need, allocated=tuple(_counts(given).values())) if given else need

    def shape_on(self, need: ExtendedNeed, column: int) -> ClaimShape | Refusal | None:
        is_served = self._resources.is_from_slices
        return self._shapes[need, tuple([it for it in need.resources if is_served(it, column)])]

    def served_on(self, need: ExtendedNeed, column: int) -> list[tuple[str, str]]:
        """The resource and the class of each request that the claim would have there."""
        is_served = self._resources.is_from_slices
        return [(name, it.device_class) for name, it in need.options if is_served(name, column)]

    def regions(self, need: ExtendedNeed) -> list[Region]:
        """But for those in which nothing is left to allocate."""
        return self._regions[need]

    def nodes_serving(self, resources: Served, served: Served) -> Mask:
        """Those that serve just `served` of these resources from slices."""
        nodes = self._table.occupied.copy()
        for resource in resources:
            nodes &= self._resources.from_slices(resource) == (resource in served)
        return nodes

    def _make_requests(self, asked: _Asked) -> tuple[ExtendedRequest, ...]:
        """An init container gets devices of its own, as Kubernetes 1.34 can map no others to it."""
        (resources, containers, shares), classes = asked, self._resources.classes
        # Only a device plugin serves a part of a card.
        shared = {ask.vendor.count for ask in shares.asks} if shares and not shares.plain else ()
        backed = [name for name in resources if name in classes and name not in shared]
        containers = containers or Containers.of_size(resources)
        requests = [
            ExtendedRequest(
                name, it, Option(f"container-{position}-request-{n}", classes[it], ask.amounts[it])
            )
            for position, (name, ask) in enumerate(
                zip(containers.names, containers.asks, strict=True)
            )
            for n, it in enumerate(each for each in backed if ask.amounts.get(each))
        ]
        return interned(tuple(sorted(requests, key=lambda each: each.option.name)))

    def _make_shape(self, asked: tuple[ExtendedNeed, Served]) -> ClaimShape | Refusal | None:
        need, served = asked
        options, specs = [it for resource, it in need.options if resource in served], need.beside
        if need.allocated is None and options:
            specs += ((EXTENDED_ENTRY, ClaimSpec(tuple((each,) for each in options))),)
        elif need.allocated not in (None, tuple(each.count for each in options)):
            message = "its extended resources have devices already, which do not suit the node"
            return Refusal(ALLOCATED_ELSEWHERE, message)
        shape = self._catalog.shapes[specs] if specs else None
        # A node with a device plugin may yet come.
        return replace(shape, final=False) if isinstance(shape, Refusal) else shape

    def _split(self, need: ExtendedNeed) -> list[Region]:
        patterns: list[Served] = [()]
        for count, resource in enumerate(need.resources, 1):
            patterns += [(*served, resource) for served in patterns]
            so_far = need.resources[:count]
            patterns = [it for it in patterns if self.nodes_serving(so_far, it).any()]
        return [
            Region(served, self.nodes_serving(need.resources, served), shape)
            for served in patterns
            if (shape := self._shapes[need, served])
        ]


def _need(asked: tuple[tuple[ExtendedRequest, ...], Specs]) -> ExtendedNeed:
    requests, beside = asked
    resources = tuple(sorted({each.resource for each in requests}))
    options = tuple((each.resource, each.option) for each in requests)
    return interned(ExtendedNeed(resources, options, beside))


def _counts(allocation: Allocation) -> Counter[str]:
    return Counter(sorted(result.request for result in allocation.results))


@lru_cache(maxsize=8192)
def _claim_key(namespace: str, pod: str, uid: str) -> ClaimKey:
    digest = hashlib.sha256(uid.encode()).hexdigest()[:10]
    return ClaimKey(namespace, f"{pod[:_LONGEST_STEM].rstrip('.-')}-{EXTENDED_ENTRY}-{digest}")
