"""One seed: a small cluster is set up, suffers for a while, comes to rest, and is emptied."""

import random
from collections import Counter
from functools import partial
from unittest import mock

from msgspec.structs import replace

from berth.engine import messages
from berth.engine.queries.advice import JobExplainer
from berth.engine.queries.compaction import proposals
from berth.engine.queries.estimates import each_alone, in_turn
from berth.fit import solver_jobs
from berth.model.cpus import StaleAgent
from berth.model.dialects import QueueObject
from berth.model.frozen import FrozenMap
from berth.model.gangs import Budget
from berth.model.selectors import EVERYTHING
from berth.model.shares import ShareQuota
from berth.queues.states import Stage
from tests.support.simulation import coverage, dialects, things
from tests.support.simulation.cluster import Cluster
from tests.support.simulation.driver import Driver
from tests.support.simulation.judge import Judge
from tests.support.simulation.room import Room

TICK = 31
QUIET_TICKS = 8
"""Longer than any backoff, delay or gang's timeout."""


class History:
    """The judge sees everything, and `check()` runs after every so many events; with 0, never.

    Only every so many checks compare answers, and slices are checked only if all do. With a
    `focus`, most jobs concern that ledger. With a `dialect`, its objects take the place of a queue
    file. `log` is given a line for each happening.
    """

    def __init__(
        self,
        seed,
        *,
        changes=60,
        check_every=1,
        answers_every=1,
        focus=None,
        dialect=None,
        log=None,
    ):
        self.seed, self.counts = seed, Counter()
        self._changes, self._check_every, self._log = changes, check_every, log
        self._answers_every, self._focus = answers_every, focus
        self._chance = chance = random.Random(seed)
        self._cluster = Cluster(chance, dialect)
        self._judge = (dialects.DialectJudge if dialect else Judge)(self._cluster)
        self._relabelled = set()
        self._most_pods = chance.choice([5, 8, 14])
        self._odds = {feature: chance.choice([0, 0.15, 0.15, 0.5]) for feature in things.FEATURES}
        self._options = {
            "policy": chance.choice([None, None, "pack", "spread"]),
            "preemption": chance.choice(["on"] * 6 + ["report", "off"]),
            "reserve_after": chance.choice([None, 0, 60]),
        }
        if focus:
            self._odds = dict.fromkeys(things.FEATURES, 0.03) | {focus: 0.7}
            self._options["preemption"] = "on"

    def run(self):
        # With no steps to spend on the spot, every search makes the round trip to the solver.
        allowance = self._chance.choice([0, solver_jobs.STEPS_PER_ATTEMPT])
        try:
            with mock.patch.object(solver_jobs, "STEPS_PER_ATTEMPT", allowance):
                self._set_up()
                self._suffer()
                self._come_to_rest()
                self._judge.at_rest(self._driver, self._options["preemption"] == "on")
                self._empty()
        except Exception as error:
            flags = f"--changes {self._changes} --check-every {self._check_every}"
            flags += f" --answers-every {self._answers_every}"
            flags += f" --focus {self._focus}" if self._focus else ""
            flags += f" --dialect {self._cluster.dialect}" if self._cluster.dialect else ""
            error.add_note(f"at event {self.counts['events']:,} of seed {self.seed}; to replay:")
            error.add_note(f"python -m benchmarks.simulate {flags} --replay {self.seed}")
            raise
        return self

    # What the driver reports.

    def event(self, event):
        self.counts.update(["events", f"event {type(event).__name__}"])
        self._record(event)
        if isinstance(event, messages.ObjectSeen) and isinstance(event.cluster_object, StaleAgent):
            self._judge.unwatched.add(event.cluster_object.node)
        self._check()

    def slice(self):
        self._record("decide")
        if self._answers_every == 1:
            self._check()

    def decision(self, decision):
        self.counts[f"decision {type(decision).__name__}"] += 1
        self._record(decision)
        match decision:
            case messages.Placed():
                self._judge.placed(self._driver, decision)
            case messages.Refused(_, reasons):
                self.counts.update(f"refused {each}" for each in coverage.refusers(reasons))
            case messages.Evict():
                assert self._options["preemption"] == "on", "preemption is not on"
                lacking = self._judge.eviction(self._driver, decision)
                self.counts.update(f"preempted for {each}" for each in lacking)

    def binding(self, placement):
        self._judge.binding(self._driver, placement)

    def bound(self, placement):
        self._judge.holdings()
        granters = coverage.granters(self._cluster, placement.placed)
        self.counts.update(f"granted {each}" for each in granters)

    def allocated(self):
        self._judge.holdings()

    def _check(self):
        if self._check_every and self.counts["events"] % self._check_every == 0:
            self._driver.engine.check(answers=self.counts["checks"] % self._answers_every == 0)
            self.counts["checks"] += 1

    def _record(self, happening):
        if self._log:
            self._log(f"{self._cluster.now:9.2f} {coverage.describe(happening)}")

    # The four ages.

    def _set_up(self):
        cluster, chance = self._cluster, self._chance
        self._record(self._options)
        for name in "wxyz"[: chance.randint(2, 4)]:
            cluster.put_machine(machine := things.random_machine(chance, name))
            self._record(machine)
            for volume in machine.volumes():
                cluster.put(volume)
        for cluster_object in things.fixtures():
            cluster.put(cluster_object)
        if cluster.dialect:
            self._queues_are_reloaded()
        elif chance.random() < 0.6 or self._focus == "quota":
            cluster.queue_file = things.random_queue_file(chance)
        self._start()
        cluster.trouble = chance.choice([0, 0.05, 0.2])

    def _suffer(self):
        weights = {
            self._job_arrives: 24,
            self._pod_goes: 8,
            self._pod_is_relabelled: 1,
            self._job_is_cancelled: 5,
            self._foreign_pod_lands: 2,
            self._node_changes: 4,
            self._node_comes_or_goes: 3,
            self._queues_are_reloaded: 3,
            self._limits_change: 2,
            self._time_passes: 10,
            self._somebody_asks_why: 0.7,
            self._scheduler_restarts: 1.5,
        }
        for change in self._chance.choices(list(weights), list(weights.values()), k=self._changes):
            self._record(name := change.__name__.replace("_", " ").strip())
            self.counts[name] += 1
            change()
            self._work(self._chance.choice([0, 3, 10, 30, 100]))

    def _come_to_rest(self):
        cluster, quiet = self._cluster, 0
        self._record("coming to rest")
        cluster.trouble = 0
        for budget in list(cluster.cluster_objects[Budget].values()):
            cluster.delete(budget)
        for _ in range(10 * QUIET_TICKS):
            before = dict(cluster.pods)
            assert self._work(20_000), "the work never ends"
            self._wait(TICK)
            quiet = quiet + 1 if cluster.pods == before else 0
            if quiet == QUIET_TICKS:
                self._work(20_000)
                return
        raise AssertionError("the cluster never comes to rest")

    def _empty(self):
        cluster, state = self._cluster, self._driver.engine.state
        self._record("emptying")
        for name in list(cluster.jobs):
            cluster.cancel(name)
        for _ in range(3):
            self._work(20_000)
            self._wait(10_000)
        self._work(20_000)
        left = {
            "chores": len(cluster.chores) + len(self._driver.chores),
            "tasks": state.tasks,
            "assignments": state.cache.assignments,
            "holds": list(state.reservations),
            "applications": state.applications.active,
            "usage": any(
                any(each.account.used.values()) for each in state.applications.tree.walk()
            ),
            "requests": state.quota.requests.of_pod,
            "gangs": state.pod_groups,
            "timers": state.timers.next,
        }
        assert not any(left.values()), f"left behind: {[name for name in left if left[name]]}"

    def _start(self):
        cluster = self._cluster
        cluster.relist()
        self._driver = Driver(cluster, self, **self._options)
        self._record(cluster.queue_file)
        if cluster.queue_file:
            self._judge.strays &= self._relabelled
        while kinds := [kind for kind, events in cluster.watches.items() if events]:
            self._driver.hear(self._chance.choice(kinds))

    def _work(self, steps):
        """Watches, controllers, writes and the engine take turns. True if all are done."""
        cluster, driver = self._cluster, self._driver
        for _ in range(steps):
            ready = [partial(driver.hear, kind) for kind, it in cluster.watches.items() if it]
            ready += cluster.chores.ready() + driver.chores.ready()
            if driver.has_work:
                ready.append(partial(driver.decide, self._chance.choice([1, 3, 64])))
            if not ready:
                return True
            cluster.now += 0.01
            self._chance.choice(ready)()
            driver.ordering.advance(cluster.now)
        return False

    def _wait(self, seconds):
        self._cluster.now += seconds
        self._driver.ordering.advance(self._cluster.now)

    def _catch_up(self, kind):
        while self._cluster.watches[kind]:
            self._driver.hear(kind)

    def _room(self):
        """Beside what runs, and what is being bound. Others cannot be asked to know of more."""
        cluster = self._cluster
        sent = {u: it.pod for u, it in self._driver.placements.items() if it.step == "binding"}
        return [pod for pod in (cluster.pods | sent).values() if pod.node]

    # What can happen.

    def _job_arrives(self):
        cluster = self._cluster
        if sum(job.size for job in cluster.jobs.values()) >= self._most_pods:
            self._job_is_cancelled()
        job = things.random_job(self._chance, f"j{self.counts['job arrives']}", self._odds)
        self._record(job)
        if cluster.queue_file is None:
            self._judge.strays.add(job.name)
        cluster.submit(job)

    def _pod_goes(self):
        cluster, pick = self._cluster, self._chance.choice
        if cluster.pods:
            pod = pick(list(cluster.pods.values()))
            ends = [cluster.terminate, cluster.remove]
            if pod.node and not pod.terminating:
                ends.append(partial(cluster.remove, succeeded=True))
            pick(ends)(pod.uid)

    def _pod_is_relabelled(self):
        cluster = self._cluster
        if cluster.pods:
            pod = self._chance.choice(list(cluster.pods.values()))
            self._judge.strays.add(name := cluster.job_of[pod.uid].name)
            self._relabelled.add(name)
            cluster.change(pod.uid, submission=replace(pod.submission, queue="root.c"), spared=True)

    def _job_is_cancelled(self):
        if self._cluster.jobs:
            self._cluster.cancel(self._chance.choice(list(self._cluster.jobs)))

    def _foreign_pod_lands(self):
        cluster, pick = self._cluster, self._chance.choice
        job = things.Job(f"f{self.counts['foreign pod lands']}", "c", pick([1, 2]), foreign=True)
        job = job._replace(port=pick([False, True]))
        cluster.job_of[job.name] = job
        if cluster.nodes:
            room = Room(cluster, cluster, self._room()).on(node := pick([*cluster.nodes]), job.name)
            if min(room.values()) > 0:
                cluster.jobs[job.name] = job
                cluster.create(job, 0, node)
                self._catch_up("Pod")

    def _node_changes(self):
        cluster, pick = self._cluster, self._chance.choice
        if cluster.nodes:
            machine = cluster.machines[pick(list(cluster.nodes))]
            used = sum(cluster.job_of[it.uid].cpu for it in self._room() if it.node == machine.name)
            change = pick(
                [
                    {"tier": pick("12")},
                    {"tainted": not machine.tainted},
                    {"cordoned": pick([False, False, True])},
                    {"cpu": max(used, pick([3, 5, 8, 10]))},
                ]
            )
            self._record(machine := machine._replace(**change))
            cluster.put_machine(machine)
            self._catch_up("Node")

    def _node_comes_or_goes(self):
        cluster = self._cluster
        lost = [name for name in cluster.machines if name not in cluster.nodes]
        name = self._chance.choice(lost * 3 + list(cluster.nodes))
        if name in lost:
            cluster.put_machine(cluster.machines[name])
        else:
            cluster.lose_machine(name)

    def _queues_are_reloaded(self):
        cluster = self._cluster
        if cluster.dialect:
            objects = list(dialects.random_objects(self._chance, cluster.dialect))
            kept = {each.key for each in objects}
            for each in [*cluster.cluster_objects[QueueObject].values()]:
                if each.key not in kept:
                    cluster.delete(each)
            for each in objects:
                cluster.put(each)
            return
        has_file = self._chance.random() < (0.9 if cluster.queue_file else 0.3)
        cluster.queue_file = things.random_queue_file(self._chance) if has_file else None
        self._record(cluster.queue_file)
        if not has_file:
            self._judge.strays.update(cluster.jobs, (job.name for job in cluster.job_of.values()))
        self._driver.tell(cluster.queues_seen())

    def _limits_change(self):
        cluster, pick = self._cluster, self._chance.choice
        limits = FrozenMap({things.QUOTA_NAMES["share"]: pick([8000, 20000, 40000])})
        budget = Budget("default", "all", EVERYTHING, pick([0, 1, 3]), str(cluster.now))
        cluster_object = pick([budget, ShareQuota("default", "cards", limits)])
        is_there = cluster_object.key in cluster.cluster_objects[type(cluster_object)]
        pick([cluster.put, cluster.delete] if is_there else [cluster.put])(cluster_object)

    def _time_passes(self):
        if self._chance.random() < 0.8:
            self._work(500)
        self._wait(self._chance.choice([1, 11, TICK, TICK, 101, 601]))

    def _somebody_asks_why(self):
        """Every question has an answer, and leaves no trace."""
        engine = self._driver.engine
        engine.settle_arrivals(self._cluster.now)
        before, explainer = dict(engine.cache.assignments), JobExplainer(engine)
        for task in engine.tasks.values():
            if task.stage in (Stage.WAITING, Stage.BLOCKED):
                answer = explainer.advise(task)
                assert answer.fits or answer.reasons, f"{task.pod.uid} is not explained"
        for ask in (each_alone, in_turn, proposals):
            ask(engine, engine.tasks.values())
        assert engine.cache.assignments == before, "a question has changed the cache"
        self._driver.decide(0)

    def _scheduler_restarts(self):
        """As by `kill -9`: writes that had not landed never do."""
        self._start()
