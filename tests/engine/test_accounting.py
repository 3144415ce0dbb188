"""Use over time: what is counted, the order that follows from it, and budgets."""

import random
from collections import Counter
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from berth.engine.messages import NodeGone, PodGone, UsageSeen
from berth.formats.errors import InputError
from berth.model.dialects import Dialect, QueueObject, QueueRef
from berth.model.gangs import Membership
from berth.model.pod import Submission
from berth.model.usage import (
    DAY,
    HOUR,
    IDLE,
    Amounts,
    GpuBudget,
    History,
    Span,
    UsageKey,
    period_around,
)
from berth.queues.meter import Meter, Subject
from tests.support.model import node
from tests.support.queues import World, group, job, queues
from tests.support.trees import with_gpus

MONDAY = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
HALF_LIFE = "berth.fair-share.half-life: 7d"


def world_with(text, *past, gpus=4):
    """`past` has a queue, a user, GPU hours, and how many days ago they ended."""
    world = World(with_gpus(node("n", 64, 512, **{"nvidia.com/gpu.product": "H100"}), gpus))
    world.now = MONDAY + 12 * HOUR
    spans = [
        Span(UsageKey(f"root.{queue}", user), end - HOUR, end, Amounts(hours * HOUR))
        for queue, user, hours, ago in past
        for end in [world.now - ago * DAY]
    ]
    return world.run(queues(text), UsageSeen(History(spans, world.now)))


def gpu_job(name, queue, gpus=1, **fields):
    return with_gpus(job(name, queue, **fields), gpus)


def hours(world, field="gpus"):
    totals = Counter()
    for span in world.engine.accounting.history(world.now).spans():
        totals[span.key] += getattr(span.amounts, field) / HOUR
    return {key: round(total, 6) for key, total in totals.items() if round(total, 6)}


def told(world, name, code):
    reasons = (reason.refusal for reason in world.advice(name).reasons)
    return [each.message for each in reasons if each.code == code]


