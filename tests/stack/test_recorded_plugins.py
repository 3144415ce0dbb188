"""Plans on what HAMi's NVIDIA plugin and the DRA example driver wrote in `test_plugins.py`."""

import json
from pathlib import Path

import berth
from tests.support import claims
from tests.support.manifests import manifest
from tests.support.shares import card_node, gpu, share_pod

MADE = Path(__file__).with_name("made")


def test_each_registered_card_is_shared_up_to_its_memory():
    cards = json.loads((MADE / "hami-registration.json").read_text())
    pods = [share_pod(f"p{n}", gpu(cards[0]["devmem"] // 2)) for n in range(5)]
    plan = berth.plan(card_node("n1", *cards), pods)
    assert [each.state for each in plan.pods] == [*["placed"] * 4, "waiting"]


def test_the_published_devices_are_selected_by_their_capacity():
    spec = json.loads((MADE / "dra-slice.json").read_text())
    offered = claims.machine(spec["nodeName"]), manifest(claims.V1, "ResourceSlice", spec=spec)
    bench = claims.ClaimBench(*offered, claims.device_class())
    for name, least in (("large", "81Gi"), ("small", "40Gi")):
        selector = f'device.capacity["{claims.DRIVER}"].memory.isGreaterThan(quantity("{least}"))'
        claim = claims.claim(name, claims.request("r", 2, selector))
        given = bench.given(claim, claims.claimant(name, name))
        assert given == ({"small": ["gpu-0", "gpu-1"]} if name == "small" else {})
