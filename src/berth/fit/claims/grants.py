"""A pod's claims as they stand, and the grant that holds them for it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from berth.fit.claims.allocations import Allocations
from berth.fit.claims.catalog import Catalog, claims_of, key_of
from berth.fit.claims.extended import ExtendedClaims
from berth.model.claims import (
    EXTENDED_ENTRY,
    Allocation,
    Claim,
    Claimed,
    ClaimGrant,
    ClaimKey,
    ClaimSpec,
    ExtendedRequest,
    PodClaim,
    PodClaims,
)
from berth.model.frozen import of_type
from berth.model.pod import Pod


class Resolved(NamedTuple):
    """One of a pod's claims, with the allocation and the consumers that it has now."""

    entry: str
    claim: Claim
    allocation: Allocation | None
    users: tuple[tuple[str, str], ...] = ()
    """As in `PodClaim`."""
    extended: tuple[ExtendedRequest, ...] = ()


class ClaimGrants:
    """Builds a pod's grant from its claims, for a proposal or for a bound pod."""

    def __init__(self, catalog: Catalog, allocated: Allocations, extended: ExtendedClaims) -> None:
        self._catalog, self._allocated, self._extended = catalog, allocated, extended

    def own(self, pod: Pod) -> list[Resolved]:
        """The claims that the pod names and that exist, each once."""
        found: dict[ClaimKey, Resolved] = {}
        for each in claims_of(pod):
            if (claim := self._catalog.claim(pod, each)) and (key := claim.key) not in found:
                found[key] = Resolved(
                    each.entry, claim, self._allocated.allocation(key), each.users
                )
        return list(found.values())

    def on(self, pod: Pod, column: int) -> list[Resolved]:
        """The same, and last the one that it would need there for its extended resources."""
        found = self.own(pod)
        if requests := self._extended.requests_on(pod, column):
            key, spec = self._extended.key(pod), ClaimSpec(tuple((it.option,) for it in requests))
            claim = Claim(*key, uid="", spec=spec, owner=pod.uid)
            users = tuple((each.container, each.option.name) for each in requests)
            given = self._allocated.allocation(key)
            found.append(Resolved(EXTENDED_ENTRY, claim, given, users, requests))
        return found

    def shared(self, pods: Sequence[Pod]) -> set[ClaimKey]:
        """The unallocated claims that several of the pods name."""
        found = (each for pod in pods for each in self.own(pod)) if len(pods) > 1 else ()
        users = Counter(each.claim.key for each in found if each.allocation is None)
        return {key for key, count in users.items() if count > 1}

    def proposed(self, pod: Pod, found: list[Resolved], fresh: Iterable[Allocation]) -> ClaimGrant:
        """`fresh` has an allocation for each claim that lacks one."""
        fresh = iter(fresh)
        claims = [
            _claimed(entry, claim, given or next(fresh), self._pays(pod, claim), extended)
            for entry, claim, given, _, extended in found
        ]
        return ClaimGrant(pod.uid, tuple(claims))

    def adopted(self, pod: Pod, earlier: ClaimGrant | None) -> ClaimGrant | None:
        before = {each.key: each for each in earlier.claims} if earlier else {}
        named = of_type(PodClaims, pod.details) or PodClaims(())
        made = (each.key.name for each in before.values() if each.extended)
        wanted = named.claims
        if extended := (pod.node and named.extended) or next(made, None):
            wanted += (PodClaim(EXTENDED_ENTRY, extended),)
        held: dict[ClaimKey, Claimed] = {}
        for each in wanted:
            claim = self._catalog.claim(pod, each)
            key = claim.key if claim else key_of(pod, each)
            was = before.get(key)
            # The pod's binding may be seen before its claim's allocation is.
            if claim and claim.allocation and not (was and was.extended):
                unreserved = was and was.allocation and not claim.reserved_for
                pays = bool(was.charged) if was and unreserved else self._pays(pod, claim)
                held.setdefault(key, _claimed(each.entry, claim, claim.allocation, pays))
            else:
                held.setdefault(key, was or Claimed(each.entry, key, "", None))
        return ClaimGrant(pod.uid, tuple(held.values())) if held else None

    def _pays(self, pod: Pod, claim: Claim) -> bool:
        """A shared claim counts in the queue of the pod that has used it longest."""
        present = self._allocated.consumers(claim.key)
        first = (uid for uid in claim.reserved_for if uid in present)
        return next(first, None) == pod.uid or present <= {pod.uid}


def _claimed(
    entry: str,
    claim: Claim,
    given: Allocation,
    pays: bool,
    extended: tuple[ExtendedRequest, ...] = (),
) -> Claimed:
    classes = {each.name: each.device_class for options in claim.spec.requests for each in options}
    results = [each for each in given.results if not each.admin] if pays else []
    charged = [classes[each.request] for each in results if each.request in classes]
    return Claimed(entry, claim.key, claim.uid, given, tuple(charged), extended)
