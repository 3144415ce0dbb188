"""Books kept through any order of events equal cache written afresh, and hand nothing out twice."""

import random
from collections import Counter

import pytest

from berth.engine.messages import NodeGone, ObjectGone, PodGone
from berth.model import volumes as v
from berth.model.demand import NodeTerm
from berth.model.frozen import FrozenMap
from berth.model.selectors import EVERYTHING, Selector
from tests.support.model import Bench, node, pod

NODES, CLAIMS, VOLUMES = ("n1", "n2", "n3"), "abcde", ("v1", "v2", "v3", "v4")


def rack(rng):
    return rng.choice([EVERYTHING, Selector.of({"rack": "x"}), Selector.of({"rack": "y"})])


def random_object(rng):
    pick, of = rng.choice, rng.choice(["local", "fast"])
    ask = v.VolumeRequest(pick([of, None]), rng.randint(1, 3), pick([(), (), (v.ONE_POD,)]))
    name, held = pick(VOLUMES), pick(["", "", "", *VOLUMES])
    return pick(
        [
            v.VolumeClaim("default", pick(CLAIMS), "", ask, held, bool(held)),
            v.VolumeClaim("default", pick(CLAIMS), "", ask, selected_node=pick(["", "", "n1"])),
            v.Volume(
                name,
                of,
                rng.randint(1, 3),
                (v.ONE_POD,),
                reach=v.Reach((NodeTerm(rack(rng)),)),
                disk=v.Disk("d", name),
                claim=pick([None, None, ("default", pick(CLAIMS))]),
            ),
            v.StorageClass(of, "d" * (of == "fast"), waits=True, default=pick([True, False])),
            v.StorageDriver("d", pick([True, False])),
            v.NodeDrivers(pick(NODES), FrozenMap(pick([{}, {"d": 1}, {"d": 2}]))),
            v.StoragePool("default", pick("pq"), "fast", rack(rng), rng.randint(1, 6)),
            v.Attachment(pick("st"), pick(NODES), "d", name),
        ]
    )


def random_event(rng, serial):
    cluster_object, name, roll = random_object(rng), rng.choice(NODES), rng.random()
    if roll < 0.6:
        return (
            cluster_object if roll > 0.06 else ObjectGone(type(cluster_object), cluster_object.key)
        )
    if roll < 0.7:
        return node(name, rack=rng.choice("xy")) if roll < 0.67 else NodeGone(name)
    if roll < 0.8:
        return PodGone(f"p{rng.randrange(serial + 1)}")
    wanted = v.PodVolumes(tuple(map(v.PodVolume, rng.sample(CLAIMS, rng.choice([1, 1, 2])))))
    return pod(f"p{serial}", on=name if roll < 0.84 else None, details=(wanted,))


@pytest.mark.parametrize("seed", range(15))
def test_any_order_of_events(seed):
    rng = random.Random(seed)
    classes = v.StorageClass("local", waits=True), v.StorageClass("fast", "d", waits=True)
    bench = Bench(*(node(name, rack="x") for name in NODES), *classes)
    ledger = bench.engine.cluster.volumes
    for serial in range(70):
        bench.send(random_event(rng, serial))
        before = dict(ledger.bindings.locations)
        bench.settle()
        locations = ledger.bindings.locations
        tenants = Counter(location.volume for location in locations.values())
        taken = [h.volume for k, h in locations.items() if h.volume and h != before.get(k)]
        assert all(tenants[name] == 1 for name in taken)
