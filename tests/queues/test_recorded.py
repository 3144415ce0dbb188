"""Plans against what the real Volcano and KAI did with the same random queues and jobs."""

import json

import pytest

import berth
from berth.offline.queues import queues_as_given
from tests.support.dialects.record import RECORDED
from tests.support.dialects.scenarios import GPU, SCENARIOS

# docs/compatibility.md gives the causes. No seed here may agree, and no other may differ.
DIFFERENT = {
    "volcano": {
        "order of queues": "4 21 92 98 112 161 205 234",
        "victims": "3 19 29 41 45 50 51 53 72 73 75 94 106 125 127 155 160 162 164 175 177 180"
        " 184 192 201 208 211 225 231 245 250 255 275",
        "stops early": "6 33 49 54 56 57 110 111 147 174 191 212 216 220 230 244 265 272",
    },
    "kai": {
        "victims": "5 16 17 18 33 36 38 45 69 72 74 76 77 83 84 86 87 110 122 125 139 159 163 164"
        " 176 215 238",
        "stops early": "2 3 4 15 24 55 66 103 117 120 141 156 157 173 184 186 189 190 199 200 232"
        " 237 240 243 247 250 257 259 274 279",
    },
}
SHARE = {"volcano": (GPU, 1), "kai": ("GPU", 1000)}


def answers(dialect):
    return map(json.loads, (RECORDED / f"{dialect}.jsonl").read_text().splitlines())


def starts(scenario):
    """The victims of each pod that a plan places."""
    placed = (pod for pod in berth.plan(scenario.objects).pods if pod.state == "placed")
    return {pod.name: {victim.partition("/")[2] for victim in pod.evicts} for pod in placed}


def settled(scenario):
    """A plan evicts only what runs, so it is repeated as a live scheduler's cycle is."""
    while started := starts(scenario):
        evicted = set().union(*started.values())
        scenario.go_on_to(scenario.running - evicted | started.keys(), evicted)
    return scenario.running


def end_of(dialect, answer):
    running, evicted = (set(answer[key].split()) for key in ("running", "evicted"))
    return SCENARIOS[dialect](answer["seed"]).go_on_to(running, evicted)


def kind_of_difference(dialect, answer):
    scenario, end = SCENARIOS[dialect](answer["seed"]), end_of(dialect, answer)
    if scenario.gpus_by_queue(settled(scenario)) == end.gpus_by_queue(end.running):
        return None
    if starts(end):
        return "stops early"
    return "victims" if answer["evicted"] else "order of queues"


@pytest.mark.parametrize("dialect", SCENARIOS)
def test_every_queue_is_owed_what_the_real_scheduler_says(dialect):
    """Berth shows whole GPUs for Volcano, which divides them further."""
    (resource, unit), roots = SHARE[dialect], ("root", dialect)
    for answer in answers(dialect):
        queues = queues_as_given(end_of(dialect, answer).objects).queues
        owed = {each.path.rpartition(".")[2]: each.owed.get(resource, 0) for each in queues}
        ours = {name: amount for name, amount in owed.items() if amount and name not in roots}
        theirs = {name: int(share * unit + 0.002) for name, share in answer["shares"].items()}
        assert ours == {name: amount for name, amount in theirs.items() if amount}, answer


@pytest.mark.parametrize("dialect", SCENARIOS)
@pytest.mark.usefixtures("without_fixes")
def test_every_queue_gets_as_many_gpus_as_under_the_real_scheduler(dialect):
    found = {answer["seed"]: kind_of_difference(dialect, answer) for answer in answers(dialect)}
    known = {
        int(seed): kind for kind, seeds in DIFFERENT[dialect].items() for seed in seeds.split()
    }
    assert {seed: kind for seed, kind in found.items() if kind} == known
    assert len(found) - len(known) >= 200


@pytest.mark.parametrize("dialect", SCENARIOS)
@pytest.mark.usefixtures("without_fixes")
def test_what_the_real_scheduler_leaves_waiting_is_owed_room_by_its_own_figures(dialect):
    """Each pod that Berth would still start outranks its victims, or stays within its share."""
    seeds = DIFFERENT[dialect]["stops early"].split()
    for answer in (each for each in answers(dialect) if str(each["seed"]) in seeds):
        end = end_of(dialect, answer)
        queue = {name: end.queue_of[name.partition("-")[0]] for name in end.pods}
        priority = {name: pod["spec"]["priority"] for name, pod in end.pods.items()}
        started = starts(end)
        evictors = {name for name, victims in started.items() if victims}
        after = end.gpus_by_queue(end.running - set().union(*started.values()) | evictors)
        for name, victims in started.items():
            own = {victim for victim in victims if queue[victim] == queue[name]}
            assert all(priority[victim] < priority[name] for victim in own), answer
            if victims - own:
                assert after[queue[name]] <= answer["shares"].get(queue[name], 0), answer