class TestCounting:
    def test_hours_by_queue_user_and_model(self):
        world = world_with("{name: a}").run(gpu_job("x", "a", 2, user="ada", cpu=3, memory=8))
        world.run(job("y", "a", user="bo"), seconds=HOUR).run(PodGone("x"), seconds=HOUR)
        world.run(seconds=3 * DAY)
        ada, bo = UsageKey("root.a", "ada", "H100"), UsageKey("root.a", "bo")
        assert (hours(world), hours(world, "gib")) == ({ada: 4}, {ada: 16})
        assert hours(world, "cpus") == {ada: 6, bo: 73}

    def test_an_evicted_run_is_lost_and_free_cards_are_idle_while_a_job_waits(self):
        owed = "{name: b, resources: {guaranteed: {nvidia.com/gpu: 4}}}"
        world = world_with(f"{{name: a}}, {owed}").run(gpu_job("x", "a", 3))
        world.run(gpu_job("y", "b", 4), seconds=2 * HOUR).run(seconds=HOUR).victims_leave()
        assert hours(world, "lost") == {UsageKey("root.a", "nobody", "H100"): 9}
        assert hours(world.run(seconds=HOUR))[IDLE] == 1

    def test_a_new_leader_counts_from_the_stored_time_and_nothing_twice(self):
        old = world_with("{name: a}").run(gpu_job("x", "a")).run(seconds=HOUR)
        stored = History(old.engine.accounting.history(old.now).spans(), old.now)
        new, start = World(with_gpus(node("n"), 4), queues("{name: a}")), old.now - HOUR
        new.now = old.now + HOUR
        later = gpu_job("y", "a", on="n", user="bo", started=start + 1.5 * HOUR)
        new.run(UsageSeen(stored), gpu_job("x", "a", on="n", started=start), later)
        by_user = Counter()
        for key, total in hours(new).items():
            by_user[key.user] += total
        assert by_user == {"nobody": 2, "bo": 0.5}

    def test_sums_follow_any_runs(self):
        for seed in range(30):
            chance, meter, runs = random.Random(seed), Meter(), {}
            meter.now = MONDAY
            meter.restore(History(now=MONDAY))
            for step in range(60):
                meter.now += chance.expovariate(1 / (6 * HOUR))
                if meter.runs and chance.random() < 0.4:
                    runs[uid := chance.choice(sorted(meter.runs))][2] = meter.now
                    meter.stop(uid, meter.now)
                else:
                    key, gpus = UsageKey(f"root.p.{chance.choice('ab')}"), chance.randint(1, 8)
                    runs[str(step)] = [gpus, meter.now, float("inf")]
                    meter.start(str(step), key, Amounts(gpus), meter.now, meter.now)
                if step == 0:
                    meter.decayed(Subject("root.p"), DAY)
                week = period_around("week", now := meter.now)[0]
                spans = [(n, start, min(end, now)) for n, start, end in runs.values()]
                in_week = sum(n * max(end - max(start, week), 0) for n, start, end in spans)
                assert meter.in_period(Subject("root.p"), "week") == pytest.approx(in_week)
            weights = (n * (2 ** ((e - now) / DAY) - 2 ** ((s - now) / DAY)) for n, s, e in spans)
            decayed = meter.decayed(Subject("root.p"), DAY).gpus
            assert decayed == pytest.approx(sum(weights) * DAY / 0.6931471805599453)
            total = sum(span.amounts.gpus for span in meter.flush().spans())
            assert total == pytest.approx(sum(n * (end - start) for n, start, end in spans))

    def test_a_job_that_ended_before_it_was_seen_to_run_earns_no_credit(self):
        world = world_with("{name: a}", ("a", "ada", 1, 0))
        world.run(gpu_job("x", "a", user="ada"))
        world.run(PodGone("x", ended=world.now - 60), seconds=5)
        assert hours(world) == {UsageKey("root.a", "ada"): 1}

    def test_history_is_bounded(self):
        history = History([Span(IDLE, MONDAY - 3000 * DAY, MONDAY, Amounts(1))], MONDAY)
        assert len(list(history.spans())) == 400 + 24
        history.advance(MONDAY + 500 * DAY)
        assert not history.keys

    def test_a_key_that_expires_leaves_the_others_decayed_use_exact(self):
        meter, old, new = Meter(), UsageKey("root.old"), UsageKey("root.new")
        long_ago = MONDAY - 400 * DAY
        meter.now = MONDAY
        meter.restore(History([Span(old, long_ago, long_ago + HOUR, Amounts(1))], MONDAY))
        meter.decayed(Subject("root.new"), DAY)
        meter.add(Span(new, MONDAY, MONDAY, Amounts(8)))
        meter.now += 3 * DAY
        assert list(meter.flush().keys) == [new]
        assert meter.decayed(Subject("root.new"), DAY).gpus == pytest.approx(1)

    def test_nodes_and_users_that_have_gone_are_forgotten(self):
        world = world_with(f"{{name: a, properties: {{{HALF_LIFE}}}}}").run(job("stays", "a"))
        for name in ("gone-1", "gone-2"):
            world.run(node(name), job(name, "a", on=name, user=name), seconds=HOUR)
            world.engine.timeline.refresh(world.now)
            world.run(NodeGone(name), PodGone(name), seconds=HOUR)
        assert world.engine.cache.moved <= {"n"}
        world.engine.timeline.refresh(world.now)
        assert not any("gone" in name for name in world.engine.timeline.take_moves())
        assert list(hours(world.run(seconds=500 * DAY), "cpus")) == [UsageKey("root.a", "nobody")]
        meter = world.engine.applications.meter
        assert {key.user for key in meter.totals} == meter.users("root.a") == {"nobody"}


