"""Reading a pod that has cards, and the ResourceQuotas that limit them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from berth.formats.hami import asks, records
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.quotas import QuotaSpec, ResourceQuota
from berth.model.frozen import FrozenMap, interned
from berth.model.pod import Pod
from berth.model.quantities import read_list
from berth.model.refusal import Refusal
from berth.model.resources import Resources
from berth.model.shares import Load, ShareGrant, ShareQuota, Shares, peak
from berth.model.vendors import Vendor

_LIMITS = "limits."


class Asked(NamedTuple):
    """What all pods of one shape have in common."""

    shares: Shares | None
    requests: Resources
    """The pod's own, without those that only the cards can count."""
    obstacles: tuple[Refusal, ...]
    warnings: tuple[str, ...]


class ShareReader:
    """Reads the shares that a pod asks for, and those that it was given."""

    def __init__(self, vendors: Sequence[Vendor]) -> None:
        self.vendors = vendors
        self._names = {name for vendor in vendors for name in vendor.resources}
        self._amounts = self._names - {vendor.count for vendor in vendors}
        """A label with the name of a count often only marks the pod."""
        self._keys = asks.annotation_keys(vendors)
        self.concerns = lru_cache(maxsize=4096)(self._concerns)

    def misplaced(self, metadata: schema.Metadata) -> tuple[str, ...]:
        """A warning for each resource that is written where it asks for nothing."""
        return tuple(
            f"{name} is a resource, so as {kind} it asks for nothing;"
            " put it under a container's resources.limits"
            for kind, given in (
                ("an annotation", metadata.annotations),
                ("a label", metadata.labels),
            )
            if given and not self._amounts.isdisjoint(given)
            for name in sorted(self._amounts.intersection(given))
        )

    def telling(self, annotations: schema.StringMap | None) -> dict[str, str]:
        """The annotations that `asked` reads."""
        return {k: v or "" for k, v in (annotations or {}).items() if k in self._keys}

    def asked(
        self,
        spec: schema.PodSpec,
        annotations: Mapping[str, str],
        requests: Resources,
        admitting: bool,
    ) -> Asked:
        vendors = [row for row in self.vendors if not requests.keys().isdisjoint(row.resources)]
        unknown = (name for name in requests if name not in self._names)
        obstacles = list(filter(None, map(asks.foreign_refusal, unknown)))
        shares = None
        try:
            shares = asks.read_shares(spec, annotations, vendors, admitting=admitting)
            if shares and not shares.plain:
                asks.refuse_privileged(spec)
        except asks.Refused as refused:
            obstacles.append(refused.refusal)
        own = dict(requests)
        for vendor in vendors:
            if shares and admitting:
                steps = (ask for ask in shares.asks if ask.vendor == vendor)
                own[vendor.count] = peak((Load(s.count), s.container.lasting) for s in steps).slots
            own |= {name: 0 for name in vendor.resources if name not in vendor.advertised}
        kept = interned(FrozenMap({name: amount for name, amount in own.items() if amount}))
        shares = interned(shares)
        return Asked(shares, kept, tuple(obstacles), tuple(asks.unknown_policies(annotations)))

    def record(self, written: schema.Pod, pod: Pod, shares: Shares | None) -> ShareGrant | None:
        """What a bound pod says of its allocations, and of its init containers."""
        annotations = schema.strings(written.metadata.annotations)
        node = pod.node or ""
        allocations = []
        # A record that names another node is left over from a bind that failed.
        if annotations and annotations.get(records.NODE, node) == node:
            allocations = records.read_allocations(written.spec, annotations, self.vendors)
        passing = any(
            not each.container.lasting for each in allocations or (shares and shares.asks) or ()
        )
        initialised = passing and _is_initialised(written.status or schema.PodStatus())
        return (
            ShareGrant.of(pod, node, allocations, initialised)
            if allocations or initialised
            else None
        )

    def _concerns(self, requests: Resources) -> bool:
        return any(name in self._names or asks.foreign_refusal(name) for name in requests)


def _is_initialised(status: schema.PodStatus) -> bool:
    conditions = ((each.type, each.status) for each in status.conditions or ())
    return status.phase == "Running" or ("Initialized", "True") in conditions


def share_quotas(quota: ResourceQuota) -> Iterator[ShareQuota]:
    """ResourceQuotas, as far as HAMi enforces them: `limits.*` on cards' memory and cores."""
    spec = quota.spec or QuotaSpec()
    hard = read_list(spec.hard)
    limits = {
        key.removeprefix(_LIMITS): max(millis // 1000, 0)
        for key, millis in hard.items()
        if key.startswith(_LIMITS) and "/" in key
    }
    if limits:
        yield ShareQuota(quota.namespace, quota.name, FrozenMap(limits), spec.selector)
