"""The operation table, against a model that compares every pair of operations."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.operations.table import ANY, Key, OperationTable, _shelves_of

KEYS = [Key(*parts) for parts in itertools.product("vw", (ANY, "a", "b"), (ANY, "a", "n"))]


def check_index(table):
    """Raise AssertionError if the index holds more or less than the operations."""
    filed = {(shelf, each) for shelf, held in table._shelves.items() for each in held}
    assert filed == {(shelf, each) for each in table for shelf in _shelves_of(each.key)}
    assert all(table._shelves.values()), "an empty shelf is kept"


def conflict(one, other):
    parts = zip(one[1:], other[1:], strict=True)
    return one.subject == other.subject and all(ANY in pair or pair[0] == pair[1] for pair in parts)


class Checked:
    """A table that is compared with the model after every step."""

    def __init__(self):
        self.table, self.live = OperationTable(), []

    def running(self):
        return [
            operation
            for position, operation in enumerate(self.live)
            if not any(conflict(operation.key, other.key) for other in self.live[:position])
        ]

    def request(self, key, name=""):
        self.live.append(self.table.request(key, name))
        self.check()
        return self.live[-1]

    def finish(self, operation):
        before = self.running()
        self.live.remove(operation)
        assert self.table.finish(operation) == [it for it in self.running() if it not in before]
        self.check()

    def check(self):
        check_index(self.table)
        assert list(self.table) == self.live
        running = [each for each in self.table if not each.blocker]
        assert running == self.running()
        assert not any(conflict(a.key, b.key) for a, b in itertools.combinations(running, 2))
        for each in self.live:
            if each.blocker:
                assert each.blocker in self.live
                assert conflict(each.key, each.blocker.key)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(KEYS) | st.integers(0, 30), min_size=10, max_size=60))
def test_agrees_with_brute_force_and_leaks_nothing(steps):
    """A key requests an operation; a number finishes or takes back any one of them."""
    checked = Checked()
    for step in steps:
        if isinstance(step, Key):
            checked.request(step)
        elif checked.live:
            checked.finish(checked.live[step % len(checked.live)])
    while checked.live:
        checked.finish(checked.running()[0])
    assert len(checked.table) == 0


WORK = {"a": Key("v", "a"), "b": Key("v", "b"), "mount": Key("v"), "w": Key("w")}
SCHEDULES = {
    # The two schedules of kubernetes/kubernetes#109047. Each step has what runs after it.
    "kubelet's mount overlapped an unmount, which then ran twice": [
        ("+a +b -a", "b"),
        ("+mount", "b"),
        ("-mount", "b"),
        ("+b", "b"),
        ("-b", "b"),
        ("-b", ""),
    ],
    "kubelet's first fix leaked a row": [
        ("+w +a +b -a -b", "w"),
        ("+mount -mount", "w"),
        ("+b", "w b"),
        ("-w", "b"),
        ("-b", ""),
    ],
    "new unmounts do not starve a mount": [
        ("+a +mount +b", "a"),
        ("-a +a", "mount"),
        ("-mount", "b a"),
        ("-a -b", ""),
    ],
}


@pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)
def test_schedule(schedule):
    checked = Checked()
    for steps, running in schedule:
        for sign, name in ((step[0], step[1:]) for step in steps.split()):
            if sign == "+":
                checked.request(WORK[name], name)
            else:
                checked.finish(next(each for each in checked.live if each.name == name))
        assert [each.name for each in checked.table if not each.blocker] == running.split()
    assert len(checked.table) == 0
    assert checked.request(WORK["mount"]).blocker is None
