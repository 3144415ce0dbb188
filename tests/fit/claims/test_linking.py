"""A pod's claimed cards lie beside each other and their NICs, by the drivers' own attributes."""

from itertools import combinations, product
from random import Random

import pytest

import berth
from tests.support import claims as c

NET = "dra.net"
CLASSES = c.device_class(), c.device_class("nic", NET)


def slices(gpu_roots, nic_roots, kinds=None):
    """As NVIDIA's driver and DraNet publish them: only a NIC names its NUMA node."""
    gpus = [
        c.device(f"gpu-{n}", {c.PCIE_ROOT: f"pci0000:{root:02x}", "kind": kinds[n] if kinds else 0})
        for n, root in enumerate(gpu_roots)
    ]
    nics = [
        c.device(f"nic-{n}", {c.PCIE_ROOT: f"pci0000:{root:02x}", f"{NET}/numaNode": root // 2})
        for n, root in enumerate(nic_roots)
    ]
    return c.machine(), c.resource_slice(gpus), c.resource_slice(nics, driver=NET), *CLASSES


def holding(*names):
    return [c.held(it, it, **({"driver": NET} if it.startswith("nic") else {})) for it in names]


def given(*objects):
    [pod] = berth.plan(*objects).pods
    return sorted(each["device"] for each in pod.devices)


def test_two_cards_take_a_whole_root_rather_than_two_broken_ones():
    node = slices([0, 0, 2, 2, 3, 3], [0])
    pod = c.claim("x", c.request("gpu", 2)), c.claimant("p", "x")
    assert given(*node, *holding("gpu-0", "gpu-2"), *pod) == ["gpu-4", "gpu-5"]


def test_a_card_and_a_nic_in_two_claims_share_a_root():
    claims = c.claim("x", c.request("gpu")), c.claim("y", c.request("nic", of="nic"))
    node = *slices(range(4), range(4)), *holding("gpu-0", "nic-1", "gpu-2")
    assert given(*node, *claims, c.claimant("p", "x", "y")) == ["gpu-3", "nic-3"]


def test_a_card_goes_to_a_nic_that_is_allocated_already():
    claims = c.claim("x", c.request("gpu")), *holding("nic-2", "gpu-0")
    found = given(*slices([0, 0, 1, 2], range(3)), *claims, c.claimant("p", "x", "nic-2"))
    assert found == ["gpu-3", "nic-2"]


def test_a_shared_nic_moves_to_the_free_card():
    gpus = [c.device(f"gpu-{n}", {c.PCIE_ROOT: f"pci{n}"}) for n in range(2)]
    nics = [
        c.shareable(f"nic-{n}", "8Gi") | c.device(f"nic-{n}", {c.PCIE_ROOT: f"pci{n}"})
        for n in range(2)
    ]
    node = c.machine(), c.resource_slice(gpus), c.resource_slice(nics, driver=NET), *CLASSES
    claim = c.claim("x", c.request("nic", of="nic"), c.request("gpu"))
    assert given(*node, *holding("gpu-0"), claim, c.claimant("p", "x")) == ["gpu-1", "nic-1"]


def test_whole_cards_that_could_be_partitioned_are_linked_too():
    sets = [c.counter_set(f"s{n}", memory="8") for n in range(6)]
    devices = [
        c.partition(
            f"{name}-{n}", f"s{n}", {c.PCIE_ROOT: f"pci{n // 2}", "type": name}, memory=size
        )
        for n in range(6)
        for name, size in (("gpu", "8"), ("mig", "4"))
    ]
    published = (
        c.resource_slice(devices, of=2),
        c.resource_slice([], name="counters", of=2, sharedCounters=sets),
    )
    claim = c.claim("x", c.request("gpu", 2, f"{c.attribute('type')} == 'gpu'"))
    rest = *CLASSES, *holding("mig-0", "mig-2"), claim, c.claimant("p", "x")
    assert given(c.machine(), *published, *rest) == ["gpu-4", "gpu-5"]


@pytest.mark.parametrize("seed", range(150))
def test_the_devices_have_the_highest_pair_sum_of_all_valid_sets(seed):
    chance = Random(seed)
    root = {f"gpu-{n}": n // 2 for n in range(8)} | {f"nic-{n}": n for n in range(4)}
    kinds = [chance.randrange(2) for _ in range(8)]
    busy = chance.sample(sorted(root), chance.randint(0, 5))
    counts = {"gpu": chance.randint(1, 4), "nic": chance.randint(0, 2)}
    rule = chance.choice([None, None, c.same("kind", "gpu"), c.different(c.PCIE_ROOT, "gpu")])

    def is_valid(gpus):
        if rule and "matchAttribute" in rule:
            return len({kinds[int(each[-1])] for each in gpus}) == 1
        return not rule or len({root[each] for each in gpus}) == len(gpus)

    def pair_sum(devices):
        pairs = combinations(map(root.get, devices), 2)
        return sum(30 if a == b else 20 if a // 2 == b // 2 else 10 for a, b in pairs)

    ways = product(
        *(
            combinations([it for it in root if it.startswith(name) and it not in busy], count)
            for name, count in counts.items()
        )
    )
    valid = [[*gpus, *nics] for gpus, nics in ways if is_valid(gpus)]
    requests = [c.request(name, count, of=name) for name, count in counts.items() if count]
    claim = c.claim("x", *requests, constraints=[rule] if rule else [])
    node = slices([n // 2 for n in range(8)], range(4), kinds)
    found = given(*node, *holding(*busy), claim, c.claimant("p", "x"))
    assert found in (valid or [[]])
    assert pair_sum(found) == max(map(pair_sum, valid), default=0)
