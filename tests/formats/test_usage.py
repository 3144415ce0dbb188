"""Usage history in ConfigMaps."""

import random

import pytest

import berth
from berth.formats import usage
from berth.model.usage import DAY, HOUR, Amounts, History, Span, UsageKey
from tests.support.objects import node

NOW, KEY = 1_800_000_000.0, UsageKey("root.a", "ada", "L4")


def through_config_map(part):
    return usage.read_part(usage.config_map("u", "u", part)["binaryData"])


def gpus(spans):
    return pytest.approx(sum(span.amounts.gpus for span in spans))


def test_a_crash_between_a_month_and_the_latest_counts_no_day_twice():
    history = History([Span(KEY, NOW - 50 * DAY, NOW, Amounts(50 * DAY))], NOW)
    latest = through_config_map(usage.latest_part(history))
    history.advance(NOW + 3 * DAY)
    months = map(through_config_map, usage.month_parts(history).values())
    assert gpus(usage.history_of([[latest, *months]]).spans()) == 50 * DAY


def test_too_many_users_are_merged_and_their_hours_kept(monkeypatch):
    monkeypatch.setattr(usage, "MOST_BYTES", 5000)
    chance, queues = random.Random(1), ("root.a", "root.b")
    keys = [UsageKey(queue, f"user{n}") for n in range(500) for queue in queues]
    spans = [Span(it, NOW - 5 * HOUR, NOW, Amounts(chance.random() * 1e6)) for it in keys]
    stored = list(usage.spans_of([through_config_map(usage.latest_part(History(spans, NOW)))]))
    assert {it.key.queue for it in stored if it.key.user == usage.OTHERS} == set(queues)
    for queue in queues:
        own = (it for it in stored if it.key.queue == queue)
        assert gpus(own) == sum(it.amounts.gpus for it in spans if it.key.queue == queue)


@pytest.mark.parametrize("text", ["", "!", "bm90IGd6aXA=", "H4sIAAAAAAAAA4uOBQApu0wNAgAAAA=="])
def test_a_plan_names_a_damaged_one_and_goes_on(text):
    damaged = usage.config_map("u", "u", usage.Part(1)) | {"binaryData": {usage.KEY: text}}
    [warning] = berth.plan([node("n"), damaged]).warnings
    assert "this usage is left out: usage.json.gz is" in warning
