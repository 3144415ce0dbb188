"""CPU time to pick the best connected set of cards, when no answer is cached, and when one is.

.venv/bin/python -m benchmarks.links
"""

import time
from random import Random

from berth.fit.links import Pick, Question, best_set
from berth.model.links import Links

SIZES = (8, 2), (8, 4), (16, 4), (16, 8), (64, 8), (256, 128)
REPEATS = 50


def microseconds(choose, question):
    choose(question)
    start = time.process_time()
    for _ in range(REPEATS):
        choose(question)
    return (time.process_time() - start) / REPEATS * 1e6


def main():
    chance = Random(1)
    print("Free  Wanted  First µs  Cached µs")
    for cards, count in SIZES:
        links = Links.of(cards, lambda *_: chance.choice((10, 20, 50, 150, 250)))
        every = (1 << cards) - 1
        question = Question(links, (Pick(every, count),), spare=every)
        first, cached = (microseconds(it, question) for it in (best_set.__wrapped__, best_set))
        print(f"{cards:4}{count:8}{first:10,.0f}{cached:11.1f}")


if __name__ == "__main__":
    main()
