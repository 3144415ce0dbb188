"""The limits on a selector's cost and memory.

`selector_costs.jsonl` has expressions with the cost at which kube-apiserver 1.34 puts them, or null
for one over its limit. The server gives no figure, so each is padded to the limit and one past it.
"""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from berth.fit.claims.selectors import BadSelector, compiled
from berth.model.devices import Attribute
from berth.model.frozen import FrozenMap
from tests.fit.claims.test_selectors import DEVICE
from tests.support.control_plane import Rejected

LIMIT = 1_000_000
CASES = list(
    map(json.loads, Path(__file__).with_name("selector_costs.jsonl").read_text().splitlines())
)
TEXT = f'"{"x" * 1000}"'


def verdicts():
    """Expressions, and whether each is accepted."""
    for cost, expression in CASES:
        if cost is None:
            yield expression, False
        for past in (0, 1) if cost is not None else ():
            # Searching a list costs its length, and splitting this one costs 1.
            yield f'({expression}) || "" in "a".split("", {LIMIT - cost - 1 + past})', not past


def test_berth_refuses_what_the_server_did():
    def accepts(expression):
        try:
            return bool(compiled(expression))
        except BadSelector as error:
            if "cost limit of 1,000,000" not in str(error):
                raise
            return False

    assert [each for each, accepted in verdicts() if accepts(each) != accepted] == []


def test_the_cases_are_a_real_api_servers_answers(cluster):
    def accepts(expression):
        spec = {"selectors": [{"cel": {"expression": expression}}]}
        path = "/apis/resource.k8s.io/v1/deviceclasses?dryRun=All"
        try:
            return bool(
                cluster.api.request("POST", path, {"metadata": {"name": "c"}, "spec": spec})
            )
        except Rejected as error:
            if "exceeds cost limit" not in str(error):
                raise
            return False

    assert [each for each, accepted in verdicts() if accepts(each) != accepted] == []


def repeated(first, step, times):
    return (
        f"cel.bind(a, {first}, "
        + f"cel.bind(a, {step}, " * times
        + "size(a) > 0"
        + ")" * (times + 1)
    )


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        (repeated(TEXT, "a + a", 20), "its estimated cost of 209,715,"),
        (repeated(TEXT, 'a.replace("", a)', 2), "more than 128 MiB"),
        (repeated(TEXT, '"%s%s%s%s".format([a, a, a, a])', 20), "more than 128 MiB"),
        (repeated(TEXT, "dyn([a, a, a, a]).join()", 20), "more than 128 MiB"),
        (repeated("[1]", "a + a + a + a", 20), "more than 128 MiB"),
        (repeated("[1]", "[a, a, a, a]", 20), "more than 128 MiB"),
        (repeated("1", "{a: a}", 14), "a type of more than 256 parts"),
    ],
    ids=["sum", "replace", "format", "join", "lists", "nested lists", "types"],
)
def test_one_that_would_use_up_memory_is_refused_before_it_runs(expression, said):
    with pytest.raises(BadSelector, match=said):
        compiled(expression)


def test_an_attribute_longer_than_kubernetes_allows_counts_at_its_length():
    selector = compiled(repeated('device.attributes["d"].model', 'a.replace("", a)', 1))
    assert selector.judge("d", DEVICE) is True
    long = replace(DEVICE, attributes=FrozenMap({"d/model": Attribute("string", "x" * 20_000)}))
    assert "more than 128 MiB" in selector.judge("d", long)
    assert compiled('device.attributes["d"].model.startsWith("x")').judge("d", long) is True
