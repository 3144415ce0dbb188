"""`plan` against real Kueue, on who is admitted, with how many pods, in which flavors, and at whose
cost. `record.py` made the answers, and `races.py` found the timings."""

import pytest

import berth
from tests.queues.kueue import recorded
from tests.queues.kueue.races import explains
from tests.support.kueue_scenarios import CONFIGURATIONS

ANSWERS = recorded.load()


@pytest.mark.parametrize("configuration", range(len(CONFIGURATIONS)))
def test_a_plan_agrees_unless_kueues_timing_explains_the_difference(configuration):
    scenarios = recorded.scenarios_of(configuration, ANSWERS)
    assert all(recorded.digest(it) == ANSWERS[str(it.seed)]["digest"] for it in scenarios)
    differences = list(recorded.differences(configuration, ANSWERS))
    for scenario, step in differences:
        timing = ANSWERS[str(scenario.seed)].get("timings", {}).get(str(step))
        assert timing is not None, f"step {step} of seed {scenario.seed} differs"
        assert explains(timing, scenario, step, ANSWERS)
    assert len(scenarios) - len(differences) >= 90


def test_where_kueue_never_came_to_rest_the_plan_says_so():
    restless = {
        int(seed): it["steps"].index(None) for seed, it in ANSWERS.items() if None in it["steps"]
    }
    assert restless
    for seed, step in restless.items():
        plan = berth.plan(recorded.input_of([recorded.Scenario(seed)], step, ANSWERS))
        assert any("evict each other without end" in each for each in plan.warnings), seed
