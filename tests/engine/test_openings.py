"""The loop over a few shortages must say what the arrays say."""

from collections import Counter

from berth.engine.waiting.openings import Openings
from tests.support.simulation import History


def test_the_loop_agrees_with_the_arrays(monkeypatch):
    by_loop, seen = Openings._enough_by_loop, Counter()

    def compared(self):
        nodes, lacking = self.nodes, self._lacking.copy()
        expected = self._enough_by_arrays(), self.nodes, self._lacking.tolist()
        self.nodes, self._lacking = nodes, lacking
        rows = by_loop(self)
        assert (rows, self.nodes, self._lacking.tolist()) == expected
        seen[bool(rows), self._reservations.guards_any] += 1
        return rows

    monkeypatch.setattr(Openings, "_enough_by_loop", compared)
    for seed in range(12):
        History(seed, changes=60, check_every=0).run()
    assert len(seen) == 4, seen
