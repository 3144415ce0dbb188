"""How long a large cluster dump takes to load, and in how much memory, beside plain parsers.

    python benchmarks/load.py [--scale 0.1] [--only json,yaml]

At scale 1 the dump holds 5,000 nodes and 50,000 pods in 100 shapes, laid out as kubectl prints
them. Every measurement runs in a process of its own.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import yaml

NODES, PODS, SHAPES = 5_000, 50_000, 100
PYYAML_SAMPLE = 0.02  # PyYAML would need minutes and ten gigabytes for the whole dump
STAMP = "2025-03-14T09:26:53Z"

# case: format, encoding, line end
CASES = {
    "json": ("json", "utf-8", "\n"),
    "json-powershell": ("json", "utf-16", "\r\n"),
    "yaml": ("yaml", "utf-8", "\n"),
    "yaml-powershell": ("yaml", "utf-16", "\r\n"),
    "yaml-stream": ("stream", "utf-8", "\n"),
}


def node():
    room = {"cpu": "96", "ephemeral-storage": "1843269236Ki", "hugepages-2Mi": "0"}
    room |= {"memory": "1056298988Ki", "nvidia.com/gpu": "8", "pods": "110"}
    conditions = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
            "creationTimestamp": STAMP,
            "labels": {
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/hostname": "NODE_",
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": "p4d.24xlarge",
                "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB",
                "topology.kubernetes.io/zone": "ZONE_",
            },
            "name": "NODE_",
            "resourceVersion": "81234567",
            "uid": "UID_",
        },
        "spec": {"podCIDR": "10.244.0.0/24", "providerID": "aws:///ZONE_/NODE_"},
        "status": {
            "addresses": [{"address": "IP_", "type": "InternalIP"}],
            "allocatable": room,
            "capacity": dict(room),
            "conditions": [
                {
                    "lastHeartbeatTime": STAMP,
                    "lastTransitionTime": STAMP,
                    "message": f"kubelet reports that {name} is {status.lower()}",
                    "reason": f"Kubelet{name}",
                    "status": status,
                    "type": name,
                }
                for name, status in (conditions | {"Ready": "True"}).items()
            ],
            "images": [
                {"names": [digest(f"image-{n}"), image(f"image-{n}")], "sizeBytes": 123456789 + n}
                for n in range(25)
            ],
            "nodeInfo": {"bootID": "UID_", "kubeletVersion": "v1.34.3", "osImage": "Ubuntu 24.04"},
        },
    }


def image(name):
    return f"registry.example.com/platform/{name}:v1.12.3"


def digest(name):
    return f"registry.example.com/platform/{name}@sha256:{'5f70bf18' * 8}"


def container(name, requests):
    field = {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}
    return {
        "args": ["--config=/etc/app/config.yaml", "--port", "8080"],
        "command": ["/bin/sh", "-c", 'set -e\nulimit -n 65536\nexec /app/run "$@"\n'],
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(5)]
        + [{"name": "POD", "valueFrom": field}],
        "image": image(name),
        "imagePullPolicy": "IfNotPresent",
        "name": name,
        "ports": [{"containerPort": 8080, "name": name, "protocol": "TCP"}],
        "resources": {"limits": dict(requests), "requests": requests},
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "volumeMounts": [
            {"mountPath": "/etc/app", "name": "config"},
            {"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": "TOKEN_"},
        ],
    }


def container_status(name):
    return {
        "containerID": "containerd://UID_",
        "image": image(name),
        "imageID": digest(name),
        "lastState": {},
        "name": name,
        "ready": True,
        "restartCount": 0,
        "started": True,
        "state": {"running": {"startedAt": STAMP}},
    }


def pod(shape):
    app = f"app-{shape}"
    requests = {"cpu": f"{250 + 50 * shape}m", "memory": f"{1 + shape % 16}Gi"}
    if shape % 5 == 0:
        requests["nvidia.com/gpu"] = "1"
    owner = {"apiVersion": "apps/v1", "blockOwnerDeletion": True, "controller": True}
    owner |= {"kind": "ReplicaSet", "name": f"{app}-7d9f8b6c5", "uid": str(uuid.UUID(int=shape))}
    token = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
    ]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "annotations": {
                "description": "Serves one shard of the ranking model to the search front end, "
                "and is restarted whenever its configuration changes",
                "prometheus.io/scrape": "true",
            },
            "creationTimestamp": STAMP,
            "generateName": f"{app}-7d9f8b6c5-",
            "labels": {"app": app, "pod-template-hash": "7d9f8b6c5"},
            "name": f"{app}-7d9f8b6c5-SUFFIX_",
            "namespace": f"team-{shape % 10}",
            "ownerReferences": [owner],
            "resourceVersion": "81234567",
            "uid": "UID_",
        },
        "spec": {
            "containers": [
                container("main", requests),
                container("proxy", {"cpu": "100m", "memory": "128Mi"}),
            ],
            "dnsPolicy": "ClusterFirst",
            "nodeName": "NODE_",
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "preemptionPolicy": "PreemptLowerPriority",
            "priority": 0,
            "restartPolicy": "Always",
            "schedulerName": "default-scheduler",
            "securityContext": {},
            "serviceAccountName": "default",
            "terminationGracePeriodSeconds": 30,
            "tolerations": [
                {"effect": "NoExecute", "key": key, "operator": "Exists", "tolerationSeconds": 300}
                for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
            ],
            "volumes": [
                {"configMap": {"defaultMode": 420, "name": app}, "name": "config"},
                {"name": "TOKEN_", "projected": {"defaultMode": 420, "sources": token}},
            ],
        },
        "status": {
            "conditions": [
                {"lastProbeTime": None, "lastTransitionTime": STAMP, "status": "True", "type": name}
                for name in ("Initialized", "Ready", "ContainersReady", "PodScheduled")
            ],
            "containerStatuses": [container_status("main"), container_status("proxy")],
            "hostIP": "IP_",
            "phase": "Running",
            "podIP": "IP_",
            "qosClass": "Guaranteed",
            "startTime": STAMP,
        },
    }


class KubectlDumper(yaml.SafeDumper):
    def represent_str(self, data):
        style = "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


KubectlDumper.add_representer(str, KubectlDumper.represent_str)


def printed(value, layout):
    if layout == "json":
        return textwrap.indent(json.dumps(value, indent=4), " " * 8)
    if layout == "yaml":
        return yaml.dump([value], Dumper=KubectlDumper)
    return yaml.dump(value, Dumper=KubectlDumper)


def objects(layout, scale) -> Iterator[str]:
    """Each shape is printed once; its copies differ in what a cluster makes unique."""
    chance = random.Random(0)
    nodes, pods = max(1, round(NODES * scale)), round(PODS * scale)
    shapes = [printed(pod(shape), layout) for shape in range(SHAPES)]
    templates = [printed(node(), layout)] * nodes + chance.choices(shapes, k=pods)
    for number, template in enumerate(templates):
        unique = {
            "NODE_": f"node-{number % nodes}",
            "ZONE_": f"zone-{number % 3}",
            "UID_": str(uuid.UUID(int=chance.getrandbits(128))),
            "IP_": f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}",
            "SUFFIX_": f"{number:05x}",
            "TOKEN_": f"kube-api-access-{number:05x}",
        }
        for placeholder, value in unique.items():
            template = template.replace(placeholder, value)
        yield template


def write_dump(path, case, scale):
    layout, encoding, newline = CASES[case]
    head, between, tail = {
        "json": (
            '{\n    "apiVersion": "v1",\n    "items": [\n',
            ",\n",
            '\n    ],\n    "kind": "List"\n}\n',
        ),
        "yaml": ("apiVersion: v1\nitems:\n", "", "kind: List\n"),
        "stream": ("", "---\n", ""),
    }[layout]
    with path.open("w", encoding=encoding, newline=newline) as file:
        for number, text in enumerate(objects(layout, scale)):
            file.write((between if number else head) + text)
        file.write(tail)


def with_berth(path):
    from berth.formats.files import manifests

    loaded = manifests.load([path])
    return len(loaded.nodes) + len(list(loaded.pods(loaded.nodes)))


def with_json(path):
    return len(json.loads(path.read_bytes())["items"])


def with_pyyaml(path):
    return len(yaml.load(path.read_bytes(), yaml.CSafeLoader)["items"])


LOADERS = {"berth": with_berth, "json": with_json, "PyYAML": with_pyyaml}


def measure_here(loader, path):
    wall, cpu = time.perf_counter(), time.process_time()
    count = LOADERS[loader](Path(path))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([count, wall, cpu, peak / (2**20 if sys.platform == "darwin" else 2**10)]))


def report(case, loader, path):
    command = [sys.executable, __file__, "--measure", loader, str(path)]
    count, wall, cpu, peak = json.loads(subprocess.check_output(command))
    size = path.stat().st_size / 1e6
    figures = f"{count:9,}{size:8.0f}{wall:8.2f}{cpu:8.2f}{size / cpu:8.1f}{peak:10.0f}"
    print(f"{case:17}{loader:8}{figures}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--only", default=",".join(CASES), help="default: %(default)s")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure_here(*options.measure)
        return
    print(f"{'case':17}{'loader':8}  objects      MB  wall s   CPU s    MB/s  peak MiB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "dump")
        for case in options.only.split(","):
            write_dump(path, case, options.scale)
            report(case, "berth", path)
            if case == "json":
                report(case, "json", path)
            elif case == "yaml":
                write_dump(path, case, min(options.scale, PYYAML_SAMPLE))
                report("yaml (sample)", "PyYAML", path)


if __name__ == "__main__":
    main()
