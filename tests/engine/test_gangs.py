import pytest
from msgspec.structs import replace

from berth.engine.messages import BindFailed, BindStarting, NodeGone, ObjectGone, PodGone, Withdrawn
from berth.engine.queries.estimates import in_turn
from berth.engine.queries.views import queue_tree
from berth.model.demand import PodAffinity
from berth.model.gangs import Membership, Role
from berth.model.pod import Submission
from berth.model.refusal import Refusal
from berth.model.topology import TopologyConstraint
from tests.support.model import Bench, node, pod, term
from tests.support.queues import World, group, job, members, queues, task_groups

DENIED = Refusal("BindFailed", "a webhook said no")
IN_A = {"submission": Submission(queue="root.a")}


def nodes(count, cpu=1):
    return [node(f"n{number}", cpu=cpu) for number in range(count)]


def used(world):
    return queue_tree(world.engine).used.get("cpu", 0) / 1000


def test_of_two_gangs_for_one_cluster_one_binds_whole_and_the_other_holds_nothing():
    interleaved = [p for pair in zip(members("a", 2), members("b", 2), strict=True) for p in pair]
    world = World(*nodes(2), group("a", 2), group("b", 2)).run(*interleaved)
    assert list(world.running) == ["a-0", "a-1"]
    assert world.why("b-0") == world.why("b-1") == ["GangDoesNotFit", "OutOfcpu"]
    assert list(world.run(PodGone("a-0")).running) == ["a-1"]
    assert list(world.run(PodGone("a-1")).running) == ["b-0", "b-1"]


def test_a_gang_waits_for_its_group_then_its_members_then_room():
    world = World(*nodes(2)).run(*members("g", 2))
    assert world.why("g-0") == ["PodGroupMissing"]
    assert world.run(group("g", 3)).why("g-0") == ["GangIncomplete"]
    reason = world.run(*members("g", 1, start=2)).told["g-0"][0]
    assert str(reason) == 'the gang "g" needs room for 3 at once, and found it for 2'
    assert len(world.run(node("late")).running) == 3


def test_a_gang_whose_group_is_deleted_before_its_first_bind_goes_back_whole():
    bench = Bench(*nodes(2), gang := group("g", 2))
    assert len(bench.place(*members("g", 2))) == 2
    decisions = bench.send(ObjectGone(type(gang), gang.key))
    assert [each.pod.name for each in decisions if isinstance(each, Withdrawn)] == ["g-0", "g-1"]


def test_members_above_the_minimum_go_one_by_one():
    assert len(World(*nodes(3), group("g", 2)).run(*members("g", 5)).running) == 3


def test_each_role_gets_its_minimum_before_any_gets_more():
    gang = group("g", 2, roles=(Role("lead", 1), Role("work", 1)))
    world = World(*nodes(2), gang).run(*members("g", 2, "work", priority=1))
    assert world.running == {}
    assert list(world.run(*members("g", 1, "lead")).running) == ["g-lead0", "g-work0"]


def test_another_member_stands_in_for_one_that_cannot_fit():
    pods = *members("g", 1, cpu=9, position=0), *members("g", 2, start=1, position=1)
    assert list(World(*nodes(2), group("g", 2)).run(*pods).running) == ["g-1", "g-2"]


@pytest.mark.parametrize("policy", ["spread", "pack"])
@pytest.mark.parametrize(
    ("sizes", "asks"),
    [((4, 2), (1, 1, 4)), ((7, 7), (2, 2, 2, 2, 3, 3)), ((6, 6), (3, 3, 2, 2, 2))],
)
def test_unequal_members_are_packed_where_the_first_order_would_fail(policy, sizes, asks):
    cluster = [node(f"n{n}", cpu=cpu) for n, cpu in enumerate(sizes)]
    pods = [members("g", 1, start=n, cpu=cpu)[0] for n, cpu in enumerate(asks)]
    assert len(World(*cluster, group("g", len(asks)), policy=policy).run(*pods).running) == len(
        asks
    )


def test_a_member_may_need_to_be_near_another():
    near = PodAffinity(required=(term("kubernetes.io/hostname", role="lead"),))
    pods = (
        *members("g", 1, "a", cpu=2, pod_affinity=near),
        *members("g", 1, "b", labels={"role": "lead"}),
    )
    assert len(World(node("n"), group("g", 2)).run(*pods).running) == 2


