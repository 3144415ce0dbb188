"""A tiny cluster as the objects that kubectl would print."""

from tests.support import claims, machines, objects, shares, storage
from tests.support.manifests import manifest
from tests.support.queue_files import tree
from tests.support.tiny.figures import CARD_MEMORY, CARD_SLOTS, PRIORITY

HOST, ZONE = "kubernetes.io/hostname", "zone"
VOLCANO = "scheduling.volcano.sh/v1beta1"


def documents(case):
    yield from (claims.device_class(), storage.storage_class(), storage.driver())
    for node in case.nodes:
        yield from _node(case, node)
    for name, gang in (("old", case.old_gang), ("new", case.gang)):
        if gang:
            spec = {"minMember": gang.minimum, "minTaskMember": gang.minima}
            yield manifest(VOLCANO, "PodGroup", name, spec=spec)
    budget = {"selector": {"matchLabels": {"covered": "True"}}, "maxUnavailable": case.budget}
    yield manifest("policy/v1", "PodDisruptionBudget", "budget", spec=budget)
    if case.quota is not None:
        yield _queue_file(case.quota)
    for each in case.running:
        yield from _running(each)
    for number, ask in enumerate(case.members):
        pod, *others = _pod(f"m{number}", ask, "new", "p.a", PRIORITY)
        if case.topology:
            pod["metadata"]["annotations"]["kueue.x-k8s.io/podset-required-topology"] = ZONE
        if ask.claim:
            count, model, one_numa = ask.claim
            where = model and f'{claims.attribute("model")} == "{model}"'
            same = [claims.same("numa")] * one_numa
            yield claims.claim(f"m{number}", claims.request("r", count, where), constraints=same)
        yield from (pod, *others)


def _node(case, node):
    cards = [
        shares.card(f"{node.name}-{n}", CARD_MEMORY, count=CARD_SLOTS) for n in range(node.cards)
    ]
    counted = {shares.GPU: str(node.gpus)} if node.gpus else {}
    document = shares.card_node(node.name, *cards, labels={ZONE: node.zone}, resources=counted)
    document["status"]["allocatable"]["cpu"] = str(node.cpu)
    if node.static:
        rules = machines.static(policy="single-numa-node", reserved="0")
        pinned = (each for each in case.running if each.node is node and each.choice.cpus)
        held = {it.name: {"main": ",".join(map(str, it.choice.cpus))} for it in pinned}
        layout = machines.machine(2, 2, 8, threads=1)
        document["metadata"]["annotations"] |= machines.annotations(layout, rules, held)
    yield document
    yield storage.csi_node(node.name, node.attachable or None)
    if node.devices:
        traits = ({"model": model, "numa": numa} for model, numa in node.devices)
        yield claims.resource_slice(
            [claims.device(f"d{n}", it) for n, it in enumerate(traits)], node.name
        )
    for number, size in enumerate(node.disks):
        volume = storage.volume(f"{node.name}-{number}", f"{size}Gi", on=node.name)
        volume["spec"]["local"] = {"path": volume["spec"].pop("csi")["volumeHandle"]}
        yield volume


def _running(running):
    name, node, choice = running.name, running.node.name, running.choice
    pod, *others = _pod(name, running.ask, "old", running.queue, running.priority)
    pod["spec"]["nodeName"], pod["status"] = node, {"phase": "Running"}
    pod["metadata"]["creationTimestamp"] = f"2026-01-{running.born:02}T00:00:00Z"
    pod["metadata"]["labels"]["covered"] = str(running.covered)
    if share := running.ask.share:
        record = f"{node}-{choice.card},NVIDIA,{share[0]},{share[1]}:;"
        pod["metadata"]["annotations"][shares.RECORD] = record
    if choice.devices:
        yield claims.held(name, *(f"d{n}" for n in choice.devices), node=node, pods=[name])
    yield from (pod, *others)


def _pod(name, ask, gang, queue, priority):
    size = {"cpu": str(ask.cpu), "memory": f"{ask.memory}Gi"}
    cards = shares.gpu(*ask.share) if ask.share else {shares.GPU: ask.gpus} if ask.gpus else {}
    labels = {"app": ask.app, "queue": f"root.{queue}", "applicationId": gang if ask.role else name}
    pod = objects.pod(
        name,
        **size,
        resources=cards | (size if ask.pinned else {}),
        labels=labels,
        priority=priority,
    )
    spec, notes = pod["spec"], {}
    spec["containers"][0]["resources"]["requests"] |= cards
    spec["containers"][0]["ports"] = [{"hostPort": 80, "containerPort": 80}] * ask.port
    spec["resourceClaims"] = [{"name": "gpus", "resourceClaimName": name}] * bool(ask.claim)
    mounted = [f"{name}-disk"] * bool(ask.disk) + [f"{name}-data"] * ask.attaches
    spec["volumes"] = [{"name": it, "persistentVolumeClaim": {"claimName": it}} for it in mounted]
    if ask.shuns:
        term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": ask.shuns}}}
        spec["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        }
    if ask.spread:
        rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [
            rule | {"labelSelector": {"matchLabels": {"app": "job"}}}
        ]
    if ask.role:
        notes = {"scheduling.k8s.io/group-name": gang, "volcano.sh/task-spec": ask.role}
    pod["metadata"] |= {"uid": name, "annotations": notes}
    yield pod
    if ask.disk:
        yield storage.claim(f"{name}-disk", f"{ask.disk}Gi")
    if ask.attaches:
        yield from storage.bound(f"{name}-data")


def _queue_file(quota):
    def queue(path, most=0, more=""):
        bounds = {"guaranteed": quota[path], "max": most}
        amounts = ", ".join(f"{kind}: {{vcore: {cpus}}}" for kind, cpus in bounds.items() if cpus)
        return f"{{name: {path[-1]}, resources: {{{amounts}}}, {more}}}"

    parent = queue("p", quota["max"], f"queues: [{queue('p.a')}, {queue('p.b')}]")
    data = {"queues.yaml": tree(f"{parent}, {queue('c')}", rules="{name: provided}")}
    return manifest("v1", "ConfigMap", "yunikorn-configs", {"namespace": "yunikorn"}, data=data)
