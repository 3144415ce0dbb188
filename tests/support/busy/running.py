"""What runs already. No team is above its maximum."""

from dataclasses import replace

from tests.support.busy.draft import SHARE_MIB, Template, claim_spec
from tests.support.busy.nodes import card_id
from tests.support.busy.pools import (
    CARD_CORES,
    CARD_MIB,
    DRIVER,
    EXTENDED,
    EXTENDED_STATUS,
    GPU,
    GPU_CORES,
    GPU_MEMORY,
    POOLS,
    SHARES_HELD,
    WHOLE_CARD_POOLS,
)
from tests.support.busy.teams import SYSTEM

NODE_CRITICAL = 2000001000
_NODES_IN_GANGS = 0.45
_CARDS_HELD = (8, 7, 6, 4, 0)
_ONE_EXTENDED_IN = 5
"""Of the pods with claimed cards. No random number is drawn for it, so nothing else changes."""


def add_all(draft):
    for rooms in draft.rooms.values():
        for room in rooms:
            _daemons(draft, room)
    for pool in WHOLE_CARD_POOLS:
        for room in _gangs(draft, pool):
            _singles(draft, pool, room)
    for pool, fill in (("dra", _claims), ("l4", _shares), ("cpu", _services)):
        for room in draft.rooms[pool]:
            fill(draft, room)


def _daemons(draft, room):
    for app in ("exporter", "cni", "logs"):
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": app, "uid": app}
        template = Template(SYSTEM, app, None, 200, 256, NODE_CRITICAL)
        draft.add_pod(f"{app}-{room.node}", template, room, owner=owner | {"controller": True})


def _gangs(draft, pool):
    """Each member takes a whole node. Returns the nodes that are left."""
    rooms = draft.random.sample(draft.rooms[pool], len(draft.rooms[pool]))
    split, cards = int(len(rooms) * _NODES_IN_GANGS), POOLS[pool].cards
    free, left = rooms[:split], rooms[split:]
    while free:
        members = min(len(free), draft.random.choice([2, 2, 4, 4, 8, 16]))
        taken, free = free[:members], free[members:]
        if not (team := draft.teams.charge("train", cards * members)):
            left += taken
            continue
        app = draft.new_name("train")
        size, labels = draft.cpu_and_mib(pool, cards), draft.add_group(app, team, members)
        template = Template(team, app, pool, *size, draft.priority(), {GPU: cards}, labels)
        for number, room in enumerate(taken):
            draft.add_pod(f"{app}-{number}", template, room)
    return left


def _jobs(draft, org, weights, sizes):
    """The team and the cards of each job on one node. `weights` go with `_CARDS_HELD`."""
    [left] = draft.random.choices(_CARDS_HELD, weights)
    while left:
        cards = draft.random.choice([size for size in sizes if size <= left])
        left -= cards
        if team := draft.teams.charge(org, cards):
            yield team, cards


def _singles(draft, pool, room):
    for team, cards in _jobs(draft, "train", (45, 20, 15, 12, 8), sizes=(1, 1, 1, 2, 2, 4)):
        app, size = draft.new_name("job"), draft.cpu_and_mib(pool, cards)
        draft.add_pod(app, Template(team, app, pool, *size, draft.priority(), {GPU: cards}), room)


def _claims(draft, room):
    free = [f"gpu-{index}" for index in range(POOLS["dra"].cards)]
    draft.random.shuffle(free)
    for team, cards in _jobs(draft, "lab", (60, 18, 12, 6, 4), sizes=(1, 1, 2, 4, 8)):
        app, size = draft.new_name("exp"), draft.cpu_and_mib("dra", cards)
        template, metadata = Template(team, app, "dra", *size, draft.priority()), {}
        if len(draft.items) % _ONE_EXTENDED_IN or "no-extended" in draft.options:
            uid = draft.add_pod(app, template, room, claim=app)
        else:
            uid, metadata = _extended(draft, replace(template, limits={EXTENDED: cards}), room)
        status = {
            "reservedFor": [{"resource": "pods", "name": app, "uid": uid}],
            "allocation": _allocation(room.node, [free.pop() for _ in range(cards)]),
        }
        draft.add("ResourceClaim", app, team, metadata, spec=claim_spec(cards), status=status)


def _extended(draft, template, room):
    """Its UID, and the metadata of the claim that a scheduler has made for it."""
    app = template.app
    mapping = {"containerName": "main", "resourceName": EXTENDED, "requestName": "gpu"}
    status = {EXTENDED_STATUS: {"resourceClaimName": app, "requestMappings": [mapping]}}
    uid = draft.add_pod(app, template, room, status=status)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": app, "uid": uid, "controller": True}
    marks = {"resource.kubernetes.io/extended-resource-claim": "true"}
    return uid, {"ownerReferences": [owner], "annotations": marks}


def _allocation(node, devices):
    results = [{"request": "gpu", "driver": DRIVER, "pool": node, "device": it} for it in devices]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}


def _shares(draft, room):
    choice = draft.random.choice
    for index in range(POOLS["l4"].cards):
        mib_left, cores_left = CARD_MIB, CARD_CORES
        for _ in range(6):
            mib, cores = choice(SHARE_MIB), choice([0, 10, 20])
            fits = mib <= mib_left and cores < cores_left
            if fits and (team := draft.teams.charge("serve", mib)):
                mib_left, cores_left = mib_left - mib, cores_left - cores
                _share(draft, room, team, card_id(room.node, index), mib, cores)


def _share(draft, room, team, card, mib, cores):
    app, choice = draft.new_name("model"), draft.random.choice
    size = choice([500, 1000, 1500]), choice([2048, 4096, 6144])
    limits = {GPU: 1, GPU_MEMORY: mib, GPU_CORES: cores}
    annotations = {
        SHARES_HELD: f"{card},NVIDIA,{mib},{cores}:;",
        "hami.io/vgpu-node": room.node,
        "hami.io/bind-phase": "success",
    }
    template = Template(team, app, "l4", *size, draft.priority(), limits, annotations=annotations)
    draft.add_pod(app, template, room)


def _services(draft, room):
    for _ in range(draft.random.randint(10, 26)):
        cpu = draft.random.choice([250, 500, 1000, 2000, 4000, 8000])
        mib = draft.random.choice([512, 1024, 2048, 4096, 8192, 16384])
        if cpu <= room.cpu and mib <= room.mib and (team := draft.teams.charge("web", cpu / 1000)):
            app = draft.new_name("svc")
            draft.add_pod(app, Template(team, app, "cpu", cpu, mib, draft.priority()), room)
