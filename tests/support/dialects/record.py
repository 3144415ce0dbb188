"""Runs a real scheduler on each scenario, and writes down what every queue gets.

    python -m tests.support.dialects.record volcano|kai SCHEDULER CRDS FIRST_SEED COUNT

SCHEDULER is its binary, and CRDS the folder of its definitions. This process stands in for
kubelet and for KAI's binder. The answers are merged into `tests/queues/recorded/`.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import urllib3
import yaml

from tests.support.control_plane import ControlPlane, encoded, free_ports, path_of
from tests.support.dialects.scenarios import GPU, NAMESPACE, SCENARIOS
from tests.support.processes import Child, wait_for

RECORDED = Path(__file__).parents[2] / "queues" / "recorded"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
BIND_REQUESTS = f"/apis/scheduling.run.ai/v1alpha2/namespaces/{NAMESPACE}/bindrequests"
QUIET_CYCLES = 6
# The series of each queue's share of GPUs, with its unit.
SERIES = {
    "volcano": (
        rf'volcano_queue_deserved_scalar_resources{{queue_name="(\w+)",resource="{GPU}"}}',
        1000,
    ),
    "kai": (
        r'kai_queue_fair_share_gpu{[^}]*queue_name="(\w+)"[^}]*}',
        1,
    ),
}


def stored_key(document):
    """Objects go straight into etcd, so that they keep their times, UIDs and statuses."""
    parts = path_of(document).split("/")
    plural = {"nodes": "minions"}.get(parts[-2], parts[-2])
    group = document["apiVersion"].partition("/")[0]
    prefix = [] if group in ("v1", "scheduling.k8s.io") else [group]
    place = filter(None, (document["metadata"].get("namespace"), parts[-1]))
    return encoded("/".join(("/registry", *prefix, plural, *place)).encode())


def transact(cluster, requests):
    for start in range(0, len(requests), 100):
        cluster.ask_etcd("txn", success=requests[start : start + 100])


def flags_of(dialect, scenario, folder, port):
    if dialect == "kai":
        return [f"--plugin-server-port={free_ports(1)[0]}", "--qps=1000", "--v=1"]
    (config := folder / "conf" / "scheduler.conf").parent.mkdir(exist_ok=True)
    config.write_text(scenario.config)
    return [
        f"--scheduler-conf={config}",
        "--enable-metrics",
        "--leader-elect=false",
        "--cache-dumper=false",
    ]


def carry_out(api, dialect):
    """Bind, start and end pods. Returns those that are left, and whether any changed."""
    pods, changed = {pod["metadata"]["name"]: pod for pod in api.items(PODS)}, False
    for request in api.items(BIND_REQUESTS) if dialect == "kai" else ():
        name, node = request["spec"]["podName"], request["spec"]["selectedNode"]
        if name in pods and not pods[name]["spec"].get("nodeName"):
            binding = {"metadata": {"name": name}, "target": {"name": node}}
            api.request("POST", f"{PODS}/{name}/binding", binding)
            changed = True
    for name, pod in pods.items():
        if pod["metadata"].get("deletionTimestamp"):
            api.delete(f"{PODS}/{name}")
            changed = True
        elif pod["spec"].get("nodeName") and pod["status"]["phase"] != "Running":
            api.patch(f"{PODS}/{name}/status", {"status": {"phase": "Running"}})
            changed = True
    return pods, changed


def answer(cluster, dialect, binary, scenario):
    share, unit = SERIES[dialect]
    (port,), keys = free_ports(1), list(map(stored_key, scenario.objects))
    values = (encoded(json.dumps(each).encode()) for each in scenario.objects)
    transact(
        cluster,
        [{"request_put": {"key": k, "value": v}} for k, v in zip(keys, values, strict=True)],
    )
    flags = [f"--listen-address=127.0.0.1:{port}", "--schedule-period=40ms"]
    command = [binary, *flags, *flags_of(dialect, scenario, cluster.folder, port)]
    environment = {
        **os.environ,
        "KUBECONFIG": str(cluster.kubeconfig),
        "DEBUG_SOCKET_DIR": str(cluster.folder),
    }
    command += [f"--kubeconfig={cluster.kubeconfig}"] * (dialect == "volcano")

    def metrics():
        try:
            return urllib3.request(
                "GET", f"http://127.0.0.1:{port}/metrics", retries=False
            ).data.decode()
        except urllib3.exceptions.HTTPError:
            return ""

    def cycles():
        scheduler.assert_running()
        if dialect == "kai":
            return scheduler.log.read_text().count("End scheduling")
        found = re.search(
            r"^volcano_e2e_scheduling_latency_milliseconds_count (\d+)", metrics(), re.M
        )
        return int(found[1]) if found else 0

    (log := cluster.folder / "scheduler.log").write_text("")
    with Child(command, log, env=environment) as scheduler:
        quiet, last = 0, 0
        while quiet < QUIET_CYCLES:
            last = wait_for("a cycle", lambda last=last: (now := cycles()) > last and now)
            pods, changed = carry_out(cluster.api, dialect)
            quiet = 0 if changed else quiet + 1
        # KAI empties its series at the start of each cycle.
        text = max((metrics() for _ in range(5)), key=len)
    for request in cluster.api.items(BIND_REQUESTS) if dialect == "kai" else ():
        keys.append(stored_key(request))
    transact(cluster, [{"request_delete_range": {"key": key}} for key in keys])
    shares = {
        name: round(float(it) / unit, 3) for name, it in re.findall(rf"^{share} (\S+)", text, re.M)
    }
    return {
        "shares": {name: amount for name, amount in shares.items() if amount and name != "root"},
        "running": " ".join(sorted(name for name, it in pods.items() if "nodeName" in it["spec"])),
        "evicted": " ".join(sorted(scenario.pods.keys() - pods.keys())),
    }


def main(dialect, binary, crds, first, count):
    path = RECORDED / f"{dialect}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    answers = {each["seed"]: each for each in map(json.loads, lines)}
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as cluster:
        for file in sorted(Path(crds).glob("*.yaml")):
            if not re.search("jobs|configs|schedulingshards", file.name):
                cluster.api.create(yaml.safe_load(file.read_text()))
        for seed in range(int(first), int(first) + int(count)):
            answers[seed] = {
                "seed": seed,
                **answer(cluster, dialect, binary, SCENARIOS[dialect](seed)),
            }
            rows = (json.dumps(answers[each], separators=(",", ":")) for each in sorted(answers))
            path.write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
