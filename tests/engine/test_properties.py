"""`Bench` calls `check()` after every event, which also compares cached and uncached answers."""

import contextlib

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from msgspec.structs import replace

from berth.engine.check import check_cache, rewritten
from berth.engine.messages import (
    BindFailed,
    BindStarting,
    NamespaceGone,
    NamespaceSeen,
    NodeGone,
    Placed,
    PodGone,
    Withdrawn,
)
from berth.engine.queries.explain import Explainer
from berth.engine.search import Search
from berth.engine.trial import Trial
from berth.fit import pod_index
from berth.model.demand import PodAffinity
from berth.model.refusal import Refusal
from tests.support import strategies
from tests.support.model import Bench, node, pod, term

POD_NAMES = st.sampled_from([f"p{number}" for number in range(10)])
PODS = POD_NAMES.flatmap(strategies.pods)


class Driver(RuleBasedStateMachine):
    """Plays the driver, keeping its own record of what the engine has told it."""

    @initialize(
        nodes=st.lists(strategies.nodes, max_size=4), policy=st.sampled_from(["spread", "pack"])
    )
    def start(self, nodes, policy):
        self.bench = Bench(*nodes, policy=policy)
        self.engine = self.bench.engine
        self.pods, self.assumed, self.binding = {}, {}, {}

    def note(self, decisions):
        for decision in decisions:
            if isinstance(decision, Placed):
                assert decision.pod.uid not in self.assumed | self.binding
                self.assumed[decision.pod.uid] = decision.node
            elif isinstance(decision, Withdrawn):
                del self.assumed[decision.pod.uid]

    def see(self, seen):
        self.pods[seen.uid] = seen
        if seen.node:
            self.binding.pop(seen.uid, None)
        self.note(self.bench.send(seen))

    @rule(
        event=strategies.nodes
        | strategies.NODE_NAMES.map(NodeGone)
        | strategies.namespaces.map(NamespaceSeen)
        | strategies.NAMESPACE_NAMES.map(NamespaceGone)
    )
    def cluster_changes(self, event):
        self.note(self.bench.send(event))

    @rule(events=st.lists(strategies.device_changes, min_size=1, max_size=4))
    def devices_change(self, events):
        self.note(self.bench.send(*events))

    @rule(new=PODS, on=st.none() | st.none() | strategies.NODE_NAMES)
    def pod_arrives_or_changes(self, new, on):
        old = self.pods.get(new.uid, new)
        self.see(replace(new, node=old.node or on, terminating=old.terminating))

    @precondition(lambda self: self.pods)
    @rule(data=st.data(), copies=st.sets(POD_NAMES, max_size=3))
    def replicas_arrive(self, data, copies):
        model = self.pods[data.draw(st.sampled_from(sorted(self.pods)))]
        for name in sorted(copies - set(self.pods)):
            self.see(replace(model, uid=name, name=name, node=None, terminating=False))

    @rule(name=POD_NAMES, gracefully=st.booleans())
    def pod_goes(self, name, gracefully):
        if gracefully and name in self.pods:
            self.see(replace(self.pods[name], terminating=True))
        else:
            self.pods.pop(name, None)
            self.binding.pop(name, None)
            self.note(self.bench.send(PodGone(name)))

    @rule(steps=st.integers(1, 6), seconds=st.sampled_from([0, 60]))
    def decide(self, steps, seconds):
        self.bench.now += seconds
        for _ in range(steps):
            before = Explainer(rewritten(self.engine.cache))
            decisions = self.engine.decide(self.bench.now, steps=1)
            for placed in (each for each in decisions if isinstance(each, Placed)):
                assert placed.node in before.explain(placed.pod).fits
            self.note(decisions)
        self.engine.check()

    @precondition(lambda self: self.assumed)
    @rule()
    def bind_starts(self):
        uid = min(self.assumed)
        self.note(self.bench.send(BindStarting(uid)))
        if uid in self.assumed:
            self.binding[uid] = self.assumed.pop(uid)

    @precondition(lambda self: self.binding)
    @rule(succeeds=st.booleans())
    def bind_ends(self, succeeds):
        uid = min(self.binding)
        chosen = self.binding.pop(uid)
        if succeeds:
            self.see(replace(self.pods[uid], node=chosen))
        else:
            self.note(self.bench.send(BindFailed(uid, Refusal("BindFailed", "no"))))

    @rule(victims=st.sets(POD_NAMES, max_size=3), guests=st.lists(PODS, max_size=3))
    def a_trial_leaves_no_trace(self, victims, guests):
        cache = self.engine.cache
        probes = [*guests, *self.pods.values()]

        def trace():
            explainer = Explainer(cache)
            return dict(cache.assignments), [explainer.explain(p) for p in probes], self.engine.busy

        before = trace()
        with Trial(cache) as trial:
            for uid in sorted(victims & set(cache.assignments)):
                trial.release(uid)
            for number, guest in enumerate(guests):
                search = Search(cache, replace(guest, uid=f"guest{number}"))
                if assignment := search.best("pack"):
                    trial.take(assignment)
            check_cache(cache, probes, "pack")
        assert trace() == before
        check_cache(cache, probes, "pack")

    def teardown(self):
        if hasattr(self, "engine"):
            held = {
                uid: assignment.node for uid, assignment in self.engine.cache.assignments.items()
            }
            bound = {uid: seen.node for uid, seen in self.pods.items() if seen.node}
            assert held == bound | self.assumed | self.binding


TestDriver = Driver.TestCase
TestDriver.settings = settings(
    max_examples=60, stateful_step_count=40, derandomize=True, deadline=None, database=None
)


def test_a_committed_trial_stays_and_a_failed_one_is_undone():
    bench = Bench(node("n"))
    cache = bench.engine.cache
    with Trial(cache) as trial:
        trial.take(cache.adopted(pod("kept", on="n"), "n"))
        trial.commit()
    with contextlib.suppress(KeyError), Trial(cache) as trial:
        trial.release("kept")
        trial.release("never there")
    assert list(cache.assignments) == ["kept"]


def test_check_notices_cache_that_have_drifted():
    bench = Bench(node("n"), pod("p", on="n"))
    bench.engine.cluster.resources.take(pod("ghost").demand.resources, 0)
    with pytest.raises(AssertionError, match="usage of n"):
        bench.engine.check()


def test_check_notices_a_stale_cache():
    bench = Bench(node("n"), pod("p"))
    bench.engine.cluster.resources.supplies["cpu"].free[0] = 0
    with pytest.raises(AssertionError, match="uncached"):
        bench.engine.check()


def test_answers_stay_right_when_there_are_more_selectors_than_the_index_keeps(monkeypatch):
    monkeypatch.setattr(pod_index, "_MOST_QUERIES", 2)
    pods = [
        pod(
            f"{app}{n}",
            labels={"app": app},
            position=n,
            pod_affinity=PodAffinity(forbidden=(term("zone", app=app),)),
        )
        for app in "abcd"
        for n in range(3)
    ]
    placed = Bench(node("x", zone="1"), node("y", zone="2")).place(*pods)
    assert sorted((name[0], chosen) for name, chosen in placed.items()) == [
        (app, chosen) for app in "abcd" for chosen in "xy"
    ]
