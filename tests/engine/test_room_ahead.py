"""Gangs whose room is asked for before any member exists."""

import random

import pytest
from msgspec.structs import replace

from berth.engine.messages import GangChanged, NodeGone, ObjectGone, PodGone, RoomAsked
from berth.engine.queries.views import queue_tree
from berth.model.gangs import Gang, Membership, ReservationNote, Role
from berth.model.pod import Submission
from berth.model.steps import finish
from berth.picture.drawing import Drawing
from berth.picture.journal import Journal
from berth.picture.values import Picture
from tests.support.model import node, pod
from tests.support.queues import World, queues


def nodes(count, cpu=4):
    return [node(f"n{number}", cpu=cpu) for number in range(count)]


def ahead(name="g", **roles):
    """Each role is a count and its CPUs."""
    made = tuple(Role(role, n, pod("", cpu=cpu).demand) for role, (n, cpu) in roles.items())
    return Gang("default", name, sum(it.minimum for it in made), made, "Soft", 100, ahead=True)


def ask(name="g", noted=None, **fields):
    return RoomAsked(pod("", membership=Membership(name, noted=noted), **{"created": 1, **fields}))


def member(role, number, cpu, name="g", **fields):
    membership = Membership(name, role, optional=True)
    return pod(f"{name}-{role}{number}", cpu, membership=membership, **fields)


def kept(world, name="g"):
    note = world.statuses[name].reservation
    return note and {(role, where): count for role, where, count in note.places}


def why(world, name="g"):
    return [reason.refusal.code for reason in world.statuses[name].reasons]


def is_empty(world):
    engine = world.engine
    left = engine.tasks, engine.gangs.pod_groups, engine.cache.assignments
    return not any((*left, engine.applications.active, list(engine.reservations)))


def test_room_is_kept_from_all_others_until_the_members_take_it():
    world = World(*nodes(2), ahead(a=(2, 3))).run(ask())
    assert kept(world) == {("a", "n0"): 1, ("a", "n1"): 1}
    assert (world.engine.tasks, world.told) == ({}, {})
    world.run(pod("urgent", 2, priority=9, preempts=False), seconds=50)
    assert world.why("urgent") == ["OutOfcpu"]
    world.run(member("a", 0, 3)).run(member("a", 1, 3))
    assert sorted(world.running) == ["g-a0", "g-a1"]
    assert kept(world) == {}


def test_one_that_does_not_fit_holds_nothing_and_gets_room_that_is_freed():
    world = World(*nodes(2), pod("x", 2, on="n0"), ahead(a=(2, 3))).run(ask())
    assert (kept(world), why(world)) == (None, ["GangDoesNotFit", "OutOfcpu"])
    assert world.engine.cache.assignments.keys() == {"x"}
    assert not world.told
    assert len(kept(world.run(PodGone("x"), seconds=500))) == 2


@pytest.mark.parametrize("cpu", [3, 9])
def test_nothing_is_left_of_one_that_is_gone(cpu):
    world = World(*nodes(2), gang := ahead(a=(2, cpu))).run(ask())
    assert is_empty(world.run(ObjectGone(Gang, gang.key)).run(seconds=60))


def test_unused_room_lapses_and_late_members_start_as_a_gang():
    world = World(*nodes(2), ahead(a=(2, 3))).run(ask())
    assert world.statuses["g"].reservation.deadline == world.now + 100
    assert list(world.run(pod("x", 2), seconds=100).running) == ["x"]
    assert (kept(world.run(member("a", 0, 3))), why(world)[0]) == (None, "GangDoesNotFit")
    assert list(world.run(PodGone("x")).running) == ["g-a0"]
    assert len(kept(world)) == 1


def test_room_outlasts_a_role_that_ends_before_the_next_begins():
    world = World(*nodes(2), ahead(first=(1, 1), then=(2, 3))).run(ask(), member("first", 0, 1))
    world.run(PodGone("g-first0", succeeded=True), pod("x", 2), seconds=40).run(seconds=40)
    assert kept(world) == {("then", "n0"): 1, ("then", "n1"): 1}


