"""CEL as Kubernetes offers it to device selectors."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from berth.fit.claims.selectors import BadSelector, compiled
from berth.model.devices import Attribute, Capacity, Device
from berth.model.frozen import FrozenMap
from tests.support.random_selectors import RandomSelectors

DEVICE = Device(
    "gpu-0",
    "n1",
    FrozenMap(
        {
            "d/model": Attribute("string", "NVIDIA H100"),
            "d/index": Attribute("int", 3),
            "d/ecc": Attribute("bool", True),
            "d/driver": Attribute("version", "550.10.0+build"),
            "d/links": Attribute("int", (1, 2)),
            "other.io/root": Attribute("string", "pci0"),
        }
    ),
    FrozenMap({"memory": Capacity(80 * 2**30 * 1000)}),
)
TRUE = """
device.driver == "d" && !device.allowMultipleAllocations && has(device.driver)
device.attributes["d"].index == 3 && device.attributes['d'].ecc
device.attributes["other.io"].root == "pci0"
device.attributes["d"].model.lowerAscii().matches("h100$")
cel.bind(g, device.attributes["d"], !g.?reserved.orValue(false) && g.index in [2, 3])
!has(device.attributes["absent.io"].zone) && size(device.capacity["absent.io"]) == 0
!("absent.io" in device.attributes) || device.attributes["absent.io"].zone == "a"
cel.bind(all, device.attributes, !has(all["absent.io"].zone) && all["d"].ecc)
cel.bind(gpu, device, size(gpu.capacity["absent.io"]) == 0)
!has(device.attributes["absent" + ".io"].zone) && !has(device.attributes.absent.zone)
device.capacity["d"].?cores.orValue(quantity("0")).isLessThan(device.capacity["d"].memory)
"device.attributes[" != "device.attributesOrEmpty["
device.attributes["d"].exists(name, value, name == "ecc" && value == true)
device.capacity["d"].memory == quantity("81920Mi")
device.capacity["d"].memory.compareTo(quantity("80G")) > 0
device.capacity["d"].memory.isLessThan(quantity("1Ti"))
quantity("500m").add(1).sub(quantity("1.5")).sign() == 0
quantity("1k").asInteger() == 1000 && !quantity("1.5").isInteger() && !isQuantity("1 GB")
quantity("250m").asApproximateFloat() == 0.25
device.attributes["d"].driver.isGreaterThan(semver("550.9.0"))
device.attributes["d"].driver == semver("550.10.0") && semver("1.2.3").minor() == 2
semver("1.0.0-rc.2").isLessThan(semver("1.0.0-rc.10"))
semver("1.0.0-rc.10").isLessThan(semver("1.0.0"))
semver("v01.2", true) == semver("1.2.0") && !isSemver("1.2")
[1, 2, 2].isSorted() && [1, 2].sum() == 3 && [4, 2].min() == 2 && dyn(["a", "b"]).max() == "b"
[1, 2, 2].indexOf(2) == 1 && [1, 2, 2].lastIndexOf(2) == 2 && [1].indexOf(2) == -1
sets.contains([1, 2], [2])
[2, 1].sort() == [1, 2] && [[1], [1, 2]].flatten().distinct().reverse() == [2, 1]
lists.range(4).slice(1, 3).sortBy(n, -n) == [2, 1] && [?optional.of(1)].max() == 1
device.attributes["d"].links.includes(2) && device.attributes["d"].index.includes(3)
device.attributes["d"].links.all(link, link < 3) && !device.attributes["d"].links.includes("1")
"a1b22".find("[0-9]+") == "1" && "a1b22".findAll("[0-9]+") == ["1", "22"]
cidr("10.0.0.0/8").containsIP("10.1.2.3") && !cidr("10.0.0.0/8").containsCIDR("10.0.0.0/7")
cidr("10.1.0.0/8").masked() == cidr("10.0.0.0/8") && cidr("::1/64").prefixLength() == 64
ip("::1").isLoopback() && ip("8.8.8.8").isGlobalUnicast() && !isIP("1.2.3")
string(ip("0::1")) == "::1" && string(cidr("10.1.0.0/8").masked()) == "10.0.0.0/8"
ip("224.0.0.1").isLinkLocalMulticast() && !ip.isCanonical("0::1")
url("https://a.example:80/x y?k=v").getHostname() == "a.example" && !isURL("x")
url("https://a.example/x y?k=v").getEscapedPath() == "/x%20y"
url("/?k=v").getQuery() == {"k": ["v"]}
""".strip().splitlines()
TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"


@pytest.mark.parametrize("expression", TRUE)
def test_it_holds(expression):
    assert compiled(expression).judge("d", DEVICE) is True
    assert compiled(f"!({expression})").judge("d", DEVICE) is False


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ('device.attributes["d"].absent == 1', 'no such key: "absent"'),
        ('device.attributes["absent.io"].zone == 1', 'no such key: "zone"'),
        ('device.attributes["d"].model', "other than true or false"),
        (
            'device.attributes["d"].driver.isLessThan(quantity("1"))',
            "does not apply to (Semver, Quantity)",
        ),
        ('quantity("1 GB").isInteger()', "is not a quantity"),
        ('semver("1.2").major() == 1', "is not a semantic version"),
        ("isQuantity(dyn(optional.of(1)))", "isQuantity does not apply"),
        ("".join(f"{TEN}.all({name}, " for name in "abcde") + "true" + ")" * 5, "budget"),
    ],
)
def test_an_error_is_text(expression, error):
    verdict = compiled(expression).judge("d", DEVICE)
    assert isinstance(verdict, str)
    assert error in verdict


@pytest.mark.parametrize(
    "expression",
    [
        "",
        "1 +",
        "1 + 1",
        "math.abs(1) == 1",
        'device.capacity["d"].memory > quantity("1Gi")',
        'device.capacity["d"].memory > device.capacity["d"].reserved',
        'device.capacity["d"].memory >= 80',
        'device.capacity["d"].memory == "80Gi"',
        'quantity("1").major() == 1',
        'quantity("1") == semver("1.0.0")',
        "device.driver == 1",
        "device.driver",
        'google.protobuf.FileDescriptorProto{name: "a"}.name == "a"',
        "(" * 200 + "true" + ")" * 200,
    ],
)
def test_what_kubernetes_rejects_does_not_compile(expression):
    with pytest.raises(BadSelector):
        compiled(expression)


def answer_to(expression):
    try:
        verdict = compiled(expression).judge("d", DEVICE)
    except BadSelector:
        return "refused"
    return "error" if isinstance(verdict, str) else verdict


def test_the_answers_are_those_of_kubernetes():
    """`RandomSelectors` made them, and the allocator's compiler of Kubernetes 1.37.3 ran them."""
    lines = Path(__file__).with_name("selector_answers.jsonl").read_text().splitlines()
    assert [case for case in map(json.loads, lines) if answer_to(case[1]) != case[0]] == []


def test_no_selector_raises():
    made = RandomSelectors(0)
    answers = {answer_to(made.selector()) for _ in range(500)}
    assert answers == {True, False, "error", "refused"}


@pytest.mark.parametrize("link", [" + 1", ".a", "[0]", " == true", ".optMap(a, a)"])
def test_a_long_chain_is_refused(link):
    with pytest.raises(BadSelector, match="recursion limit"):
        compiled("dyn(1)" + link * 1000)


def test_literals_count_toward_the_budget_of_a_loop():
    body = " && ".join(["true"] * 1000)
    assert "budget" in compiled(f"lists.range(5000).all(n, {body})").judge("d", DEVICE)


def test_the_engines_for_cel_and_for_hard_searches_load_only_when_needed():
    loaded = "{'berth.fit.claims.cel', 'highspy'} & sys.modules.keys()"
    script = f"import sys, berth.offline.planning; print(*{loaded})"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
