"""Documents, and the files that configure Berth."""

import subprocess
from functools import partial

from benchmarks import load
from benchmarks.limits.cases import MIB, Case, padded, plan, rows
from berth.formats.documents import read
from berth.formats.kubelet.config_files import with_flags
from berth.formats.kubelet.kubelet import Configuration
from berth.kube.api import find_access
from berth.kube.api.kubeconfig import read_file
from berth.machine import podresources
from berth.model.protobuf import POD_RESOURCES

MISSPELT_POD = (
    "---\napiVersion: v1\nkind: Pod\nmetadata: {{name: p{0}}}\n"
    "spec: {{nodeselector: {{}}, containers: [{{name: c{0}}}]}}\n"
)
KUBECONFIG = "current-context: c0\ncontexts: [{name: c0, context: {cluster: c0}}]\nclusters:\n"
CLUSTER = "- {{name: c{}, cluster: {{server: 'https://127.0.0.1'}}}}\n"
ONE_CLUSTER = KUBECONFIG + CLUSTER.format(0)
GATE = "--feature-gates=G{:014}=true\n"


def documents(path):
    return sum(1 for _ in read([path]))


def piped(path):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        return documents(f"/dev/fd/{cat.stdout.fileno()}")


def kubeconfig(path):
    find_access(path)


def named_file(path):
    return len(read_file(path))


def kubelet_flags(path):
    return with_flags(Configuration(), [path]).cpu_manager_policy


def pod_resources(path):
    podresources.decode(path.read_bytes())


def spacious_json(size):
    return padded('[{"kind": "A"}]', size, " " * 1024)


def long_yaml(size):
    return padded("kind: A\na: |\n", size, f" {'x' * 1022}\n")


def long_json(size):
    return '{"kind": "A", "a": "'.ljust(size - 2, "x") + '"}'


def aliased(size):
    return f"kind: A\na: &a {'x' * 1020}\nb: [{'*a,' * (size // 1024)}]\n"


def aliased_in_mebibytes(factor):
    """Of two mebibytes, so that the factor allows more than the fixed amount."""
    return padded(aliased(factor * 2 * MIB), 2 * MIB)


def many_flags(size):
    gates = rows("", GATE, size // len(GATE.format(0)) - 1)
    return f"{gates}--cpu-manager-policy=static".ljust(size)


def dump(layout, pods):
    items = load.objects(layout, pods / load.PODS)
    return "kind: List\nitems:\n" + "".join(items) if layout == "yaml" else "\n".join(items)


def allocatable(devices):
    entries = [{"resource_name": "a/b", "device_ids": [str(n)]} for n in range(devices)]
    return POD_RESOURCES.encode("AllocatableResourcesResponse", devices=entries)


LIMITS = [
    Case("file", 2048 * MIB, spacious_json, documents, "2048 MiB", slow=True),
    Case("pipe", 2048 * MIB, spacious_json, piped, "2048 MiB", slow=True),
    Case("YAML object", 32 * MIB, long_yaml, documents, "32 MiB", 64, slow=True),
    Case("JSON object", 32 * MIB, long_json, documents, "32 MiB", slow=True),
    Case("JSON nesting", 200, lambda n: '{"a":' * n + "1" + "}" * n, documents, "200 levels"),
    Case("YAML nesting", 200, lambda n: "{a: " * n + "1" + "}" * n, documents, "200 levels"),
    Case("aliases", 8 * MIB, aliased, documents, "aliases expand", 1024),
    Case(
        "aliases of a large file", 10, aliased_in_mebibytes, documents, "aliases expand", slow=True
    ),
    Case("kubeconfig", 16 * MIB, partial(padded, ONE_CLUSTER), kubeconfig, "16 MiB", slow=True),
    Case("kubeconfig's named file", 16 * MIB, partial(padded, ""), named_file, "16 MiB"),
    Case("kubelet's flags", MIB, many_flags, kubelet_flags, "limit of 1 MiB", works="static"),
]

GROWTH = [
    Case("dump, JSON", 500, partial(dump, "json"), plan),
    Case("dump, YAML", 500, partial(dump, "yaml"), plan),
    Case("hand-written pods", 1000, partial(rows, "", MISSPELT_POD), plan),
    Case("a long YAML line", 100_000, lambda n: "-" * n + ": [", documents),
    Case("kubeconfig's clusters", 1000, partial(rows, KUBECONFIG, CLUSTER), kubeconfig),
    Case("kubelet's devices", 5000, allocatable, pod_resources),
]
