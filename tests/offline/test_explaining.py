import pytest

import berth
from tests.support.manifests import template, workload
from tests.support.objects import node, pod

CLUSTER = [
    node("a", cpu="4"),
    node("b", cpu="4", taints=[{"key": "gpu", "effect": "NoSchedule"}]),
    pod("running", cpu="1", nodeName="a"),
    workload("apps/v1", "StatefulSet", "db", replicas=2, template=template(cpu="3")),
    pod("large", cpu="4"),
    pod("large", cpu="4", namespace="ml", tolerations=[{"key": "gpu"}]),
]


def test_each_pod_is_judged_without_the_others():
    explanation = berth.explain(CLUSTER)
    assert [each.fits for each in explanation.pods] == [("a",), ("a",), (), ("b",)]
    assert [bool(each.nearest_miss) for each in explanation.pods] == [False, False, True, False]


def test_a_pod_that_fits_nowhere_gets_counts_figures_and_a_fix():
    [large] = berth.explain(CLUSTER, pod="default/large").pods
    assert large.reasons == (
        berth.Reason("TaintToleration", "does not tolerate gpu:NoSchedule", 1),
        berth.Reason("OutOfcpu", "needs 4 cpu, and at most 3 is free", 1),
    )
    first, *others = large.nearest_miss.shortfalls
    message, fix = "a lacks 1 cpu, held by default/running", "wait for default/running to end"
    assert first == berth.Shortfall("OutOfcpu", message, fix, ("default/running",), "wait")
    assert [each.fix for each in others] == ["add 1 node like a", "ask for at most 3 cpu"]


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        ("db-1", "default/db-1"),
        ("large", "default/large ml/large"),
        ("ml/large", "ml/large"),
        ("ml/Pod/large", "ml/large"),
        ("db", "default/db-0 default/db-1"),
        ("default/db", "default/db-0 default/db-1"),
        ("StatefulSet/db", "default/db-0 default/db-1"),
        ("default/StatefulSet/db", "default/db-0 default/db-1"),
    ],
)
def test_choosing_pods(wanted, chosen):
    pods = berth.explain(CLUSTER, pod=wanted).pods
    assert [f"{each.namespace}/{each.name}" for each in pods] == chosen.split()


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ("running", "default/running is already bound to a"),
        ("lrge", 'the input has no unfinished pod "lrge"; did you mean "large"?'),
        ("m/large", 'the input has no unfinished pod "m/large"; did you mean "ml/large"?'),
        ("", 'the input has no unfinished pod ""'),
    ],
)
def test_a_pod_that_cannot_be_explained(wanted, cause):
    with pytest.raises(berth.InputError) as caught:
        berth.explain(CLUSTER, pod=wanted)
    assert str(caught.value) == f"--pod: {cause}"
