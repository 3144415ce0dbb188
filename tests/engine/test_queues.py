from itertools import permutations

import pytest
from msgspec.structs import replace

from berth.engine.messages import BindStarting, NamespaceSeen, Placed, PodGone, Withdrawn
from berth.engine.queries.headroom import headroom
from berth.engine.queries.views import queue_tree
from berth.model.claims import PodClaim, PodClaims
from berth.model.frozen import FrozenMap
from berth.model.node import Namespace
from berth.model.queues import NamespaceQuota
from tests.support.model import Bench, node, pod
from tests.support.queues import World, job, jobs, queues

BIG = node("n", cpu=100, memory=1000, gpu=100)


def views(bench):
    return {view.spec.path: view for view in queue_tree(bench.engine).walk()}


def test_without_a_file_each_namespace_has_a_queue():
    world = World(BIG).run(pod("p", namespace="ml"), pod("q", cpu=200, namespace="ml"))
    view = views(world)["root.ml"]
    assert (view.used["cpu"], view.demand["cpu"], view.running) == (1000, 200_000, 1)


def test_only_the_bound_pods_of_berths_schedulers_are_in_queues():
    theirs, ours = pod("a", on="n"), pod("b", cpu=2, on="n", scheduler="berth")
    assert views(World(BIG, schedulers=["berth"]).run(theirs, ours))["root"].used["cpu"] == 2000


@pytest.mark.parametrize(
    ("tree", "pods", "running", "code", "message"),
    [
        (
            "{name: a, resources: {max: {vcore: 3}}}",
            [job("x", "a", cpu=2), job("y", "a", cpu=2), job("z", "a")],
            "xz",
            "QueueQuotaExceeded",
            "needs 2 cpu, and queue root.a allows 3, of which 2 is held by x",
        ),
        (
            "{name: p, resources: {max: {gpu: 1}}, queues: [{name: a}, {name: b}]}",
            [
                job("x", "p.a", gpu=1, namespace="other", priority=1),
                job("y", "p.b", gpu=1),
                job("z", "p.b"),
            ],
            "xz",
            "QueueQuotaExceeded",
            "needs 1 gpu, and queue root.p allows 1, of which 1 is held by namespace other",
        ),
        (
            "{name: a, resources: {max: {vcore: 3}}}",
            [job("y", "a", cpu=4)],
            "",
            "QueueQuotaExceeded",
            "needs 4 cpu, and queue root.a allows 3 in all",
        ),
        (
            "{name: a, maxapplications: 1}",
            [job("x", "a"), job("y", "a"), job("z", "a", "x")],
            "xz",
            "MaxApplications",
            "queue root.a allows 1 running application: x",
        ),
        (
            "{name: a, limits: [{users: [ann], maxresources: {vcore: 9}},"
            " {users: ['*'], maxresources: {vcore: 1}}]}",
            [
                job("v", "a", user="ann", cpu=9),
                job("x", "a", user="bob"),
                job("y", "a", user="bob"),
                job("z", "a", user="cy"),
            ],
            "vxz",
            "UserLimitExceeded",
            'needs 1 cpu, and user "bob" in root.a allows 1, of which 1 is held by x',
        ),
        (
            "{name: a, limits: [{groups: [dev], maxapplications: 9},"
            " {groups: ['*'], maxapplications: 1}]}",
            [
                job("x", "a", groups=["g1"]),
                job("y", "a", groups=["g2"]),
                job("z", "a", groups=["g1", "dev"]),
            ],
            "xz",
            "MaxApplications",
            'group "*" in root.a allows 1 running application: x',
        ),
    ],
)
def test_a_pod_over_a_limit_names_it_and_its_holders_and_blames_no_node(
    tree, pods, running, code, message
):
    world = World(BIG, queues(tree)).run(*pods)
    assert "".join(world.running) == running
    (reason,) = world.told["y"]
    assert (reason.refusal.code, reason.refusal.message, reason.nodes) == (code, message, 0)
    if running:
        assert "y" in world.run(*map(PodGone, running)).running


@pytest.mark.parametrize("lacking", "yz")
def test_pods_that_wait_on_one_quota_do_not_share_other_troubles(lacking):
    claims = {lacking: (PodClaims((PodClaim("gpus", "absent"),)),)}
    (sound,) = set("yz") - {lacking}
    world = World(BIG, queues("{name: a, resources: {max: {vcore: 1}}}")).run(job("x", "a"))
    world.run(*(job(name, "a", "both", details=claims.get(name, ())) for name in "yz"))
    assert world.why(sound) == ["QueueQuotaExceeded"]
    assert list(world.run(PodGone("x")).running) == [sound]


