"""Quota admits each waiting pod alone. Nodes should be added only for as many as can all start."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from berth.queues.charges import QuotaNeed
from berth.queues.tree import Account, Application


@dataclass(slots=True, eq=False)
class Asker:
    """Pods that lack nodes and start together: one, or the minimum of a gang."""

    uids: tuple[str, ...]
    need: QuotaNeed
    is_within: bool = False


class AskedQuota:
    """Counts what askers would take of each account, in the order in which they came."""

    def __init__(self) -> None:
        self._amounts: defaultdict[Account, Counter[str]] = defaultdict(Counter)
        self._starts: defaultdict[Account, Counter[Application]] = defaultdict(Counter)
        self._within: defaultdict[Account, dict[Asker, None]] = defaultdict(dict)
        self._beyond: defaultdict[Hashable, dict[Asker, None]] = defaultdict(dict)
        """By need, so that a long line of equal pods is judged once."""

    def add(self, asker: Asker) -> None:
        if self._has_room(asker.need):
            self._count(asker, 1)
        else:
            self._beyond[asker.need][asker] = None

    def remove(self, asker: Asker) -> None:
        if asker.is_within:
            self._count(asker, -1)
            return
        del self._beyond[asker.need][asker]
        if not self._beyond[asker.need]:
            del self._beyond[asker.need]

    def review(self) -> Iterator[Asker]:
        """Follow usage and limits. Yields the askers that have changed sides."""
        for account, askers in list(self._within.items()):
            while len(askers) > 1 and self._is_overdrawn(account):
                self.remove(last := next(reversed(askers)))
                self._beyond[last.need][last] = None
                yield last
        for askers in list(self._beyond.values()):
            while askers and self._has_room((first := next(iter(askers))).need):
                self.remove(first)
                self._count(first, 1)
                yield first

    def _has_room(self, need: QuotaNeed) -> bool:
        """The engine has admitted it, so only other askers can be in its way."""
        for account in filter(self._within.__contains__, need.accounts):
            asked, starts = self._amounts[account], self._starts[account]
            if account.exceeded({name: asked[name] + n for name, n in need.least.items()}):
                return False
            is_another = need.starts is not None and need.starts not in starts
            if is_another and 0 < account.max_applications <= len(account.holders) + len(starts):
                return False
        return True

    def _is_overdrawn(self, account: Account) -> bool:
        running = len(account.holders) + len(self._starts[account])
        is_crowded = self._starts[account] and 0 < account.max_applications < running
        return bool(is_crowded or account.exceeded(self._amounts[account]))

    def _count(self, asker: Asker, sign: int) -> None:
        asker.is_within, need = sign > 0, asker.need
        for account in need.accounts:
            self._amounts[account].update({name: sign * n for name, n in need.least.items()})
            if need.starts:
                starts = self._starts[account]
                starts[need.starts] += sign
                if not starts[need.starts]:
                    del starts[need.starts]
            if asker.is_within:
                self._within[account][asker] = None
                continue
            del self._within[account][asker]
            if not self._within[account]:
                del self._within[account], self._amounts[account]
                self._starts.pop(account, None)
