"""Whatever limit a plan says to raise, raising it has that workload admitted."""

import pytest

import berth
from tests.queues.kueue.recorded import input_of
from tests.support.kueue_objects import with_fix
from tests.support.kueue_scenarios import Scenario


def has_quota(pod):
    return bool(pod.flavors)


@pytest.mark.parametrize("seeds", [range(n, n + 10) for n in range(1000, 1030, 10)])
def test_a_fix_works(seeds):
    tried = 0
    for seed in seeds:
        objects = input_of([Scenario(seed)], 0, {str(seed): {"steps": [None]}})
        firsts = {each.workload: each for each in reversed(berth.plan(objects).pods)}
        for pod in (each for each in firsts.values() if each.nearest_miss and not has_quota(each)):
            if (fix := pod.nearest_miss.shortfalls[-1].fix).startswith("raise") and ";" not in fix:
                after = berth.plan(with_fix(objects, fix)).pods
                assert any(has_quota(it) for it in after if it.workload == pod.workload), (
                    seed,
                    fix,
                )
                tried += 1
    assert tried >= len(seeds)
