"""`berth devices`, as a terminal shows it."""

import json

import pytest
from click.testing import CliRunner

from berth.cli import main
from tests.support import claims as c
from tests.support import command, shares
from tests.support.objects import node, pod
from tests.support.shares import GPU

HALVES = [c.partition(name, "gpu", {"half": name}, memory=1) for name in ("left", "right")]
TAINT = {"key": "ecc", "effect": "NoSchedule"}
OBJECTS = [
    c.machine(),
    c.resource_slice(
        [c.shareable("card", "80Gi"), *HALVES], sharedCounters=[c.counter_set("gpu", memory=1)]
    ),
    c.resource_slice([c.device("link", taints=[TAINT])], None, pool="fabric", allNodes=True),
    c.held("part", "left", pods=["train"]),
    c.held("idle", "card", shareID="s", consumedCapacity={"memory": "30Gi"}),
    c.claimant("train", "part", nodeName="n1"),
]


@pytest.fixture
def run():
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS})
    return lambda *flags: CliRunner().invoke(main, ["devices", "-", *flags], input=text)


def test_it_lists_holders_and_what_is_free(run):
    lines = [" ".join(line.split()) for line in run().stdout.splitlines()]
    assert lines[0] == "4 devices: 1 free, 1 shared, 1 held, 1 blocked."
    assert lines[-5:] == [
        "NODE DRIVER DEVICE STATE FREE HELD BY",
        "n1 gpu.example.com card shared memory 50Gi of 80Gi claim default/idle",
        "n1 gpu.example.com left held - default/train",
        "n1 gpu.example.com right blocked - -",
        "all nodes gpu.example.com link free, tainted - -",
    ]


def test_a_device_plugins_gpus_are_listed_and_counted_by_model():
    def machine(name, model, **fields):
        return node(name, resources={GPU: "8"}, labels={f"{GPU}.product": model}, **fields)

    nodes = [machine(f"h{n}", "H100", unschedulable=not n) for n in range(200)]
    cluster = *nodes, shares.card_node("t", shares.card("a"), shares.card("b"))
    pods = pod("p", resources={GPU: "3"}, nodeName="h1"), shares.running("s", "a", 4000, on="t")
    shown = command.run("devices", "-", given=[*cluster, *pods]).stdout
    assert [" ".join(line.split()) for line in shown.splitlines()[:5]] == [
        "1,602 devices: 1,598 free, 1 shared, 3 held.",
        "",
        "GPU MODEL CARDS USED FREE USABLE STRANDED MOSTLY BECAUSE",
        "H100 1,600 3 1,597 1,589 8 the node is cordoned",
        "NVIDIA T4 2 0.25 1.75 1.75 0 -",
    ]


def test_a_selector_is_tried_on_each_device(run):
    found = json.loads(run("--select", c.attribute('half == "left"'), "-o", "json").stdout)
    [device] = found["devices"]
    assert device["attributes"] == {"gpu.example.com/half": "left"}
    assert device["holders"] == [{"claim": "default/part", "pods": ["default/train"]}]
    [warning] = found["warnings"]
    assert warning.endswith('fabric/link: no such key: "half" (and on 1 more)')


def test_a_selector_that_does_not_compile_is_bad_input(run):
    result = run("--select", "device.driver ==")
    assert result.exit_code == 2
    assert result.stderr.startswith("error: --select: the selector does not compile: ")
    assert "at character 17" in result.stderr
