"""Which device to try first: the one whose loss leaves the most for larger claims."""

from berth.fit.claims.partial import Partial, Want
from berth.fit.claims.problem import Layout, Partition
from berth.model.cpusets import members, union

Loss = tuple[float, float]
"""The size of the largest free partition that would be lost, and of all of them together."""
Standing = tuple[bool, bool, bool, int]
"""A group's place in the order of preference; lower is better."""

_NO_LOSS = 0.0, 0.0


class Preference:
    """Ranks the devices that a request could take next."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._sizes = [
            sum(amount / max(layout.counter_totals[counter], 1) for counter, amount in draws)
            for draws in layout.draws
        ]
        self._losses: dict[tuple[int, int], dict[int, Loss]] = {}

    def best(self, partial: Partial, want: Want, far: int = 0) -> int:
        """Of those that are not `far`, if there are any: spare large partitions, then idle
        shareable devices, then whole groups; pack tightly."""
        losses: dict[int, Loss] = {}
        for block in self._layout.blocks:
            if block & want.open:
                losses |= self._block_losses(partial, block)
        rules = (partial.problem.ask.rules[number] for number in want.choice.rules)
        levels = [*self._layout.topology, *(rule.groups for rule in rules if not rule.distinct)]
        standings = [_standings(partial, want, groups) for groups in levels]

        def cost(device: int) -> tuple[object, ...]:
            places = [each.get(device, (False, False, False, 0)) for each in standings]
            return (
                losses.get(device, _NO_LOSS),
                not partial.in_use >> device & 1,
                [place[0] for place in places],
                partial.rooms[device],
                places,
            )

        return min(members(want.open & ~far or want.open), key=cost)

    def _block_losses(self, partial: Partial, block: int) -> dict[int, Loss]:
        key = block, partial.in_use & block
        if key not in self._losses:
            draws, counters = self._layout.draws, partial.counters
            free = list(members(block & ~partial.in_use & ~partial.overdrawing(block)))
            losses = self._losses[key] = {}
            for device in free:
                left = {counter: counters[counter] - amount for counter, amount in draws[device]}
                lost = [
                    self._sizes[other]
                    for other in free
                    if other == device
                    or any(left.get(counter, amount) < amount for counter, amount in draws[other])
                ]
                losses[device] = max(lost), sum(lost)
        return self._losses[key]


def _standings(partial: Partial, want: Want, groups: Partition) -> dict[int, Standing]:
    """Use up groups that are broken already. If they do not suffice, a whole one must be opened
    anyway, so start there: with the smallest that is enough, or else with the largest."""
    own = union(each.picked for each in partial.wants)
    broken = sum(group for group in groups if group & partial.in_use)
    short = want.left - (want.open & broken).bit_count()
    standings: dict[int, Standing] = {}
    for group in groups:
        if devices := group & want.open:
            is_whole, is_own, size = not group & broken, bool(group & own), devices.bit_count()
            too_small = size < (short if short > 0 else want.left)
            avoid = not (is_whole or is_own) if short > 0 else is_whole
            standing = avoid, not is_own, too_small, -size if too_small else size
            standings |= dict.fromkeys(members(devices), standing)
    return standings
