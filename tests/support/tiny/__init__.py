"""Tiny random clusters with one waiting job, and brute force to judge Berth's answer.

`cases` draws them in plain figures, `documents` writes them as Kubernetes objects, and
`brute_force` tries every set of victims, node, device and order, with none of Berth's rules.
"""

from collections import Counter

from berth.engine.messages import Evict, Placed, PodGone
from berth.offline.scenario import read_scenario
from berth.offline.whatif import claims, volumes
from tests.support.tiny import brute_force
from tests.support.tiny.cases import draw
from tests.support.tiny.documents import documents


def answer(case):
    """Berth's victims and nodes for the job's minimum, by name; and the codes that it is told."""
    scenario = read_scenario([list(documents(case))], None)
    engine, victims, nodes = scenario.engine(), set(), {}
    while engine.busy and not nodes:
        for decision in engine.decide(scenario.now, steps=1):
            if isinstance(decision, Placed):
                nodes[decision.pod.name] = decision.node
            elif isinstance(decision, Evict):
                uid = decision.pod.uid
                victims.add(decision.pod.name)
                releases = [*claims.releases(engine, uid), *volumes.releases(engine, uid)]
                for event in (PodGone(uid), *releases):
                    engine.handle(event, scenario.now)
    engine.check()
    codes = {reason.refusal.code for task in engine.tasks.values() for reason in task.reasons}
    return frozenset(victims), nodes, codes


def verdict(seed):
    """`free`, `preempts` or `blocked` if Berth is right; else what is wrong, in capitals."""
    case = draw(seed)
    victims, nodes, codes = answer(case)
    best = brute_force.cheapest(case)
    if not nodes:
        if "Undecided" in codes:
            return "UNDECIDED"
        return "EVICTS IN VAIN" if victims else "blocked" if best is None else "MISSED"
    if not brute_force.is_valid(case, victims, nodes):
        return "INVALID"
    zones = {each.zone for each in case.nodes if each.name in nodes.values()}
    has_cards = any(each.gpus or each.share or each.claim for each in case.members)
    own, least = brute_force.cost(case, victims), brute_force.cost(case, best)
    if (has_cards or case.topology) and len(zones) == 1 and own > least and own[:2] == least[:2]:
        within = "zone" if len(set(nodes.values())) > 1 else "name"
        best = brute_force.cheapest(case, within)  # That goes before their size.
    if own > brute_force.cost(case, best):
        return "NEEDLESS VICTIM" if best < victims else "DEARER VICTIMS"
    return "preempts" if victims else "free"


def tally(seeds):
    """How many cases had each verdict, and the seeds of the faults."""
    verdicts = {seed: verdict(seed) for seed in seeds}
    return Counter(verdicts.values()), {seed: it for seed, it in verdicts.items() if it.isupper()}