class TestOrder:
    TEAMS = f"{{name: p, properties: {{{HALF_LIFE}}}, queues: [{{name: a}}, {{name: b, %s}}]}}"

    @pytest.mark.parametrize(
        ("setting", "past", "first"),
        [
            ("", [("p.a", "u", 30, 0), ("p.b", "u", 20, 0)], "b"),
            ("", [("p.a", "u", 30, 7), ("p.b", "u", 20, 0)], "a"),
            (
                "properties: {berth.fair-share.weight: '0.5'}",
                [("p.a", "u", 30, 0), ("p.b", "u", 20, 0)],
                "a",
            ),
            ("resources: {guaranteed: {vcore: 1}}", [("p.b", "u", 20, 0)], "b"),
        ],
    )
    def test_who_used_least_lately_for_its_weight_goes_first(self, setting, past, first):
        world = world_with(self.TEAMS % setting, *past, gpus=1)
        assert [*world.run(gpu_job("a", "p.a"), gpu_job("b", "p.b")).running] == [first]

    def test_one_that_is_a_little_behind_does_not_take_all(self):
        world = world_with(self.TEAMS % "", ("p.a", "u", 21, 0), ("p.b", "u", 20, 0))
        world.run(*(gpu_job(f"{it}{n}", f"p.{it}") for it in "ab" for n in range(4)))
        assert [*world.running] == ["a0", "a1", "b0", "b1"]

    def test_users_of_one_leaf_and_what_explain_says(self):
        past = ("p.a", "ada", 30, 0), ("p.a", "bo", 1, 0)
        world = world_with(self.TEAMS % "", *past, gpus=1).run(gpu_job("running", "p.a", user="cy"))
        world.run(gpu_job("ada", "p.a", user="ada"), gpu_job("bo", "p.a", user="bo", position=1))
        assert told(world, "ada", "PastUse") == [
            "queue root.p.a has used 30.9 GPU and 0 CPU hours lately (a half-life of 7d),"
            " which gives it place 2 of 2 in root.p",
            'user "ada" has used 29.9 GPU and 0 CPU hours lately (a half-life of 7d),'
            " which gives it place 3 of 3 in root.p.a",
        ]
        assert [*world.run(PodGone("running")).running] == ["bo"]


