"""What waits. A new kind of work is a function that adds one job, and a last row in `KINDS`.

Each kind has its own random numbers, so adding one, or leaving one out, changes no other's jobs.
"""

from dataclasses import replace

from tests.support.busy.draft import PRIORITIES, SHARE_MIB, Template, claim_spec
from tests.support.busy.pools import (
    DRIVER,
    EXTENDED,
    GPU,
    GPU_CORES,
    GPU_MEMORY,
    HOST,
    RACK,
    RANK,
    SLICE_LEVEL,
    SLICE_SIZE,
    TOPOLOGY,
    ZONE,
)

_ONLY_H200 = (
    f'device.attributes["{DRIVER}"].productName == "H200"',
    f'device.capacity["{DRIVER}"].memory.compareTo(quantity("100Gi")) >= 0',
)


def add_all(draft, backlog):
    for kind, (add_job, jobs_a_node) in KINDS.items():
        if f"no-{kind}" not in draft.options:
            draft.random.seed(f"{draft.seed}/{kind}")
            for number in range(max(1, round(draft.size * jobs_a_node * backlog))):
                add_job(draft, number)


def _gang(draft, number):
    app, choice = f"gang-{number}", draft.random.choice
    members = choice([4, 4, 4, 4, 8, 8, 8, 16, 16, 32, 64])
    pool, cards = choice(["h100", "h100", "a100", "dra"]), choice([1, 1, 2, 4, 8, 8])
    team = draft.teams.any_of("lab" if pool == "dra" else "train")
    priority = choice([*PRIORITIES, 1000, 1000])
    labels = draft.add_group(app, team, members)
    level = choice([None, None, None, ZONE, RACK])  # Some gangs are too large for any rack.
    annotations = {TOPOLOGY: level} if level and "no-topology" not in draft.options else {}
    limits, wanted = {GPU: cards}, None
    if pool == "dra":
        limits, wanted = {}, _picky_claim_spec(draft, cards)
        draft.add("ResourceClaimTemplate", app, team, spec={"spec": wanted})
    size = draft.cpu_and_mib(pool, cards)
    worker = Template(team, app, pool, *size, priority, limits, labels, annotations)
    names = [f"{app}-{member}" for member in range(members)]
    if draft.random.random() < 0.3:
        launcher = Template(team, app, "cpu", 2000, 4096, priority, labels=labels)
        draft.add_pod(names.pop(0), launcher)
    for name in names:
        claim = f"{name}-gpus" if wanted else None
        if claim:  # As the controller manager would make it from the template.
            draft.add("ResourceClaim", claim, team, spec=wanted)
        draft.add_pod(name, worker, claim=claim)


def _sliced_gang(draft, number):
    """Each two or four consecutive ranks need one rack."""
    app, team, choice = f"sliced-{number}", draft.teams.any_of("train"), draft.random.choice
    members, pool, cards = choice([4, 8, 8, 16]), choice(["h100", "a100"]), choice([2, 4, 8])
    labels, size = draft.add_group(app, team, members), draft.cpu_and_mib(pool, cards)
    slices = {SLICE_LEVEL: RACK, SLICE_SIZE: choice("24")}
    annotations = {} if "no-topology" in draft.options else slices
    worker = Template(team, app, pool, *size, draft.priority(), {GPU: cards}, labels, annotations)
    for rank in range(members):
        draft.add_pod(f"{app}-{rank}", replace(worker, labels=labels | {RANK: str(rank)}))


def _single(draft, number):
    app, choice = f"single-{number}", draft.random.choice
    pool, cards = choice(["h100", "h100", "a100"]), choice([1, 1, 1, 1, 2, 2, 4, 8])
    team, size = draft.teams.any_of("train"), draft.cpu_and_mib(pool, cards)
    draft.add_pod(app, Template(team, app, pool, *size, draft.priority(), {GPU: cards}))


def _share(draft, number):
    app, team, choice = f"share-{number}", draft.teams.any_of("serve"), draft.random.choice
    limits = {GPU: 1, GPU_MEMORY: choice(SHARE_MIB), GPU_CORES: choice([0, 10, 20, 30])}
    size = choice([500, 1000, 2000]), choice([2048, 4096, 8192])
    draft.add_pod(app, Template(team, app, "l4", *size, draft.priority(), limits))


def _claim(draft, number):
    app, team = f"claim-{number}", draft.teams.any_of("lab")
    cards = draft.random.choice([1, 1, 1, 2, 2, 4, 8])
    draft.add("ResourceClaim", app, team, spec=_picky_claim_spec(draft, cards))
    size = draft.cpu_and_mib("dra", cards)
    draft.add_pod(app, Template(team, app, "dra", *size, draft.priority()), claim=app)


def _extended(draft, number):
    """It asks for plain cards where only a class can serve them, alone or as a gang."""
    app, team, choice = f"plain-{number}", draft.teams.any_of("lab"), draft.random.choice
    cards, members = choice([1, 1, 2, 4]), choice([1] * 7 + [4])
    labels = draft.add_group(app, team, members) if members > 1 else {}
    size = draft.cpu_and_mib("dra", cards)
    template = Template(team, app, "dra", *size, draft.priority(), {EXTENDED: cards}, labels)
    for member in range(members):
        draft.add_pod(f"{app}-{member}", template)


def _picky_claim_spec(draft, cards):
    spec = claim_spec(cards)
    devices = spec["devices"]
    if draft.random.random() < 0.5:
        selector = {"cel": {"expression": draft.random.choice(_ONLY_H200)}}
        devices["requests"][0]["exactly"]["selectors"] = [selector]
    if cards in (2, 4) and draft.random.random() < 0.5:
        devices["constraints"] = [{"requests": ["gpu"], "matchAttribute": f"{DRIVER}/numaNode"}]
    return spec


def _spread_service(draft, number):
    app, team, choice = f"web-{number}", draft.teams.any_of("web"), draft.random.choice
    selector = {"matchLabels": {"app": app}}
    spread = {"maxSkew": 1, "topologyKey": ZONE, "labelSelector": selector}
    spread["whenUnsatisfiable"] = choice(["DoNotSchedule", "ScheduleAnyway"])
    spec = {"topologySpreadConstraints": [spread]}
    if draft.random.random() < 0.3:
        terms = [{"labelSelector": selector, "topologyKey": HOST}]
        apart = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        spec["affinity"] = {"podAntiAffinity": apart}
    size = choice([100, 250, 500, 1000, 2000, 4000]), choice([256, 512, 1024, 2048, 4096, 8192])
    template = Template(team, app, "cpu", *size, draft.priority(), more_spec=spec)
    for replica in range(choice([2, 3, 3, 6, 10, 20, 40])):
        draft.add_pod(f"{app}-{replica}", template)


KINDS = {
    "gangs": (_gang, 0.06),
    "singles": (_single, 0.6),
    "shares": (_share, 0.3),
    "claims": (_claim, 0.2),
    "spread": (_spread_service, 0.08),
    "extended": (_extended, 0.04),
    "slices": (_sliced_gang, 0.01),
}
"""What adds one job, and how many jobs there are for each node."""
