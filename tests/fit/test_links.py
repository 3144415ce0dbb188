"""The best connected set of a node's devices, judged against brute force."""

from itertools import combinations, product
from random import Random

import pytest

from berth.fit.links import Pick, Question, best_set
from berth.model.cpusets import members, set_of
from berth.model.frozen import FrozenMap
from berth.model.links import Links


def random_links(chance, count, scores=(10, 20, 50, 150, 250)):
    return Links.of(count, lambda *_: chance.choice(scores))


def pair_sum(links, devices):
    return sum(links.scores[one][other] for one, other in combinations(devices, 2))


@pytest.mark.parametrize("seed", range(300))
def test_the_set_is_the_first_of_all_sets_in_the_stated_order(seed):
    chance = Random(seed)
    count = chance.randint(2, 10)
    nic = tuple(chance.choice((10, 50)) for _ in range(count))
    scores = random_links(chance, count, chance.choice([(10, 20), (10, 20, 50, 150)])).scores
    links = Links(scores, FrozenMap({"nic": nic, "far": (10,) * count}))
    roles = [0, *(chance.choice((0, 0, 0, 1, 1, "fixed", "busy")) for _ in range(count - 1))]
    kinds = [[n for n in range(count) if roles[n] == role] for role in (0, 1, "fixed")]
    fixed = kinds.pop()
    wanted = [(kind, chance.randint(1, len(kind))) for kind in kinds if kind]
    costs = tuple(chance.choice((0, 0, 0, 1)) for _ in range(count))
    free = {device for kind in kinds for device in kind}

    def merit(chosen):
        return (
            pair_sum(links, [*chosen, *fixed]),
            -sum(costs[each] for each in chosen),
            -sum(scores[each][other] for each in chosen for other in free),
            sum(nic[each] for each in chosen),
        )

    every = (sum(parts, ()) for parts in product(*(combinations(*each) for each in wanted)))
    picks = tuple(Pick(set_of(kind), number) for kind, number in wanted)
    found = best_set(Question(links, picks, set_of(fixed), set_of(free), costs))
    assert found == set_of([*max(every, key=merit), *fixed])


@pytest.mark.parametrize("count", [1, 2, 5, 8, 15])
def test_of_16_cards_it_takes_the_best_set_and_of_equals_leaves_the_best_rest(count):
    links, cards = random_links(Random(count), 16, (10, 20)), set(range(16))

    def merit(chosen):
        return pair_sum(links, chosen), pair_sum(links, cards.difference(chosen))

    found = best_set(Question(links, (Pick(set_of(cards), count),), spare=set_of(cards)))
    assert merit(list(members(found))) == max(map(merit, combinations(cards, count)))


@pytest.mark.parametrize(("cards", "count"), [(24, 8), (64, 8), (256, 4)])
def test_among_more_cards_a_grown_set_finds_the_one_whole_island(cards, count):
    islands = cards // 8
    links = Links.of(cards, lambda one, other: 1820 if (one - other) % islands == 0 else 20)
    whole = [card for card in range(cards) if card % islands == 2][:count]
    free = {card for card in range(cards) if card // islands < count - 1} | set(whole)
    assert best_set(Question(links, (Pick(set_of(free), count),))) == set_of(whole)


def test_a_grown_set_has_the_number_of_each_pick():
    picks = Pick(set_of(range(20)), 6), Pick(set_of(range(20, 40)), 3), Pick(1 << 40, 0)
    found = best_set(Question(random_links(Random(0), 42), picks, fixed=1 << 41))
    assert [(found & each.free).bit_count() for each in picks] == [6, 3, 0]
    assert found >> 41