class TestBudgets:
    @staticmethod
    def limited(budget, effect="stop"):
        properties = f"berth.budget.gpu-hours: '{budget}', berth.budget.when-spent: {effect}"
        return f"{{name: p, properties: {{{properties}}}, queues: [{{name: a}}]}}, {{name: b}}"

    def test_a_spent_budget_stops_new_jobs_until_it_refills_and_kills_none(self):
        world = world_with(self.limited("4/day")).run(gpu_job("long", "p.a", 2))
        world.run(gpu_job("large", "p.a", 4), seconds=1).run(seconds=HOUR - 1)
        assert told(world, "large", "BudgetLeft") == [
            "queue root.p has 2 left of 4 GPU hours a day, which refill by 00:00 UTC"
        ]
        assert world.engine.next_wake <= world.now + HOUR
        world.run(seconds=HOUR).run(gpu_job("new", "p.a"), job("cpu", "p.a"), gpu_job("b", "b"))
        assert (world.why("new"), world.why("large")) == (["BudgetSpent"], ["BudgetSpent"])
        assert ([*world.running], world.evicted) == (["b", "cpu", "long"], [])
        assert "new" not in world.run(PodGone("large"), seconds=10 * HOUR - 1).running
        assert "new" in world.run(seconds=1).running

    def test_each_user_has_their_own_and_a_name_overrides_the_star(self):
        past = (("p.a", user, 5, 0) for user in ("ada", "bo"))
        world = world_with(self.limited("*=5/week, ada=9/month"), *past)
        world.run(*(gpu_job(user, "p.a", user=user) for user in ("ada", "bo", "cy")))
        assert [*world.running] == ["ada", "cy"]
        assert told(world, "bo", "BudgetSpent") == [
            'user "bo" in root.p has spent its 5 GPU hours a week,'
            " which refill by 2026-03-09 00:00 UTC"
        ]

    @pytest.mark.parametrize(
        ("budget", "used", "words"),
        [
            ("12.25", 0, "12.25 left of 12.25 GPU hours"),
            ("5000", 0.01, "4,999.99 left of 5,000 GPU hours"),
            ("1", 0.999, "less than 0.01 left of 1 GPU hour a"),
        ],
    )
    def test_what_is_left_is_never_rounded_to_all_or_nothing(self, budget, used, words):
        world = world_with(self.limited(f"{budget}/day"), ("p.a", "u", used, 0))
        world.run(gpu_job("b", "b", 4)).run(gpu_job("x", "p.a"))
        assert words in told(world, "x", "BudgetLeft")[0]

    @pytest.mark.parametrize(("budget", "effect"), [("5/day, 9/year", "stop"), ("5/day", "halt")])
    def test_a_slip_is_an_error_and_lifts_no_budget(self, budget, effect):
        with pytest.raises(InputError, match=r"berth\.budget\..*expected"):
            queues(self.limited(budget, effect))

    def test_a_gang_that_runs_gets_its_replacement(self):
        members = [gpu_job(f"m{n}", "p.a") for n in range(3)]
        members = [replace(each, membership=Membership("g")) for each in members]
        world = world_with(self.limited("1/day")).run(group("g", 2), *members[:2])
        world.run(seconds=HOUR).run(seconds=1).run(PodGone("m1"), members[2])
        assert [*world.running] == ["m0", "m2"]

    def test_a_dialect_s_share_goes_to_others_while_it_is_spent_and_returns_with_the_refill(self):
        def in_volcano(name, queue, gpus):
            named = Submission(named=QueueRef(Dialect.VOLCANO, queue))
            return replace(gpu_job(name, "", gpus), submission=named)

        world = world_with("{name: other}").run(
            QueueObject(Dialect.VOLCANO, "a", budgets=(GpuBudget(1, "day"),)),
            QueueObject(Dialect.VOLCANO, "b"),
        )
        world.run(in_volcano("first", "a", 1), seconds=1).run(in_volcano("last", "a", 4))
        world.run(in_volcano("large", "b", 4), seconds=1).run(seconds=HOUR)
        assert [*world.run(PodGone("first"), seconds=1).running] == ["large"]
        assert [*world.run(PodGone("large"), seconds=11 * HOUR).running] == ["last"]

    def test_raising_it_lets_jobs_start(self):
        world = world_with(self.limited("5/day"), ("p.a", "u", 5, 0)).run(gpu_job("x", "p.a"))
        assert not world.running
        assert [*world.run(queues(self.limited("6/day"))).running] == ["x"]

    def test_jobs_over_it_go_last_and_give_way_but_earlier_ones_do_not(self):
        world = world_with(self.limited("1/day", "preemptible")).run(gpu_job("early", "p.a", 2))
        world.run(seconds=1).run(seconds=HOUR)
        world.run(
            gpu_job("over", "p.a", 2, priority=9), gpu_job("b1", "b", 2, position=1), seconds=1
        )
        assert [*world.running] == ["b1", "early"]
        assert "goes last and may be evicted" in told(world, "over", "BudgetSpent")[0]
        assert [*world.run(PodGone("b1")).running] == ["early", "over"]
        world.run(gpu_job("b2", "b", 2), gpu_job("b3", "b", 2, position=1)).victims_leave()
        assert (world.evicted, [*world.running]) == (["over"], ["b2", "early"])

    def test_a_refill_makes_them_ordinary_again(self):
        world = world_with(self.limited("50/day", "preemptible"), ("p.a", "u", 50, 0))
        world.run(gpu_job("over", "p.a", 4), seconds=1).run(seconds=1).run(seconds=12 * HOUR)
        assert world.run(gpu_job("b", "b")).evicted == []
