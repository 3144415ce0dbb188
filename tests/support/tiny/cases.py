"""A tiny cluster in plain figures."""

import random

from tests.support.tiny import brute_force
from tests.support.tiny.figures import CARD_MEMORY, Ask, Case, Gang, Node, Running

FEATURES = ("gpus", "ports", "shares", "claims", "disks", "attach", "cores", "apart", "spread")


def draw(seed):
    chance = random.Random(seed)
    features = {FEATURES[seed % len(FEATURES)], *chance.sample(FEATURES, chance.randint(0, 2))}
    if "shares" in features:
        features.discard("gpus")
    nodes = tuple(_node(chance, f"n{n}", features) for n in range(chance.choice([2, 2, 3, 3, 4])))
    size = chance.choice([1, 2, 2, 3, 3, 4, 4, 5])
    shapes = [_ask(chance, features) for _ in range(chance.choice([1, 2, 2, size]))]
    members = [chance.choice(shapes) for _ in range(size)]
    if "spread" in features:
        members = [each._replace(app="job", spread=True) for each in members]
    if "apart" in features and chance.random() < 0.5:
        members = [each._replace(app="job", shuns="job") for each in members]
    gang = None
    if size > 1:
        roles = chance.choice([["work"], ["lead", "work", "work"]])
        members = [each._replace(role=chance.choice(roles)) for each in members]
        minimum = size - (size > 2 and chance.random() < 0.2)
        leads = min(sum(each.role == "lead" for each in members), 1)
        gang = Gang(minimum, {"lead": leads})
    topology = size > 1 and "spread" not in features and chance.random() < 0.3
    case = Case(nodes, tuple(members), gang, topology)
    case = _filled(chance, case._replace(quota={} if chance.random() < 0.35 else None), features)
    return case._replace(budget=chance.choice([0, 1, 1, 2]), quota=_quota(chance, case))


def _node(chance, name, features):
    def some(feature, *choices):
        return chance.choice(choices) if feature in features else choices[0] * 0

    count = some("claims", 2, 3, 4, 4)
    return Node(
        name,
        zone=chance.choice("ab"),
        cpu=7 if "cores" in features else chance.choice([6, 8, 12, 16]),
        gpus=some("gpus", 2, 4, 4, 8),
        cards=some("shares", 1, 2, 2),
        devices=tuple((chance.choice("AAB"), number // 2) for number in range(count)),
        disks=tuple(chance.choice([10, 20]) for _ in range(some("disks", 1, 2, 3))),
        attachable=some("attach", 1, 2, 3),
        static="cores" in features and chance.random() < 0.8,
    )


def _ask(chance, features):
    def has(feature, odds=0.75):
        return feature in features and chance.random() < odds

    share = chance.choice([2, 3, 4, 5, 6, 8]) * CARD_MEMORY // 8, chance.choice([0, 0, 30, 60])
    claim = chance.choice([1, 1, 2, 2, 3]), chance.choice(["", "", "A"]), chance.random() < 0.3
    return Ask(
        cpu=chance.choice([1, 1, 2, 2, 3] if "cores" in features else [1, 2, 2, 3, 4, 5, 6]),
        memory=chance.choice([1, 2]),
        gpus=chance.choice([1, 2, 2, 3, 4]) * has("gpus"),
        port=has("ports", 0.5),
        share=share if has("shares") else None,
        claim=claim if has("claims") else None,
        disk=chance.choice([10, 20]) * has("disks", 0.6),
        attaches=has("attach"),
        pinned=has("cores"),
        app=chance.choice(["x", "y"]),
        shuns="x" * has("apart", 0.4),
    )


def _filled(chance, case, features):
    """With up to eight running pods, some of them in a gang."""
    state, running = brute_force.State(), []
    in_gang = chance.random() < 0.35
    for number in range(chance.randint(5, 9)):
        node, ask = chance.choice(case.nodes), _ask(chance, features)._replace(disk=0)
        priority = chance.choice([0, 0, 0, 10, 10, 50, 1000])
        is_member = in_gang and chance.random() < 0.6
        if "spread" in features and not is_member and chance.random() < 0.4:
            # A lone pod's victims for spread are on its node, but those for quota may be anywhere.
            may_go = case.gang or case.quota is None
            ask, priority = ask._replace(app="job"), priority if may_go else 1000
        if len(running) < 8 and (choices := brute_force.choices(case, state, node, ask)):
            state = state.plus(ask, node, choice := chance.choice(choices))
            ask = ask._replace(role=chance.choice(["lead", "work", "work"]) * is_member)
            queue, covered = (
                "p.b" if is_member else chance.choice(["p.b", "c"]),
                chance.random() < 0.3,
            )
            born = chance.randrange(1, 28)
            running.append(Running(f"r{number}", ask, node, choice, priority, born, queue, covered))
    members = [each for each in running if each.ask.role]
    leads = min(sum(each.ask.role == "lead" for each in members), 1)
    old = Gang(chance.randint(1, len(members)), {"lead": leads}) if members else None
    return case._replace(running=tuple(running), old_gang=old)


def _quota(chance, case):
    """In CPUs: the guarantees of `p.a`, `p.b`, `c` and `p`, and the maximum of `p`."""
    if case.quota is None:
        return None
    wanted = sum(each.cpu for each in case.members)
    used = {q: sum(it.ask.cpu for it in case.running if it.queue == q) for q in ("p.b", "c")}
    quota = {queue: chance.randint(0, used[queue] * 2 // 3) for queue in used}
    quota["p.a"] = max(wanted + chance.choice([-2, 0, 0, 0, 4]), 1)
    owed = quota["p.a"] + quota["p.b"]
    quota["p"] = chance.choice([0, 0, owed, owed + 40])
    quota["max"] = chance.choice([0, max(owed, quota["p"], wanted + used["p.b"] // 2)])
    return quota