RACKS = [
    node(f"{rack}{n}", cpu=1, rack=rack)
    for rack, size in zip("abc", (2, 4, 3), strict=True)
    for n in range(size)
]


@pytest.mark.parametrize(
    ("size", "required", "racks"),
    [
        (2, True, "a"),
        (3, True, "c"),
        (4, True, "b"),
        (5, True, ""),
        (3, False, "c"),
        (5, False, "ac"),
    ],
)
def test_a_gang_takes_the_tightest_domain_that_holds_it(size, required, racks):
    world = World(*RACKS, node("0-unlabelled", cpu=0.5), group("g", size))
    world.run(*members("g", size, topology=TopologyConstraint("rack", required)))
    assert "".join(sorted({name[0] for name in world.running.values()})) == racks


def test_every_domain_is_tried_and_later_members_follow_into_it():
    shy = PodAffinity(forbidden=(term("rack", app="noisy"),))
    noise = [pod(f"x{n}", cpu=0, on=n, labels={"app": "noisy"}) for n in ("a0", "c0")]
    pods = members("g", 6, topology=TopologyConstraint("rack", True), pod_affinity=shy)
    world = World(*RACKS, group("g", 2), *noise).run(*pods).run(PodGone("xa0"))
    assert sorted(world.running.values()) == ["b0", "b1", "b2", "b3", "c0"]
    assert "GangTopology" in world.why("g-5")


def test_a_gang_over_quota_holds_nothing_and_blames_no_node():
    tree = queues("{name: a, resources: {max: {vcore: 3}}}")
    world = World(node("n"), tree, group("g", 2), group("h", 4), job("x", "a", cpu=2, on="n"))
    world.run(*members("g", 2, **IN_A), *members("h", 4, **IN_A))
    (waits,), (never,) = world.told["g-0"], world.told["h-0"]
    assert (waits.refusal.code, waits.nodes, waits.refusal.final) == (
        "QueueQuotaExceeded",
        0,
        False,
    )
    assert never.refusal.final
    assert world.statuses["g"].phase == "Pending"
    assert world.run(PodGone("x")).statuses["g"].phase == "Running"


def test_a_gang_is_within_its_quota_if_its_smaller_members_are():
    pods = (
        *members("g", 1, cpu=5, position=0, **IN_A),
        *members("g", 2, start=1, position=1, **IN_A),
    )
    world = World(node("n"), queues("{name: a, resources: {max: {vcore: 3}}}"), group("g", 2))
    assert list(world.run(*pods).running) == ["g-1", "g-2"]


def test_members_in_two_queues_are_each_charged_to_their_own():
    tree = queues(", ".join(f"{{name: {name}, resources: {{max: {{vcore: 1}}}}}}" for name in "ab"))
    pods = [members("g", 1, name, submission=Submission(queue=f"root.{name}"))[0] for name in "ab"]
    assert len(World(node("n"), tree, group("g", 2)).run(*pods).running) == 2


def test_a_pod_group_that_comes_after_its_pods_still_names_their_queue():
    world = World(node("n"), queues("{name: default}, {name: a}")).run(*members("g", 1))
    world.run(group("g", 1, queue="root.a"))
    assert world.engine.state.applications.of_pod["g-0"].path == "root.a"


def test_a_group_with_a_field_that_is_not_modelled_waits_and_says_so():
    world = World(node("n"), group("g", 1, unmodelled=("networkTopology",))).run(*members("g", 1))
    assert world.why("g-0") == ["NotModelled"]


def test_a_finished_group_reserves_nothing():
    tree = queues("{name: a, resources: {max: {vcore: 2}}}")
    world = World(node("n"), tree, group("g", 2), group("h", 2)).run(*members("g", 2, **IN_A))
    world.run(PodGone("g-0", succeeded=True), PodGone("g-1", succeeded=True))
    assert list(world.run(*members("h", 2, **IN_A)).running) == ["h-0", "h-1"]


def test_members_that_succeeded_still_count():
    world = World(*nodes(2), group("g", 2)).run(*members("g", 2))
    world.run(PodGone("g-0", succeeded=True), PodGone("g-1", succeeded=True))
    assert list(world.run(*members("g", 1, start=2)).running) == ["g-2"]


