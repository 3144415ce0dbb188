"""For each recorded answer that differs from the plan's, finds a timing that gives it.

    python -m tests.queues.kueue.races

It notes that timing's seed beside the answer, and prints the differences that none explains.
"""

import sys
from pathlib import Path

from tests.queues.kueue import recorded
from tests.queues.kueue.timing import timed
from tests.support.kueue_scenarios import CONFIGURATIONS

MOST_TIMINGS = 400


def explains(timing, scenario, step, answers):
    with timed(timing):
        planned = recorded.planned([scenario], step, answers)[scenario.seed]
    return planned == recorded.observed(scenario, step, answers)


def main(path):
    answers = recorded.load(path)
    for each in answers.values():
        each.pop("timings", None)
    for configuration in range(len(CONFIGURATIONS)):
        for scenario, step in recorded.differences(configuration, answers):
            timings = (it for it in range(MOST_TIMINGS) if explains(it, scenario, step, answers))
            if (timing := next(timings, None)) is None:
                print(f"No timing explains step {step} of seed {scenario.seed}")
            else:
                answers[str(scenario.seed)].setdefault("timings", {})[str(step)] = timing
    recorded.save(answers, path)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else recorded.ANSWERS)
