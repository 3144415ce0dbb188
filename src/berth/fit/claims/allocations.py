"""Which allocations are in force, and so which devices are held.

An allocation is in force while its claim shows it, a pod's grant carries it, or a driver is writing
it. These overlap from the decision until the watch shows the write, so a device never looks free in
between.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from berth.fit.claims.pools import PoolId
from berth.model.claims import Allocation, Claim, ClaimKey, Result
from berth.model.devices import DeviceId


class Use(NamedTuple):
    """One claim's hold on one device."""

    claim: ClaimKey
    result: Result


class Allocations:
    """Its changing methods return the devices that were taken or freed."""

    def __init__(self) -> None:
        self.claims: dict[ClaimKey, Claim] = {}
        self.extended_claims: dict[str, ClaimKey] = {}
        """Those that a scheduler has made for extended resources, by their pods' UIDs."""
        self._holders: dict[ClaimKey, dict[str, Allocation | None]] = {}
        self._assumed: dict[ClaimKey, Allocation] = {}
        self._presumed_gone: set[str] = set()
        self._in_force: dict[ClaimKey, dict[tuple[Result, ...], Allocation]] = {}
        self._uses: dict[PoolId, dict[str, Counter[Use]]] = {}

    def allocation(self, key: ClaimKey) -> Allocation | None:
        """The claim's own, or else the one that was decided for it."""
        in_force = self._in_force.get(key)
        return next(iter(in_force.values())) if in_force else None

    def holders(self, key: ClaimKey) -> Mapping[str, Allocation | None]:
        return self._holders.get(key, {})

    def consumers(self, key: ClaimKey) -> set[str]:
        """Those for whom it is reserved, or is about to be."""
        reserved = self.claims[key].reserved_for if key in self.claims else ()
        return {*reserved, *self.holders(key)} - self._presumed_gone

    def uses(self, pool: PoolId) -> Mapping[str, Counter[Use]]:
        """By device. Admin access is no use."""
        return self._uses.get(pool, {})

    def users(self, device: DeviceId) -> Iterator[Use]:
        return iter(self.uses(device[:2]).get(device.name, ()))

    def pods_using(self, devices: Iterable[DeviceId]) -> Counter[str]:
        """How many of the devices each pod holds, by UID."""
        claims = (use.claim for device in devices for use in self.users(device))
        return Counter(pod for claim in claims for pod in self.holders(claim))

    def observe(self, key: ClaimKey, claim: Claim | None) -> list[DeviceId]:
        old = self.claims.pop(key, None)
        if old and old.owner and self.extended_claims.get(old.owner) == key:
            del self.extended_claims[old.owner]
        if claim:
            self.claims[key] = claim
            if claim.extended and claim.owner:
                self.extended_claims[claim.owner] = key
        return self._settle(key)

    def assume(self, key: ClaimKey, allocation: Allocation | None) -> list[DeviceId]:
        if allocation is None:
            del self._assumed[key]
        else:
            self._assumed[key] = allocation
        return self._settle(key)

    def hold(self, key: ClaimKey, pod: str, allocation: Allocation | None) -> list[DeviceId]:
        self._presumed_gone.discard(pod)
        self._holders.setdefault(key, {})[pod] = allocation
        return self._settle(key)

    def let_go(self, key: ClaimKey, pod: str) -> list[DeviceId]:
        del self._holders[key][pod]
        if not self._holders[key]:
            del self._holders[key]
        return self._settle(key)

    def presume_gone(self, key: ClaimKey, pod: str) -> list[DeviceId]:
        """Suppose that the pod's reservation were removed, until it holds the claim again."""
        self._presumed_gone.add(pod)
        return self._settle(key)

    def _settle(self, key: ClaimKey) -> list[DeviceId]:
        claim = self.claims.get(key)
        if claim and self._presumed_gone:
            claim = claim.without(self._presumed_gone)
        now: dict[tuple[Result, ...], Allocation] = {}
        shown = claim.allocation if claim else None
        for allocation in (shown, self._assumed.get(key), *self.holders(key).values()):
            if allocation is not None:
                now.setdefault(allocation.results, allocation)
        before = self._in_force.pop(key, {})
        if now:
            self._in_force[key] = now
        changed = []
        for results in before.keys() ^ now.keys():
            for result in results:
                if not result.admin:
                    self._count(Use(key, result), 1 if results in now else -1)
                    changed.append(result.device)
        return changed

    def _count(self, use: Use, change: int) -> None:
        driver, pool, name = use.result.device
        devices = self._uses.setdefault((driver, pool), {})
        uses = devices.get(name) or devices.setdefault(name, Counter())
        uses[use] += change
        if not uses[use]:
            del uses[use]
        if not uses:
            del devices[name]
        if not devices:
            del self._uses[driver, pool]