def test_a_forecast_for_a_gang_behind_a_reservation_leaves_the_cache_alone():
    running = pod("short", 6, on="n", time_limit=100, started=1000)
    world = World(node("n", 8), group("g", 2), running).run(pod("large", 3))
    world.send(*members("g", 2))
    engine = world.engine
    engine.settle_arrivals(world.now)
    assert "large" in in_turn(engine, engine.tasks.values())
    engine.check()


def test_small_pods_that_keep_arriving_do_not_starve_a_large_job():
    world = World(node("n", 4), group("g", 4), pod("s0", on="n"), pod("s1", on="n"))
    world.run(*members("g", 4, created=world.now))
    for minute in range(18):
        world.run(pod(f"s{minute + 2}", created=world.now), seconds=60).run(PodGone(f"s{minute}"))
    assert list(world.running) == ["g-0", "g-1", "g-2", "g-3"]


class TestBeforeTheFirstBind:
    def test_a_gang_is_withdrawn_whole_if_one_member_loses_its_room(self):
        bench = Bench(*nodes(2), group("g", 2))
        bench.settle(*members("g", 2))
        assert set(bench.send(pod("stranger", on="n1"))) == set(map(Withdrawn, members("g", 2)))

    def test_a_failed_first_bind_frees_the_whole_gang(self):
        bench = Bench(*nodes(2), group("g", 2))
        bench.settle(*members("g", 2))
        bench.settle(BindStarting("g-0"), BindFailed("g-0", DENIED))
        assert not bench.engine.cache.assignments
        bench.now += 1
        assert len(bench.place()) == 2

    def test_no_placeholder_stands_in_for_a_member_whose_first_bind_failed(self):
        member = task_groups("g", w=(2, 1))
        bench = Bench(*nodes(2))
        bench.settle(member("w", 0), member("w", 1))
        assert bench.place(BindStarting("g-w1"), BindFailed("g-w1", DENIED)) == {}
        assert not bench.engine.cache.assignments
        bench.now += 1
        assert len(bench.place()) == 2


class TestRepair:
    def test_a_drained_member_goes_before_a_newcomer(self):
        world = World(*nodes(2), group("g", 2)).run(*members("g", 2))
        world.run(node("n1", cpu=1, cordoned=True), PodGone("g-1"), pod("other", created=1))
        world.run(*members("g", 1, start=2, created=2)).run(node("n1", cpu=1))
        assert list(world.running) == ["g-0", "g-2"]

    @pytest.mark.parametrize(("seconds", "winner"), [(59, "g-2"), (61, "other")])
    def test_a_lost_members_room_is_kept_for_a_minute(self, seconds, winner):
        world = World(*nodes(2), group("g", 2)).run(*members("g", 2)).run(pod("other"))
        world.run(PodGone("g-1")).run(seconds=seconds).run(*members("g", 1, start=2))
        assert list(world.running) == ["g-0", winner]

    def test_the_application_of_a_lost_member_lasts_as_long_as_its_room_is_kept(self):
        pods = [replace(p, submission=Submission(p.name)) for p in members("g", 2)]
        world = World(*nodes(2), group("g", 2)).run(*pods).run(PodGone("g-1"))
        assert used(world.run(seconds=31)) == 2
        assert used(world.run(seconds=31)) == 1
        assert len(world.run(seconds=31).engine.state.applications.active) == 1

    def test_a_failed_bind_keeps_its_room_once_the_gang_has_started(self):
        bench = Bench(*nodes(2), group("g", 2))
        bench.settle(*members("g", 2))
        bench.send(BindStarting("g-0"), BindStarting("g-1"), BindFailed("g-1", DENIED))
        assert bench.place(pod("other")) == {}
        bench.now += 1
        assert bench.place() == {"g-1": "n1"}

    def test_a_half_bound_gang_is_completed_first_after_a_restart(self):
        first, second = members("g", 2, created=5)
        world = World(*nodes(2), group("g", 2), pod("other", created=1), second)
        assert list(world.run(replace(first, node="n0")).running) == ["g-0", "g-1"]

    @pytest.mark.parametrize(("mode", "evicted"), [("on", ["g-0"]), ("off", [])])
    def test_a_gang_that_stays_short_is_evicted_whole_and_requeues(self, mode, evicted):
        world = World(*nodes(2), group("g", 2, timeout=100), preemption=mode).run(*members("g", 2))
        world.run(NodeGone("n1"), PodGone("g-1"), *members("g", 1, start=2))
        assert world.run(seconds=99).evicted == []
        assert world.run(seconds=1).evicted == evicted
        assert used(world.victims_leave()) == 1 - len(evicted)

    def test_usage_is_live_pods_plus_unexpired_holds_while_a_gang_is_recreated(self):
        world = World(*nodes(2), group("g", 2)).run(*members("g", 2))
        assert used(world.run(PodGone("g-0"))) == 2
        assert used(world.run(PodGone("g-1"))) == 0
        assert used(world.run(*members("g", 2, start=2))) == 2