def test_a_namespaces_annotation_bounds_its_queue_and_may_change():
    def quota(cpus):
        bounds = NamespaceQuota(maximum=FrozenMap({"cpu": cpus * 1000}))
        return NamespaceSeen(Namespace("default", quota=bounds))

    world = World(BIG).run(pod("a"), pod("b"), quota(1))
    assert list(world.running) == ["a"]
    assert list(world.run(quota(2)).running) == ["a", "b"]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("bounds", "code"),
    [
        (NamespaceQuota(maximum=FrozenMap({"cpu": 2000})), "QueueQuotaExceeded"),
        (NamespaceQuota(max_applications=2), "MaxApplications"),
    ],
)
def test_a_namespaces_annotation_bounds_a_queue_made_for_another(bounds, code, together):
    loose = NamespaceQuota(maximum=FrozenMap({"cpu": 9000}), max_applications=9)
    world = World(BIG, queues("{name: a}", rules="{name: provided, create: true}")).run(
        NamespaceSeen(Namespace("tight", quota=bounds)),
        NamespaceSeen(Namespace("loose", quota=loose)),
    )
    homes = {"x": "default", "y": "tight", "z": "loose"}
    pods = [job(name, "made", namespace=homes[name], created=at) for at, name in enumerate(homes)]
    for batch in [pods] if together else zip(pods):
        world.run(*batch)
    assert (list(world.running), world.why("z")) == (["x", "y"], [code])


def test_explain_names_the_pods_that_hold_a_quota_and_headroom_stops_at_it():
    tree = queues("{name: a, resources: {max: {vcore: 5}}}")
    world = World(BIG, tree).run(job("x", "a", cpu=2), job("y", "a", cpu=4))
    shortfall, *_ = world.advice("y").nearest.shortfalls
    assert shortfall.message == "queue root.a lacks 1 cpu, held by default/x"
    assert headroom(world.engine, [job("z", "a", "x")]) == (3, True)


TWO = "{name: a, %s}, {name: b, %s}"
OWED = "resources: {guaranteed: {vcore: %d}}"


@pytest.mark.parametrize(
    ("tree", "pods", "order"),
    [
        (TWO % ("", ""), [*jobs("a", 3, "a"), *jobs("b", 3, "b")], "a0 b0 a1 b1 a2 b2"),
        (TWO % (OWED % 1, OWED % 3), [*jobs("a", 2, "a"), *jobs("b", 4, "b")], "b0 a0 b1 b2 a1 b3"),
        (TWO % ("", ""), [*jobs("a", 2, "a"), *jobs("b", 2, "b", priority=1)], "b0 b1 a0 a1"),
        (
            TWO % ("properties: {priority.offset: 5}", ""),
            [*jobs("a", 2, "a"), *jobs("b", 2, "b", priority=4)],
            "a0 a1 b0 b1",
        ),
        (
            TWO % ("", "properties: {priority.policy: fence}"),
            [*jobs("a", 2, "a", priority=1), job("b0", "b"), job("b1", "b", priority=9)],
            "a0 a1 b1 b0",
        ),
        (
            "{name: a}",
            [
                job(name, "a", name[0], position=n)
                for n, name in enumerate(["x0", "y0", "x1", "y1"])
            ],
            "x0 x1 y0 y1",
        ),
        (
            "{name: a, properties: {application.sort.policy: fair}}",
            [
                job(name, "a", name[0], position=n)
                for n, name in enumerate(["x0", "x1", "y0", "y1"])
            ],
            "x0 y0 x1 y1",
        ),
        (
            "{name: a, properties: {application.sort.priority: disabled}}",
            [job("old", "a", position=1), job("vip", "a", position=2, priority=9)],
            "old vip",
        ),
        ("{name: a}", [job("huge", "a", cpu=999, position=1), job("x", "a", position=2)], "x"),
    ],
)
def test_the_order_of_queues_and_applications(tree, pods, order):
    assert " ".join(Bench(BIG, queues(tree)).place(*pods)) == order


def test_freed_room_goes_to_the_queue_furthest_below_its_share_not_to_the_oldest_pod():
    world = World(node("n", cpu=4), queues(TWO % ("", ""))).run(*jobs("a", 8, "a"))
    world.run(*jobs("b", 4, "b", created=5000))
    assert list(world.run(PodGone("a0"), PodGone("a1"), PodGone("a2")).running) == [
        "a3",
        "a4",
        "b0",
        "b1",
    ]


@pytest.mark.parametrize(
    ("sorting", "policy", "chosen"),
    [
        ("type: fair", None, "gpus-used"),
        ("type: binpacking", None, "cpus-used"),
        ("type: fair, resourceweights: {gpu: 1}", None, "cpus-used"),
        ("type: binpacking", "spread", "gpus-used"),
    ],
)
def test_the_files_node_sorting_applies_unless_a_policy_is_named(sorting, policy, chosen):
    tree = queues("{name: a}", more=f"nodesortpolicy: {{{sorting}}}")
    load = job("c", "a", cpu=4, on="cpus-used"), job("g", "a", cpu=0, gpu=8, on="gpus-used")
    bench = Bench(tree, node("cpus-used", gpu=8), node("gpus-used", gpu=8), *load, policy=policy)
    assert bench.place(job("p", "a")) == {"p": chosen}


