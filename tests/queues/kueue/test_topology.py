"""Plans against what real Kueue answered for required topologies."""

from collections import Counter

import msgspec
import pytest

import berth
from berth.formats.kueue.assignments import TopologyAssignment
from tests.queues.kueue import recorded
from tests.queues.kueue.topology_cases import ANSWERS, BY_SUM, WITH_REMAINDER, Case
from tests.support.kueue_objects import VERSION
from tests.support.manifests import dumped, manifest
from tests.support.topologies import HOST, annotated_template

RECORDED = recorded.load(ANSWERS)
CASES = [Case(seed) for seed in range(300)]


def states(case):
    assert case.digest == RECORDED[case.name]["digest"], "the case has changed; record it again"
    return {pod.state for pod in berth.plan(case.cluster, case.job).pods}


def fits(case):
    return "admission" in RECORDED[case.name]


def test_the_cases_have_both_verdicts_of_every_kind():
    counts = Counter((case.kind, fits(case)) for case in CASES)
    assert (len(counts), min(counts.values()) >= 15) == (10, True)


@pytest.mark.parametrize("kind", sorted({case.kind for case in CASES}))
@pytest.mark.usefixtures("without_fixes")
def test_a_job_is_placed_exactly_if_kueue_admits_it(kind):
    own = [case for case in CASES if case.kind == kind]
    expected = {case.name: {"placed" if fits(case) else "waiting"} for case in own}
    assert {case.name: states(case) for case in own} == expected


def test_kueues_own_assignments_stand():
    own = [case for case in CASES[:100] if fits(case) and case.kind != "group"]
    for case in (each for each in own if HOST in each.levels):
        admission = RECORDED[case.name]["admission"]
        [given] = admission["podSetAssignments"]
        template = annotated_template(gpus=case.gpus)
        pod_sets = [{"name": given["name"], "count": given["count"], "template": template}]
        status = {"admission": admission, "conditions": [{"type": "Admitted", "status": "True"}]}
        spec = {"queueName": case.name, "podSets": pod_sets}
        written = dumped(manifest(VERSION, "Workload", "w", spec=spec, status=status))
        placed = Counter(pod.node for pod in berth.plan(case.cluster, written).pods)
        assert placed == {it.values[-1]: it.count for it in domains(given)}
        assert placed.total() == given["count"]


def domains(given):
    return list(msgspec.convert(given["topologyAssignment"], TopologyAssignment))


def test_without_the_hostname_kueue_admits_by_a_racks_sum_what_no_nodes_can_hold():
    assert (fits(BY_SUM), states(BY_SUM)) == (True, {"waiting"})


def test_kueue_finds_no_room_for_the_pods_that_fill_no_whole_slice():
    [given] = RECORDED[WITH_REMAINDER.name]["admission"]["podSetAssignments"]
    assert (given["count"], sum(each.count for each in domains(given))) == (3, 2)
    assert states(WITH_REMAINDER) == {"waiting"}
