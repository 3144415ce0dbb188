"""Things to do later. The engine reads no clock, so they run when `decide` is told the time."""

from collections.abc import Callable, Hashable

from sortedcontainers import SortedList


class Timers:
    """Callbacks by due time, at most one for each key."""

    def __init__(self) -> None:
        self._due: SortedList[tuple[float, int, Hashable]] = SortedList()
        self._set: dict[Hashable, tuple[tuple[float, int, Hashable], Callable[[], object]]] = {}
        self._serial = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._set

    @property
    def next(self) -> float | None:
        return self._due[0][0] if self._due else None

    def is_due_by(self, key: Hashable, when: float) -> bool:
        return key in self._set and self._set[key][0][0] <= when

    def set(self, key: Hashable, when: float, action: Callable[[], object]) -> None:
        """Replaces the timer of that key."""
        self.cancel(key)
        self._serial += 1
        entry = (when, self._serial, key)
        self._set[key] = entry, action
        self._due.add(entry)

    def set_by(self, key: Hashable, when: float, action: Callable[[], object]) -> None:
        """Replaces the timer of that key only if that is due later."""
        if not self.is_due_by(key, when):
            self.set(key, when, action)

    def cancel(self, key: Hashable) -> None:
        if timer := self._set.pop(key, None):
            self._due.remove(timer[0])

    def run(self, now: float) -> None:
        while self._due and self._due[0][0] <= now:
            _, action = self._set.pop(self._due.pop(0)[2])
            action()