def test_a_pod_that_no_rule_places_is_rejected_unless_it_runs_already():
    world = World(BIG, queues("{name: a}")).run(job("lost", "nowhere"), job("old", "gone", on="n"))
    assert world.terminated == {"lost": "ApplicationRejected"}
    assert views(world)["root.@recovery@"].used["cpu"] == 1000


def test_a_removed_queue_drains():
    world = World(BIG, queues(TWO % ("", ""))).run(job("x", "b"))
    world.run(queues("{name: a}"), job("x2", "b", "x"), job("y", "b"))
    assert (list(world.running), list(world.terminated)) == (["x", "x2"], ["y"])
    assert views(world)["root.b"].draining
    assert "root.b" not in views(world.run(PodGone("x"), PodGone("x2")).run(seconds=30))


def test_a_reload_keeps_usage_and_wakes_what_now_fits():
    bounded = "{name: a, resources: {max: {vcore: %d}}}"
    world = World(BIG, queues(bounded % 1)).run(*jobs("p", 4, "a"))
    assert list(world.run(queues(bounded % 3)).running) == ["p0", "p1", "p2"]


def test_an_account_from_before_a_reload_keeps_no_application_alive():
    world = World(BIG, queues("{name: a}")).run(job("p", "a"))
    tree = world.engine.applications.tree
    before = tree.root.account
    world.run(queues("{name: a}, {name: b}"))
    assert (len(before.holders), len(tree.root.account.holders)) == (0, 1)


class TestDeferredRelease:
    """Each step is followed by a listing, and `Bench` checks the cache after every event."""

    def play(self, steps):
        bench, decisions = Bench(BIG, queues("{name: a}")), []
        for step in steps:
            decisions += bench.engine.decide(0) if step == "decide" else bench.send(step)
            assert all(amount > 0 for amount in views(bench)["root"].used.values())
        return bench, decisions + bench.settle()

    @staticmethod
    def orderings(steps, *constraints):
        for order in permutations(steps):
            if all(order.index(first) < order.index(then) for first, then in constraints):
                yield order

    def test_a_task_that_ends_early_is_released_once_and_the_other_stays(self):
        ends, stays = job("ends", "a", "app", on="n"), job("stays", "a", "app", cpu=2)
        gone, again = PodGone("ends"), PodGone("ends", succeeded=True)
        for order in self.orderings([ends, stays, gone, again, "decide"], (ends, gone)):
            bench, _ = self.play(order)
            assert views(bench)["root.a"].used == {"cpu": 2000, "pods": 1}

    def test_an_application_whose_tasks_all_ended_before_acceptance_goes(self):
        one, two = job("one", "a", "app"), job("two", "a", "app", on="n")
        ends = PodGone("one"), PodGone("two")
        for order in self.orderings([one, two, *ends, "decide"], (one, ends[0]), (two, ends[1])):
            bench, _ = self.play(order)
            applications = bench.engine.state.applications
            accepted = any(
                order.index(seen) < order.index("decide") < order.index(end)
                for seen, end in zip((one, two), ends, strict=True)
            )
            assert [each.state for each in applications.active] == ["Completing"] * accepted
            assert not views(bench)["root"].used

    def test_a_late_allocation_for_an_ended_task_is_given_back(self):
        task, gone, late = job("p", "a"), PodGone("p"), BindStarting("p")
        for order in self.orderings([task, gone, late, "decide"], (task, gone)):
            bench, decisions = self.play(order)
            assert not bench.engine.cache.assignments
            sent = order.index("decide") < order.index(late) < order.index(gone)
            if Placed(task, "n") in decisions and not sent:
                assert decisions.count(Withdrawn(task)) == 1


def test_an_applications_states():
    world = World(BIG, queues("{name: a}")).run(job("p", "a", "app"))
    world.run(PodGone("p")).run(job("q", "a", "app"), seconds=29).run(PodGone("q")).run(seconds=30)
    (application,) = world.engine.state.applications.finished
    assert " ".join(state for _, state in application.log) == (
        "New Accepted Running Completing Running Completing Completed"
    )


def test_the_oldest_pod_speaks_for_an_application_whichever_is_seen_first():
    young, old = job("young", "b", "app", created=2), job("old", "a", "app", created=1)
    world = World(BIG, queues(TWO % ("", ""))).run(young, old)
    assert views(world)["root.a"].used["pods"] == 2


def test_pods_without_an_application_keep_their_own_queues():
    pods = [job(name, name) for name in "ab"]
    nameless = [replace(p, submission=replace(p.submission, application="")) for p in pods]
    world = World(BIG, queues(TWO % ("", ""))).run(*nameless)
    assert [views(world)[f"root.{name}"].used["pods"] for name in "ab"] == [1, 1]
