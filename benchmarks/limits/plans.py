"""Workloads, and what else only a plan reads."""

import json
from functools import partial

from benchmarks.limits.cases import Case, cluster, node, plan
from berth.formats.files.manifests import load
from tests.support.manifests import bare_pod, container, template, workload

TOP = {"apiVersion": "v1", "kind": "Pod", "name": "top"}


def grown(path):
    """The input's one pod is named for the number of nodes to add."""
    count = int(json.loads(path.read_text())[1]["metadata"]["name"])
    return plan(path, add_nodes=count, like="n")


def first_pod(path):
    loaded = load([path])
    return loaded.pods(loaded.nodes)[0]


def amount(path):
    pod = first_pod(path)
    counted = pod.demand.resources["memory"]
    return plan(path), "as written" if str(counted) == pod.name else f"counts as {counted:,}"


def owner(path):
    return plan(path), f"owned by {first_pod(path).owner.name}"


def deployments(pods, each=250_000):
    sizes = [min(each, pods - start) for start in range(0, pods, each)]
    made = partial(workload, "apps/v1", "Deployment", template=template())
    return cluster(*(made(f"d{n}", replicas=size) for n, size in enumerate(sizes)))


def daemons(nodes):
    return cluster(bare_pod(str(nodes)), workload("apps/v1", "DaemonSet", template=template()))


def hungry(amount):
    return cluster(bare_pod(str(amount), containers=[container(requests={"memory": str(amount)})]))


def owners(length):
    def link(n):
        above = TOP | {"name": f"p{n + 1}"} if n + 1 < length else TOP
        return bare_pod(f"p{n}", {"ownerReferences": [above]})

    return cluster(*map(link, range(length)))


def misspelt(count):
    return cluster(*(bare_pod(f"p{n}", nodeselector={"pool": str(n)}) for n in range(count)))


def budgeted(count):
    def pair(n):
        labels = {"app": f"a{n}"}
        budget = workload(
            "policy/v1", "PodDisruptionBudget", f"b{n}", selector={"matchLabels": labels}
        )
        return budget, bare_pod(f"p{n}", {"labels": labels}, nodeName="n")

    return cluster(*(each for n in range(count) for each in pair(n)))


def job_set(count):
    jobs = [{"name": f"j{n}", "template": {"spec": {"template": template()}}} for n in range(count)]
    return cluster(workload("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=jobs))


def labelled(count):
    return json.dumps(node(labels={f"k{n}": "v" for n in range(count)}))


LIMITS = [
    Case(
        "pods of a workload",
        250_000,
        lambda n: deployments(n, n),
        plan,
        "is 250,000",
        works="placed: 250,000",
        slow=True,
    ),
    Case(
        "pods of all workloads",
        1_000_000,
        deployments,
        plan,
        "1,000,000 pods, the limit",
        works="placed: 1,000,000",
        slow=True,
    ),
    Case("added nodes", 50_000, daemons, grown, "0 to 50,000", works="placed: 50,002", slow=True),
    Case("an amount", 2**63 - 1, hungry, amount, f"counts as {2**63 - 1:,}", works="as written"),
    Case("a chain of owners", 32, owners, owner, "owned by p32", works="owned by top"),
    Case("warnings", 200, misspelt, plan, "1 more warnings are left out"),
]

GROWTH = [
    Case("replicas", 5000, deployments, plan),
    Case("workloads", 300, partial(deployments, each=1), plan),
    Case("a JobSet's jobs", 300, job_set, plan),
    Case("a chain of owners", 300, owners, plan),
    Case("disruption budgets", 300, budgeted, plan),
    Case("a node's labels", 5000, labelled, plan),
    Case("added nodes", 1000, daemons, grown),
]
