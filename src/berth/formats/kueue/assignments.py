"""The domains that Kueue has chosen for a pod set, in both API versions."""

from collections.abc import Iterator
from itertools import repeat

from berth.formats.kubernetes.schema import Fields, Int32


class Domain(Fields, frozen=True):
    """A value for each level, and how many pods go there."""

    values: tuple[str, ...] = ()
    count: Int32 = 0


class Roots(Fields, frozen=True):
    """Values, less the beginning and the end that they share."""

    prefix: str | None = None
    suffix: str | None = None
    roots: tuple[str, ...] = ()


class LevelValues(Fields, frozen=True):
    """One level's value in each domain of a slice."""

    universal: str | None = None
    individual: Roots | None = None

    def __iter__(self) -> Iterator[str]:
        if (each := self.individual) is None:
            return repeat(self.universal or "")
        return (f"{each.prefix or ''}{root}{each.suffix or ''}" for root in each.roots)


class PodCounts(Fields, frozen=True):
    """The pods in each domain of a slice."""

    universal: Int32 | None = None
    individual: tuple[Int32, ...] | None = None


class Slice(Fields, frozen=True):
    """Some domains, compressed."""

    domain_count: Int32 = 0
    values_per_level: tuple[LevelValues, ...] = ()
    pod_counts: PodCounts = PodCounts()


class TopologyAssignment(Fields, frozen=True):
    """The domains that Kueue has chosen: v1beta1 has `domains`, and v1beta2 `slices`."""

    levels: tuple[str, ...] = ()
    domains: tuple[Domain, ...] | None = None
    slices: tuple[Slice, ...] | None = None

    def __iter__(self) -> Iterator[Domain]:
        yield from self.domains or ()
        for each in self.slices or ():
            counts = each.pod_counts.individual or repeat(each.pod_counts.universal or 0)
            rows = zip(range(each.domain_count), counts, *each.values_per_level, strict=False)
            for _, count, *values in rows:
                yield Domain(tuple(values), count)