def test_room_moves_off_a_lost_node_or_is_all_given_up():
    world = World(*nodes(3), ahead(a=(2, 3))).run(ask())
    [(_, first), (_, second)] = kept(world)
    assert len(kept(world.run(NodeGone(first)))) == 2
    assert kept(world.run(NodeGone(second))) is None
    assert not world.engine.cache.assignments


def test_a_promise_is_restored_where_it_was_before_any_pod_is_placed():
    note = ReservationNote(1030, (("a", "n1", 1), ("a", "n2", 1)))
    rivals = [pod(f"x{n}", 2, priority=9, nominated="n1") for n in range(4)]
    world = World(*nodes(3), *rivals, ahead(a=(2, 3))).run(ask(noted=note))
    assert world.statuses["g"].reservation == note
    assert set(world.running.values()) == {"n0"}


def test_a_promise_is_restored_around_the_members_that_run():
    note = ReservationNote(1030, (("a", "n0", 1), ("a", "n2", 1)))
    world = World(*nodes(3), member("a", 0, 2, on="n0"), ahead(a=(2, 2))).run(ask(noted=note))
    assert kept(world) == {("a", "n2"): 1}


def test_a_promise_whose_places_are_taken_is_searched_for_or_refused():
    note = ReservationNote(1030, (("a", "n0", 1), ("b", "n1", 1)))
    cluster = node("n0", cpu=4), node("n1", cpu=2), pod("x", 2, priority=9)
    world = World(*cluster, ahead(a=(1, 2), b=(1, 4))).run(ask(noted=note))
    assert world.statuses["g"].reservation == ReservationNote(
        1030, (("a", "n1", 1), ("b", "n0", 1))
    )
    world = World(*cluster, ahead(a=(1, 3), b=(1, 4))).run(ask(noted=note))
    assert (kept(world), why(world)[0], list(world.running)) == (None, "GangDoesNotFit", ["x"])


def test_a_promise_whose_place_is_taken_leaves_the_others_theirs():
    notes = {name: ReservationNote(1030, (("a", f"n{n}", 1),)) for n, name in enumerate("gh")}
    world = World(*nodes(2), pod("x", 2, on="n0"), *(ahead(name, a=(1, 3)) for name in notes))
    world.run(*(ask(name, note) for name, note in notes.items()))
    assert (kept(world), kept(world, "h")) == (None, {("a", "n1"): 1})


def test_a_started_gang_asks_for_what_it_has_lost_until_its_deadline():
    note = ReservationNote(1030, (("a", "n0", 1), ("a", "n1", 1)))
    cluster = *nodes(2), member("a", 0, 3, on="n0"), pod("x", 2, on="n1"), ahead(a=(2, 3))
    assert kept(World(*cluster).run(ask(noted=note)).run(PodGone("x"))) == {("a", "n1"): 1}
    world = World(*cluster).run(ask(noted=note)).run(seconds=30)
    assert (kept(world.run(PodGone("x"))), world.engine.tasks) == ({}, {})


def test_it_preempts_unless_it_is_asked_not_to():
    world = World(*nodes(1), pod("low", 2, on="n0"), ahead(a=(1, 3)))
    assert not world.run(ask(priority=1, preempts=False)).evicted
    assert (world.run(ask(priority=1)).evicted, why(world)) == (["low"], ["WaitingForVictims"])
    assert kept(world.victims_leave()) == {("a", "n0"): 1}


def test_it_waits_for_pods_that_are_leaving_but_not_for_ever():
    cluster = *nodes(1), pod("old", 3, on="n0", terminating=True), ahead(a=(2, 2))
    world = World(*cluster)
    world.now = 0
    assert why(world.run(ask(), pod("small", 1, created=2))) == ["WaitingForVictims"]
    assert world.why("small") == ["RoomIsHeld"]
    assert kept(world.victims_leave()) == {("a", "n0"): 2}
    assert why(World(*cluster).run(ask()))[0] == "GangDoesNotFit"


def test_its_hold_survives_being_asked_again():
    world = World(*nodes(1), pod("x", 2, on="n0"), ahead(a=(1, 4))).run(ask(created=50))
    [hold] = world.engine.reservations.backfills.values()
    world.run(ask(created=50, preempts=False), pod("older", 1, created=999), seconds=200)
    assert list(world.engine.reservations.backfills.values()) == [hold]
    assert world.why("older") == ["RoomIsReserved"]
    assert kept(world.run(PodGone("x"))) == {("a", "n0"): 1}


