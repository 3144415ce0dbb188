"""The choice of a gang's members, against brute force."""

import itertools
import random
from collections import Counter

from berth.host.scheduling.gang_choice import MemberRequest, choose


def is_within(members, limits):
    used = Counter(resource for resource, _ in set().union(*(each.shared for each in members)))
    for resource, amount in (pair for each in members for pair in each.own):
        used[resource] += amount
    return all(used[resource] <= most for resource, most in limits.items())


def test_it_finds_a_set_whenever_there_is_one():
    chance, outcomes = random.Random(0), Counter()
    claims = [*(("x", name) for name in "abcde"), *(("y", name) for name in "fg"), ("free", "h")]
    for _ in range(3000):
        kinds = [
            MemberRequest(
                frozenset(chance.sample(claims, chance.randint(0, 3))),
                (("cpus", chance.randint(1, 3)), ("x", int(chance.random() < 0.2))),
            )
            for _ in range(6)
        ]
        members = chance.choices(kinds, k=chance.randint(1, 8))
        count = chance.randint(1, len(members))
        limits = {
            "x": chance.randint(1, 4),
            "y": chance.randint(1, 2),
            "cpus": chance.randint(2, 12),
        }
        exists = any(is_within(each, limits) for each in itertools.combinations(members, count))
        chosen = choose(members, count, limits)
        assert (chosen is not None) == exists
        if chosen:
            assert len(set(chosen)) == count
            assert is_within([members[place] for place in chosen], limits)
        outcomes[exists] += 1
    assert min(outcomes.values()) > 500


def test_a_large_gang_is_decided():
    apart = [MemberRequest(frozenset({("x", str(n))})) for n in range(200)]
    sharing = [MemberRequest(frozenset({("x", "a"), ("x", "b")}))] * 40
    assert choose(apart + sharing, 40, {"x": 16})
    assert choose(apart, 40, {"x": 16}) is None