class TestTaskGroups:
    def test_a_driver_starts_first_and_room_is_held_for_executors(self):
        spark = task_groups("spark", driver=(1, 1), executor=(2, 1))
        world = World(*nodes(3)).run(spark("driver")).run(pod("other"))
        assert list(world.running) == ["spark-driver0"]
        world.run(spark("executor", 0)).run(spark("executor", 1))
        assert len(world.running) == 3
        assert world.statuses["spark"].reservation.places == ()

    def test_unused_room_is_freed_at_the_timeout_and_the_driver_runs_on(self):
        spark = task_groups("spark", "Hard", driver=(1, 1), executor=(1, 1))
        world = World(*nodes(2)).run(spark("driver")).run(pod("other"))
        assert list(world.run(seconds=100).running) == ["other", "spark-driver0"]

    def test_a_member_larger_than_its_template_goes_where_it_fits(self):
        spark = task_groups("spark", driver=(1, 1), executor=(1, 1))
        world = World(*nodes(2)).run(spark("driver")).run(spark("executor", cpu=4))
        assert world.run(node("big")).running["spark-executor0"] == "big"
        assert used(world) == 5

    def test_a_gang_short_of_nodes_says_which_members_do_not_exist_yet(self):
        spark = task_groups("spark", driver=(1, 1), executor=(2, 1))
        world = World().run(spark("driver"))
        assert world.statuses["spark"].missing == (("executor", 2),)
        assert world.run(*nodes(3)).statuses["spark"].missing == ()

    def test_a_restart_starts_nothing_of_a_gang_that_does_not_fit(self):
        gang = task_groups("g", "Hard", work=(3, 1))
        for _ in range(2):
            assert World(*nodes(2)).run(*(gang("work", n) for n in range(3))).running == {}

    @pytest.mark.parametrize(("seconds", "running"), [(50, 1), (101, 2)])
    def test_holds_survive_a_restart_until_their_deadline(self, seconds, running):
        spark = task_groups("spark", driver=(1, 1), executor=(1, 1))
        before = World(*nodes(2)).run(spark("driver"))
        noted = before.statuses["spark"].reservation
        assert noted.places == (("executor", "n1", 1),)
        after = World(*nodes(2), pod("other"), spark("driver", on="n0", noted=noted))
        assert len(after.run(seconds=seconds).running) == running

    def test_a_soft_gang_goes_one_by_one_after_its_timeout(self):
        gang = task_groups("g", "Soft", work=(2, 1))
        world = World(*nodes(1)).run(gang("work", 0), gang("work", 1))
        assert world.run(seconds=99).running == {}
        assert list(world.run(seconds=1).running) == ["g-work0"]

    def test_the_timeout_runs_from_admission_by_quota(self):
        gang, tree = (
            task_groups("g", "Hard", work=(2, 1)),
            "{name: a, resources: {max: {vcore: 2}}}",
        )
        world = World(*nodes(1), queues(tree), job("x", "a", on="n0"))
        world.run(gang("work", queue="root.a")).run(seconds=500).run(PodGone("x"))
        assert world.run(seconds=99).terminated == {}
        assert world.run(seconds=1).terminated == {"g-work0": "ResourceReservationTimeout"}

    def test_a_hard_gang_that_is_made_again_retries_after_a_growing_pause(self):
        gang, world = task_groups("g", "Hard", work=(2, 1)), World(*nodes(1))
        world.run(gang("work", 0))
        for attempt, pause in enumerate([10, 20], 1):
            assert len(world.run(seconds=100).terminated) == attempt
            name = f"g-work{attempt}"
            assert world.run(gang("work", attempt)).run(seconds=pause - 1).why(name) == [
                "GangBackingOff"
            ]
            assert world.run(seconds=1).why(name)[0] == "GangDoesNotFit"
        assert list(world.run(node("more")).running) == ["g-work2"]

    def test_a_fair_queue_takes_none(self):
        tree = queues("{name: a, properties: {application.sort.policy: fair}}")
        world = World(node("n"), tree).run(task_groups("g", work=(2, 1))("work", queue="root.a"))
        assert world.why("g-work0") == ["GangInFairQueue"]

    def test_a_task_group_name_alone_makes_no_gang(self):
        alone = pod("p", membership=Membership("g", "work", optional=True))
        assert list(World(node("n")).run(alone).running) == ["p"]