def test_another_jobs_hold_does_not_keep_a_member_out_of_its_room():
    world = World(*nodes(1), ahead(a=(1, 2))).run(ask()).run(pod("large", 4, created=0))
    assert world.engine.reservations.backfills
    assert list(world.run(member("a", 0, 2)).running) == ["g-a0"]


def test_queues_are_charged_for_the_room_and_may_refuse_it():
    in_a = {"submission": Submission(queue="root.a")}
    tree = queues("{name: a, resources: {max: {vcore: 7}}}")
    world = World(*nodes(3), tree, ahead(a=(2, 3)), ahead("h", a=(1, 3)))
    world.run(ask(**in_a), ask("h", created=2, **in_a))
    assert queue_tree(world.engine).used["cpu"] == 6000
    assert why(world, "h") == ["QueueQuotaExceeded"]
    world.run(ahead("i", a=(1, 1)), ask("i", submission=Submission(queue="root.none")))
    assert (why(world, "i"), world.terminated) == (["ApplicationRejected"], {})


def test_a_role_that_is_taken_out_gives_up_its_room():
    world = World(*nodes(2), ahead(a=(1, 3), b=(1, 3))).run(ask())
    assert [role for role, _ in kept(world.run(ahead(b=(1, 3))))] == ["b"]


def test_the_page_shows_kept_room_and_why_a_request_waits():
    world = World(*nodes(1), ahead(a=(1, 3)), ahead("h", a=(2, 1))).run(ask(), ask("h", created=2))
    drawing = Drawing(world.engine, Journal(world.engine), Picture("cluster"))
    list(drawing.draw())
    assert sorted(each.state for each in drawing.picture.pods) == ["kept", "waiting"]
    [task] = world.engine.tasks.values()
    assert "needs room for 2 at once" in str(finish(drawing.advice([task.pod])))


def test_every_request_is_answered():
    world = World(*nodes(1), ahead(a=(1, 1))).run(ask())
    [status] = [each for each in world.settle(ask()) if isinstance(each, GangChanged)]
    assert status.reservation


@pytest.mark.parametrize("seed", range(4))
def test_no_history_leaks_room_or_breaks_a_promise(seed):
    """`World` has the engine check itself after each event."""
    chance, world = random.Random(seed), World(*nodes(3), reserve_after=20)
    gangs, others = {}, []
    for step in range(60):
        name, roll = chance.choice("ghi"), chance.random()
        fields = {"priority": chance.randrange(3), "created": world.now}
        if name not in gangs:
            roles = {role: (chance.randint(1, 2), chance.randint(1, 3)) for role in "ab"}
            gangs[name] = ahead(name, **roles), roles
            note = ReservationNote(world.now + 30, (("a", "n0", 1),)) if roll < 0.3 else None
            world.run(gangs[name][0], ask(name, note, **fields))
        elif roll < 0.15:
            world.run(ask(name, preempts=chance.random() < 0.5, **fields))
        elif roll < 0.3:
            world.run(ObjectGone(Gang, gangs.pop(name)[0].key))
        elif roll < 0.55:
            role = chance.choice("ab")
            has_room = any(each == role for each, _ in kept(world, name) or ())
            others.append(new := member(role, step, gangs[name][1][role][1], name, **fields))
            world.run(new)
            assert new.name in world.pods or not has_room
        elif roll < 0.7:
            others.append(pod(f"x{step}", chance.randint(1, 4), **fields))
            world.run(others[-1])
        elif roll < 0.8 and others:
            gone = others.pop(chance.randrange(len(others)))
            if bound := world.pods.get(gone.uid):
                world.run(replace(bound, terminating=True), seconds=1)
            world.run(PodGone(gone.uid, succeeded=chance.random() < 0.5))
        elif roll < 0.87:
            world.run(NodeGone(f"n{chance.randrange(3)}")).victims_leave().run(*nodes(3))
        else:
            world.victims_leave().run(seconds=chance.choice((5, 40, 120)))
    world.run(*(ObjectGone(Gang, gang.key) for gang, _ in gangs.values()))
    world.run(*(PodGone(each.uid) for each in others)).run(seconds=700).run(seconds=60)
    assert is_empty(world)
