"""How long failed work pauses. It is kept apart from the table, so a failure blocks no other."""

from berth.operations.table import Key

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 122.0


class Backoff:
    """Pauses that grow with each failure, by key."""

    def __init__(self) -> None:
        self._pauses: dict[tuple[Key, str], float] = {}

    def failed(self, key: Key, name: str) -> float:
        """Seconds to pause before this work is tried again: twice as many as the last time."""
        pause = min(2 * self._pauses.get((key, name), FIRST_PAUSE / 2), LONGEST_PAUSE)
        self._pauses[key, name] = pause
        return pause

    def forget(self, key: Key, name: str) -> None:
        """The work has succeeded, or is no longer wanted."""
        self._pauses.pop((key, name), None)
