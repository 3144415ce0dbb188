"""The nodes, in racks and zones, and their cards."""

import json

from tests.support.busy.draft import Room
from tests.support.busy.pools import (
    BLOCK,
    CARD_ALLOCATIONS,
    CARD_CORES,
    CARD_MIB,
    DRIVER,
    EXTENDED,
    GPU,
    HOST,
    POOLS,
    RACK,
    WHOLE_CARD_POOLS,
    ZONE,
)

_NODES_A_RACK, _RACKS_A_BLOCK, _ZONES = 16, 4, 3


def add_all(draft):
    selector = {"cel": {"expression": f'device.driver == "{DRIVER}"'}}
    serves = {} if "no-extended" in draft.options else {"extendedResourceName": EXTENDED}
    draft.add("DeviceClass", DRIVER, spec={"selectors": [selector], **serves})
    if "no-topology" not in draft.options:
        levels = [{"nodeLabel": each} for each in (ZONE, BLOCK, RACK, HOST)]
        draft.add("Topology", "network", spec={"levels": levels})
    for name, pool in POOLS.items():
        for number in range(pool.nodes(draft.size)):
            _add_node(draft, name, number)


def card_id(node, index):
    return f"GPU-{node}-{index}"


def _add_node(draft, pool, number):
    _, cpus, gib, cards = POOLS[pool]
    name, rack, annotations = f"{pool}-{number:04}", number // _NODES_A_RACK, {}
    amounts = {"cpu": str(cpus), "memory": f"{gib}Gi", "pods": "110"}
    if pool in WHOLE_CARD_POOLS:
        amounts[GPU] = str(cards)
    elif pool == "l4":
        amounts[GPU] = str(CARD_ALLOCATIONS * cards)
        register = [_shared_card(name, index) for index in range(cards)]
        annotations["hami.io/node-nvidia-register"] = json.dumps(register)
        annotations["hami.io/node-nvidia-score"] = json.dumps(_scores(name, cards))
    elif pool == "dra":
        model = ("H200", "141Gi") if number % 3 else ("H100", "80Gi")
        draft.add("ResourceSlice", name, spec=_slice(name, cards, *model))
    labels = {HOST: name, "pool": pool, ZONE: f"zone-{rack % _ZONES}", RACK: f"{pool}-r{rack}"}
    labels[BLOCK] = f"{pool}-b{rack // _ZONES // _RACKS_A_BLOCK}"
    ready = {"type": "Ready", "status": "True"}
    draft.add(
        "Node",
        name,
        metadata={"labels": labels, "annotations": annotations},
        spec={"taints": [{"key": GPU, "effect": "NoSchedule"}] if cards else []},
        status={"capacity": amounts, "allocatable": amounts, "conditions": [ready]},
    )
    draft.rooms[pool].append(Room(name, cpus * 1000, gib * 1024))


def _shared_card(node, index):
    return {
        "id": card_id(node, index),
        "index": index,
        "count": CARD_ALLOCATIONS,
        "devmem": CARD_MIB,
        "devcore": CARD_CORES,
        "type": "NVIDIA L4",
        "mode": "hami-core",
        "health": True,
    }


def _scores(node, cards):
    """Two cards to a PCIe switch."""
    return [
        {
            "uuid": card_id(node, one),
            "score": {
                card_id(node, other): 50 if one // 2 == other // 2 else 20
                for other in range(cards)
                if other != one
            },
        }
        for one in range(cards)
    ]


def _slice(node, cards, product, memory):
    devices = [
        {
            "name": f"gpu-{index}",
            "capacity": {"memory": {"value": memory}},
            "attributes": {
                "productName": {"string": product},
                "numaNode": {"int": index // 4},
                "resource.kubernetes.io/pcieRoot": {"string": f"pci0000:{index // 2:02x}"},
            },
        }
        for index in range(cards)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
