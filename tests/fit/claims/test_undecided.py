"""While a hard search is with the solver, nothing is concluded from it."""

import pytest
from msgspec.structs import replace

from berth.engine.core import Engine
from berth.engine.messages import Evict, NodeSeen, Placed, PodSeen, Refused, Solve, Solved
from berth.fit.claims import solver
from berth.kube.scheduler.shadow import Comparison, Shadow
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import ClusterView
from berth.model.node import Node
from berth.model.pod import Pod
from tests.support import claims as c
from tests.support.hard_claims import one_pod, tight_packing
from tests.support.manifests import manifest

GANG = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": 1})
MEMBER = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
ROOMY = c.machine("n2"), c.resource_slice([c.shareable("huge", "1Ti")], "n2")


def cpus(count):
    return [{"name": "main", "resources": {"requests": {"cpu": str(count)}}}]


def filler(node, priority=0):
    return c.claimant(f"on-{node}", nodeName=node, containers=cpus(64), priority=priority)


def events(*objects):
    seen = {Node: NodeSeen, Pod: PodSeen}
    return [seen[type(each)](each) if type(each) in seen else each for each in c.events(*objects)]


def only(kind, decisions):
    return [each for each in decisions if isinstance(each, kind)]


@pytest.mark.parametrize("metadata", [None, MEMBER], ids=["alone", "in a gang"])
@pytest.mark.parametrize(
    ("others", "victims"),
    [
        ((*ROOMY, filler("n2")), []),
        ((filler("n1"),), ["on-n1"]),
        ((*ROOMY, filler("n1"), filler("n2", priority=1)), ["on-n1"]),
    ],
    ids=["it needs no victim", "it needs one", "an easier node has a worse one"],
)
def test_victims_are_chosen_once_the_answer_is_in(metadata, others, victims):
    engine = Engine(defer_solving=True)
    pod = one_pod(*tight_packing(), priority=5, containers=cpus(1), metadata=metadata)
    for event in events(*pod, GANG, *others):
        engine.handle(event, 0)
    first = engine.decide(0)
    assert not only(Evict, first)
    assert "Undecided" in [each.refusal.code for each in only(Refused, first)[0].reasons]
    [solve] = only(Solve, first)
    engine.handle(Solved(solve.solver_job, solve.solver_job.solve(solve.effort)), 1)
    second = engine.decide(1)
    assert [each.pod.name for each in only(Evict, second)] == victims
    assert bool(only(Placed, second)) == (not victims)


def test_a_shadow_neither_solves_on_its_loop_nor_reports_a_difference(monkeypatch):
    monkeypatch.delattr(solver, "solve")
    monkeypatch.setattr(ClusterView, "lag", None)
    shadow = Shadow(None, Scope(), None)
    *_, unbound = seen = events(*one_pod(*tight_packing()))
    for event in (*seen, PodSeen(replace(unbound.pod, node="n1"))):
        shadow._observe(event)
    assert shadow.report() == Comparison({"undecided": 1}, [])
