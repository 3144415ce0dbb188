"""Live, a search that takes long goes to the solver or on in later cycles, and holds up nobody."""

from berth.engine import progress
from berth.engine.messages import PodGone
from berth.engine.placement.solver import Model
from tests.support.model import node, pod
from tests.support.queues import World, group, members

OTHER = pod("other", gpu=1)


def tight(nodes, asks, full=False):
    """A gang that fits only if it fills every node exactly. Both are given as CPUs."""
    world = World(defer_solving=True)
    world.engine.check = lambda: None  # it would solve each program on the spot
    world.run(*(node(f"n{n}", cpu) for n, cpu in enumerate(nodes)), node("small", 1, gpu=1))
    world.run(*(pod(f"low{n}", cpu, on=f"n{n}") for n, cpu in enumerate(nodes) if full))
    gang = [members("g", 1, start=n, cpu=cpu, priority=100)[0] for n, cpu in enumerate(asks)]
    return world.run(group("g", len(gang)), *gang)


def on_free_room():
    return tight([6, 8] * 100, [3, 3, 4, 4] * 100)


def with_victims():
    return tight([9, 8] * 100, [5, 4, 4, 4] * 100, full=True)


def started(world):
    return sum(name.startswith("g-") for name in world.running)


def test_a_large_program_goes_to_the_driver_and_other_pods_go_on():
    world = on_free_room()
    assert (world.why("g-0")[0], len(world.to_solve)) == ("Undecided", 1)
    assert "other" in world.run(OTHER).running
    assert started(world.solver_answers()) == 400


def test_nobody_is_evicted_until_the_solver_has_found_a_layout():
    world = with_victims()
    assert (world.why("g-0")[0], world.evicted) == ("Undecided", [])
    assert len(world.solver_answers().evicted) == 200
    assert started(world.victims_leave()) == 400


def test_a_late_answer_is_used_although_a_victim_has_gone_meanwhile():
    assert len(with_victims().run(PodGone("low0")).solver_answers().evicted) == 199


def test_a_late_answer_is_not_used_on_room_that_was_taken_meanwhile():
    world = on_free_room().run(pod("thief", 6, on="n0", priority=1000))
    world.solver_answers().run(seconds=15)
    assert (started(world), world.why("g-0")[0]) == (0, "GangDoesNotFit")


def test_without_the_solver_the_search_goes_on_from_turn_to_turn(monkeypatch):
    monkeypatch.setattr(Model, "solve", lambda *_: None)
    monkeypatch.setattr(progress, "STEPS_PER_CYCLE", progress.STEPS_OF_A_PROGRAM + 3)
    world, turns = tight([15] * 3, [7, 4, 4, 5, 5, 5, 9, 3, 3]), 1
    assert world.why("g-0")[0] == "Undecided"
    assert "other" in world.run(OTHER).running
    while not started(world) and turns < 100:
        world.run(seconds=progress.PAUSE + 0.01)
        turns += 1
    assert (started(world), turns > 2) == (9, True)