class TestManyBlockedGangs:
    """Each gang wants three members of 2 CPUs. Two low pods could be evicted, which is too few."""

    @pytest.fixture
    def world(self):
        running = [pod(f"r{n}", 2, on=f"n{n}", priority=9 * (n > 1)) for n in range(8)]
        world = World(*(node(f"n{n}", cpu=2) for n in range(8)), *running, reserve_after=None)
        for n in range(12):
            world.run(group(f"g{n}", 3), *members(f"g{n}", 3, cpu=2, priority=5, position=n))
        return world

    def test_none_is_tried_until_there_is_room_for_one(self, world):
        before = world.engine.steps
        world.run(PodGone("r0")).run(PodGone("r1"))
        assert world.engine.steps == before
        world.run(PodGone("r2"))
        assert [name for name in world.running if "-" in name] == ["g0-0", "g0-1", "g0-2"]

    def test_none_looks_for_victims_again_until_there_are_enough(self, world):
        before = world.engine.steps
        for _ in range(3):
            world.run(seconds=16)
        assert (world.engine.steps, world.evicted) == (before, [])
        world.run(PodGone("r2")).run(seconds=16)
        assert sorted(world.evicted) == ["r0", "r1"]


@pytest.mark.parametrize(("survives", "evicted"), [(True, (0, 1)), (False, (3, 3))])
def test_whether_a_short_role_ends_a_running_gang(survives, evicted):
    def lacking_its_gpu_worker():
        gang = group("g", 2, roles=(Role("gpu", 1),), survives_short_role=survives)
        pods = *members("g", 3, "cpu", on="n"), *members("g", 1, "gpu", cpu=9)
        return World(node("n", cpu=3), gang).run(*pods)

    timed_out = lacking_its_gpu_worker().run(seconds=901)
    preempted = lacking_its_gpu_worker().run(pod("urgent", priority=9))
    assert (len(timed_out.evicted), len(preempted.evicted)) == evicted


@pytest.mark.parametrize("survives", [True, False])
class TestAHeadAmongSpareWorkers:
    def world(self, cpu, survives):
        roles = Role("head", 1), Role("worker", 1)
        return World(node("n", cpu=cpu), group("g", 2, roles=roles, survives_short_role=survives))

    @pytest.mark.parametrize(("cpu", "victims"), [(1, 1), (4, 4)])
    def test_it_is_evicted_only_with_them_all(self, survives, cpu, victims):
        world = self.world(cpu + 3, survives)
        world.run(*members("g", 3, "worker"), *members("g", 1, "head", cpu=cpu, created=9))
        evicted = world.run(pod("urgent", cpu=cpu, priority=9)).evicted
        assert (len(evicted), "g-head0" in evicted) == (victims, victims == 4)

    def test_its_room_is_kept_for_its_replacement(self, survives):
        world = self.world(7, survives)
        world.run(*members("g", 3, "worker"), *members("g", 1, "head", cpu=4))
        world.run(pod("other", cpu=4)).run(PodGone("g-head0"))
        assert "g-head1" in world.run(*members("g", 1, "head", cpu=4, start=1)).running

    def test_after_a_restart_it_goes_before_them(self, survives):
        bound, spare = members("g", 1, "worker", on="n"), members("g", 2, "worker", start=1)
        head = members("g", 1, "head", cpu=4, created=9)
        assert set(self.world(5, survives).run(*bound, *spare, *head).running) == {
            "g-worker0",
            "g-head0",
        }

    def test_they_pass_no_other_pod_while_it_is_absent(self, survives):
        bound, spare = members("g", 1, "worker", on="n"), members("g", 1, "worker", start=1)
        world = self.world(2, survives).run(*bound, *spare, pod("other", priority=9))
        assert (set(world.running), world.evicted) == ({"g-worker0", "other"}, [])
