"""Every parser that Berth wrote: valid samples, how to change them, and the errors it may raise.

A reader may also assert what must hold of its result, such as that a writer's text reads back.
"""

import base64
import gzip
import io
import json
import socket
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec
import yaml

import berth
from berth.cli import main
from berth.engine.core import Engine
from berth.engine.messages import NamespaceSeen, NodeSeen, Placed, PodSeen, QueuesSeen
from berth.fit.claims import selectors
from berth.formats import usage
from berth.formats.budgets import read_budgets
from berth.formats.documents import read
from berth.formats.documents.exact_yaml import Loader
from berth.formats.documents.fast_yaml import Converter
from berth.formats.documents.reader import documents_in
from berth.formats.documents.text import Span, Text
from berth.formats.errors import InputError
from berth.formats.gangs.conventions import RESERVATION, read_reservation, write_reservation
from berth.formats.hami import config, locks, registration
from berth.formats.kubelet import config_files, kubelet
from berth.formats.kubelet.annotations import to_details
from berth.formats.kubernetes import schema
from berth.formats.objects.nodes import to_namespace, to_node
from berth.formats.objects.pods import PodReader
from berth.formats.slurm.request import Options, Site, read_request
from berth.formats.slurm.script import read_script
from berth.formats.traces.jobs import trace_of
from berth.formats.traces.kinds import read_log
from berth.formats.traces.machines import of_shape
from berth.formats.traces.openb import read_openb
from berth.formats.traces.swf import read_swf
from berth.formats.traces.trace import lines_of
from berth.formats.webhook import review
from berth.formats.webhook.policy import Policy, Reach
from berth.formats.workloads.changes import pod_templates
from berth.formats.yunikorn import stand_ins, submissions, task_groups
from berth.formats.yunikorn.config_maps import CONFIG_MAP_NAMES, ConfigMap
from berth.formats.yunikorn.reader import read_path, read_text
from berth.host.ipc import protocol
from berth.host.ipc.channel import Channel, framed
from berth.host.jobs.values import CallerContext, Command, Dependency, HostError, JobSpec, NewJob
from berth.host.manifests.reader import read_jobs
from berth.host.volumes.claims import ClaimRegistry
from berth.kube.api import ApiError, kubeconfig, protobuf
from berth.kube.api.errors import ConfigError
from berth.kube.selectors import parse_selector
from berth.machine import checkpoints, mounts, podresources
from berth.model import cpusets, go_text, quantities, times, versions
from berth.model.devices import Attribute, Capacity, Device
from berth.model.frozen import FrozenMap
from berth.model.protobuf import KUBERNETES, POD_RESOURCES
from berth.model.usage_report import TooLong, summarise
from berth.model.vendors import VENDORS
from berth.offline.replay.replaying import replay
from tests.fuzz.mutation import (
    mutate_bytes,
    mutate_objects,
    mutate_string,
    mutate_text,
    mutate_value,
)
from tests.fuzz.runner import check_message
from tests.support.documents import BULK
from tests.support.manifests import bare_pod, manifest

SEEDS = Path(__file__).parent / "seeds"
NOW = 1_735_689_610.0
"""Just after the times in the seeds."""


class Target(NamedTuple):
    read: Callable[[Any], object]
    seeds: Sequence[Any]
    errors: tuple[type[Exception], ...] = ()
    mutate: Callable[..., Any] = mutate_string
    quick: int = 150
    """How many cases the test suite tries."""


def text_of(name):
    return (SEEDS / f"{name}.yaml").read_text()


def objects_of(*names):
    documents = (d for name in names for d in read([SEEDS / f"{name}.yaml"]))
    return [msgspec.json.decode(each.json) for each in documents]


@cache
def _folder():
    return tempfile.TemporaryDirectory()


def saved(content, name="input"):
    path = Path(_folder().name, name)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def as_text_or_yaml(chance, text):
    if chance.random() < 0.5:
        return mutate_text(chance, text)
    return yaml.dump(
        mutate_value(chance, yaml.load(text, yaml.CSafeLoader)), None, yaml.CSafeDumper
    )


# Documents


def _values(data):
    documents = documents_in(Text.read("input", io.BytesIO(data)))
    return [(each.decode(dict[str, Any]), each.line(("spec", "containers"))) for each in documents]


def small_and_large_agree(text):
    """A large file is cut into items, and offered to the fast parser."""
    text = text.removesuffix("\n") + "\n"
    small = _values(text.encode())
    if not text.lstrip().startswith(("{", "[")):
        large = _values(f"{text}---\n{BULK}".encode())
        assert [value for value, _ in large] == [value for value, _ in small]


def fast_and_exact_agree(source):
    text = Text("input", bytearray(source.encode()))
    span = Span(text, 0, len(text.data))
    if fast := Converter().convert(span):
        assert repr(json.loads(fast)) == repr(Loader(text).load(span))


def plan_objects(objects):
    berth.plan(saved(json.dumps(objects)), compact=True).to_json()


def explain_objects(objects):
    berth.explain(saved(json.dumps(objects))).to_json()


def plan_with_queues(text):
    berth.plan(ANNOTATED, queues=saved(text)).to_json()


def plan_with_history(parts):
    """Damage inside the packing, which gzip's checksum would otherwise catch first."""
    stored = []
    for number, part in enumerate(parts):
        packed = base64.b64encode(gzip.compress(json.dumps(part).encode())).decode()
        marks = {"labels": {usage.LABEL: "u"}}
        stored.append(
            manifest("v1", "ConfigMap", f"u{number}", marks, binaryData={usage.KEY: packed})
        )
    berth.plan(ANNOTATED, stored, queues=saved(_OVER_TIME)).to_json()


def plan_with_config_map(text):
    config_map = manifest("v1", "ConfigMap", "hami", data={config.KEY: text})
    berth.plan(ANNOTATED, config_map).to_json()


# What a live scheduler reads. An API server lets any annotation through.


def mutate_annotations(chance, objects):
    objects = json.loads(json.dumps(objects))
    maps = [each["metadata"].setdefault("annotations", {}) for each in objects]
    for _ in range(chance.choice((1, 1, 2))):
        places = [(each, key) for each in maps for key in each]
        [(home, key)] = chance.choices(
            places, [min(len(each[key]), 500) + 20 for each, key in places]
        )
        changed = mutate_string(chance, home[key]) if chance.random() < 0.9 else home[key]
        (home if chance.random() < 0.8 else chance.choice(maps))[key] = changed
    return objects


def others_are_still_placed(objects):
    engine, reader, decisions = Engine(), PodReader(), []
    spare = manifest("v1", "Node", "spare", {"labels": {"own": "yes"}})
    spare["status"] = {"allocatable": {"pods": "1000000"}}
    bystander = bare_pod("bystander", {"namespace": "other"}, nodeSelector={"own": "yes"})
    events = [QueuesSeen(_queues() if len(json.dumps(objects)) % 2 else None)]
    for each in (spare, *objects, bystander):
        annotations = each["metadata"].get("annotations", {})
        if each["kind"] == "Namespace":
            events.append(NamespaceSeen(to_namespace(msgspec.convert(each, schema.Namespace))))
        elif each["kind"] == "Node":
            events.append(NodeSeen(to_node(msgspec.convert(each, schema.Node), VENDORS, NOW)))
            registration.handshake_requests(annotations, VENDORS, NOW)
            for lock in locks.read_locks(annotations):
                locks.judge(lock, "n1", None, NOW, idle=True)
        else:
            stored = msgspec.convert(each, schema.Pod)
            events.append(PodSeen(pod := reader.read(stored)))
            locks.claimant(stored)
            msgspec.json.encode(stand_ins.manifest("stand-in", "executor", pod, stored, ""))
    for event in events:
        decisions += engine.handle(event, NOW)
    for now in (NOW, NOW + 100, NOW + 1000):
        decisions += engine.decide(now)
        while engine.busy:
            decisions += engine.decide(now)
    engine.check()
    assert "bystander" in [each.pod.name for each in decisions if isinstance(each, Placed)]


@cache
def _queues():
    return read_text(text_of("queues")).config


def answer_review(body):
    settings = {name: ConfigMap(name) for name in CONFIG_MAP_NAMES}
    policy = Policy("default", Reach(cards=True), config_maps=settings)
    request = review.read_request(body.encode())
    msgspec.json.encode(review.review(request, policy, mutating=True))


def _review_of(written):
    request = {"uid": "1", "kind": {"kind": written["kind"]}, "userInfo": {"username": "ada"}}
    name = written["metadata"]["name"]
    return json.dumps({"request": request | {"name": name, "object": written}})


def judge_device(expression):
    attributes = {"model": Attribute("string", "a100"), "v": Attribute("version", "1.2.3-rc.1")}
    capacity = {"memory": Capacity(2**40)}
    device = Device("gpu", "n1", FrozenMap(attributes), FrozenMap(capacity))
    assert isinstance(selectors.Selector(expression).judge("d", device), bool | str)


# Small notations


def round_trip(read, write):
    def check(text):
        if (value := read(text)) is not None:
            assert read(write(value)) == value

    return check


def selector_reads_back(text):
    if (selector := parse_selector(text)).requirements:
        assert parse_selector(str(selector)) == selector


def _parameters(command):
    """Of every command. Paths and files are Click's own types."""
    yield from (p for p in command.params if not isinstance(p.type, click.Path | click.File))
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from _parameters(command.get_command(None, name))


@cache
def _value_types():
    return [each.type for each in _parameters(main) if type(each.type).__name__ == "FuncParamType"]


def convert_option(text):
    for type_ in _value_types():
        try:
            type_.convert(text, None, None)
        except click.BadParameter as error:
            check_message(error)


# Files and sockets of a machine


def kubelet_rules(text):
    configuration = config_files.read_configuration([saved(text)])
    machine, _ = to_details(NODES[1]["metadata"]["annotations"])
    try:
        kubelet.to_rules(configuration, machine.topology)
    except ValueError as error:
        raise InputError("kubelet", None, str(error)) from None


def read_checkpoints(texts):
    names = checkpoints.Files._fields
    checkpoints.read_checkpoints(checkpoints.Files(*map(saved, texts, names)))


def one_of_several(chance, texts):
    at = chance.randrange(len(texts))
    return [mutate_string(chance, text) if n == at else text for n, text in enumerate(texts)]


def receive_request(data):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(len(data).to_bytes(4) + data)
        envelope = Channel(ours, protocol.Envelope).receive()
    request = msgspec.msgpack.decode(envelope.request, type=protocol.Request)
    again = msgspec.msgpack.decode(protocol.enveloped(request).request, type=protocol.Request)
    assert framed(again) == framed(request)


def _as_saved(text):
    return lines_of(Text.read("input", io.BytesIO(text.encode(errors="surrogatepass"))))


def replay_openb(texts):
    trace = read_openb(*map(_as_saved, texts))
    if trace.capacity:
        _replay_start(trace)


def replay_swf(text):
    _replay_start(read_swf(_as_saved(text)))


def replay_log(text):
    log = read_log(_as_saved(text))
    spans = [span for record in log.records for span in record.spans()]
    assert all(span.start <= span.end and min(span.amounts) >= 0 for span in spans)
    with suppress(TooLong):
        summarise(spans, ["queue", "month"]).to_json()
    _replay_start(trace_of(log, of_shape("4x8,cpu=16,mem=64G")))


def _replay_start(trace):
    replay(trace._replace(jobs=trace.jobs[:20]))[1]()


NODES, ANNOTATED = objects_of("nodes"), objects_of("nodes", "annotated")
CLUSTERS = [ANNOTATED, objects_of("nodes", "workloads"), objects_of("nodes", "claims")]
_RANKED = {"apps.kubernetes.io/pod-index": "1"}
_TREES = {"kai.scheduler/topology": "tree", "volcano.sh/network-topology-highest-tier": "1"}
_NETWORK = objects_of("topology")
_ASKING = [
    *(each for each in _NETWORK if each["kind"] == "Node"),
    *(
        bare_pod(f"p{number}", {"labels": _RANKED, "annotations": {**_TREES, **annotations}})
        for number, (_, template) in enumerate(pod_templates(_NETWORK))
        if (annotations := template.get("metadata", {}).get("annotations"))
    ),
]
_PODS = [each for each in ANNOTATED if each["kind"] == "Pod"]
_NOTES = {
    key: text for pod in _PODS for key, text in pod["metadata"].get("annotations", {}).items()
}
_SETTINGS = manifest(
    "v1",
    "ConfigMap",
    "yunikorn-configs",
    data={
        "queues.yaml": text_of("queues"),
        "service.volumeBindTimeout": "10m",
        "admissionController.filtering.processNamespaces": "^ml-.*,^a$",
    },
    binaryData={"extra.yaml.gz": base64.b64encode(b"\x1f\x8b").decode()},
)
_LIST = {"apiVersion": "v1", "items": _PODS[:3], "kind": "List"}
CONTEXT = CallerContext(b"/", {}, 0o022, {})
_NEW_JOB = NewJob(
    JobSpec("job", after=(Dependency(1),)), CONTEXT.program(((Command((b"true",), b"/"),),)), (0, 1)
)
_ALLOCATABLE = POD_RESOURCES.encode(
    "AllocatableResourcesResponse",
    devices=[{"resource_name": "a.b/c", "device_ids": ["x"], "topology": {"nodes": [{"ID": 1}]}}],
    cpu_ids=[1, 2],
    memory=[{"memory_type": "m", "size": 9}],
)
CHECKPOINTS = [
    '{"policyName": "static", "defaultCpuSet": "0-1", "entries": {"u": {"main": "2-3"}}}',
    '{"machineState": {"0": {"memoryMap": {"memory": {"free": 5}}, "cells": [0]}},'
    ' "entries": {"u": {"main": [{"numaAffinity": [0], "type": "memory", "size": 3}]}}}',
    '{"Data": {"PodDeviceEntries": [{"PodUID": "u", "ResourceName": "a/b",'
    ' "DeviceIDs": {"0": ["x"]}}]}}',
]
_OPENB = [
    "sn,cpu_milli,memory_mib,gpu,model\nn1,8000,1024,2,T4\nn2,4000,512,0,\n",
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time,time_limit\n"
    'a,"4,000",512,1,500,T4|A10,LS,0,60,90\nb,8000,100,2,1000,,BE,5,50,\nc,1,1,0,0,,BE,6,9,\n',
]
_SWF = "; MaxProcs: 8\n" + "".join(
    f"{n} {n}0 0 100 {n + 3} -1 -1 {n + 3} 120 -1 1 1 1 1 1 1 -1 -1\n" for n in (1, 2, 3)
)
_PHILLY = "timestamp,duration,num_gpus,gpu_time,cluster\n" + "".join(
    f"2017-10-09 07:0{n}:55,66.0,{4**n},66.0,vc{n % 2}\n" for n in range(3)
)
_SACCT = [
    "\n".join(path.read_text().splitlines()[:9])
    for path in sorted((Path(__file__).parents[1] / "slurm/recorded").iterdir())
]
_CEL = [
    'device.capacity["d"].memory.add(1).compareTo(quantity("40Gi")) >= 0',
    'device.attributes["d"].v.isGreaterThan(semver("1.0.0-1", true))',
    'semver("2.0.0").major() > 1 && isSemver("v1", true)',
    "[1, 2].sum() == [3].max() && [1].indexOf(1) == 0 && [2, 1].isSorted()",
    'device.attributes["d"].model.findAll("[a-z]+", 2).size() == 1',
    'cidr("10.0.0.0/8").containsIP(ip("10.1.1.1"))',
    'url("https://a:80/b?c=1").getQuery().size() > 0',
    'quantity("1k").asInteger() > 1 && quantity("5").asApproximateFloat() > 1.0',
]
_MOUNTS = "30 24 0:26 / /sys/my\\040cgroup rw shared:4 - cgroup cgroup rw,cpuset\n"
_OPTIONS = ["16G", "1h30m", "0-99:2%4", "12.3", "1,2", "/:/data:ro", "a=b,c>1", "[::1]:80", "a/b"]
_OPTIONS += ["2x80G,16G"]
_FILE = (InputError,)
_VALUE = (ValueError,)

_OVER_TIME = """partitions: [{name: default, queues: [{name: root, submitacl: "*", properties:
  {berth.fair-share.half-life: 1h, berth.budget.gpu-hours: "9/week, *=1/day"}}]}]"""
_USE = [["root.default", "nobody", "H100", [[1_799_971_200, 7200, 3600.5, 0, 0]]]]
_HISTORY = [
    {"version": 1, "asOf": 1_800_000_000, "since": 1_799_884_800, "rows": _USE},
    {"version": 1, "rows": _USE},
]

_SBATCH = """#!/bin/bash -l
#SBATCH -J "a b" --gres=gpu:l4:1 -c2 -n 2 --mem-per-cpu=1G -t 1-2:03 # why
#SBATCH --array=0-9:2%2 -d afterok:1_2,singleton --signal=B:USR1@90 -w lab[1-1] -p gpu
#SBATCH --open-mode=append --nice=3 --mail-type=END -N 1-2
srun true
"""


def read_batch_script(text):
    script = read_script("job.sh", io.BytesIO(text.encode(errors="surrogatepass")))
    read_request(Options(script.options), Site("lab1", 8, 8192, ["NVIDIA L4"], {"gpu": ""}), 1000)


TARGETS = {
    "encodings": Target(
        _values,
        [json.dumps(_PODS[2]).encode(each) for each in ("utf-8-sig", "utf-16", "utf-32-be")],
        _FILE,
        mutate_bytes,
    ),
    "json": Target(
        lambda text: _values(text.encode()),
        [json.dumps(_LIST, indent=1), "\n".join(map(json.dumps, _PODS[:3]))],
        _FILE,
        mutate_text,
    ),
    "yaml": Target(
        small_and_large_agree,
        [yaml.dump(_LIST), yaml.dump_all(_PODS[:3]), text_of("workloads")],
        _FILE,
        mutate_text,
        quick=40,
    ),
    "fast-yaml": Target(fast_and_exact_agree, [yaml.dump([pod]) for pod in _PODS], (), mutate_text),
    "plan": Target(plan_objects, CLUSTERS, _FILE, mutate_objects, quick=40),
    "kueue": Target(plan_objects, [objects_of("kueue")], _FILE, mutate_objects, quick=30),
    "topology": Target(plan_objects, [_NETWORK], _FILE, mutate_objects, quick=25),
    "topology-annotations": Target(
        others_are_still_placed, [_ASKING], (), mutate_annotations, quick=25
    ),
    "explain": Target(explain_objects, CLUSTERS, _FILE, mutate_objects, quick=15),
    "annotations": Target(others_are_still_placed, [ANNOTATED], (), mutate_annotations, quick=40),
    "queue-file": Target(plan_with_queues, [text_of("queues")], _FILE, as_text_or_yaml, quick=25),
    "queue-config-map": Target(
        lambda text: read_path(saved(text)),
        [yaml.dump(_SETTINGS)],
        _FILE,
        as_text_or_yaml,
        quick=25,
    ),
    "device-config": Target(
        plan_with_config_map, [text_of("device-config")], _FILE, as_text_or_yaml, quick=15
    ),
    "review": Target(
        answer_review, list(map(_review_of, [*_PODS, _SETTINGS])), (review.BadRequest,)
    ),
    "cel": Target(judge_device, _CEL, (selectors.BadSelector,), mutate_text, quick=40),
    "task-groups": Target(
        round_trip(task_groups.read_task_groups, task_groups.write_task_groups),
        [_NOTES[task_groups.TASK_GROUPS]],
        (task_groups.Malformed,),
        quick=40,
    ),
    "reservation": Target(
        round_trip(read_reservation, write_reservation),
        [_NOTES[RESERVATION]],
    ),
    "user-stamp": Target(
        round_trip(submissions.read_stamp, submissions.write_stamp),
        [_NOTES[submissions.USER_STAMP]],
    ),
    "quantity": Target(
        round_trip(quantities.to_millis, quantities.from_millis),
        ["1.5Gi", "100m", "1e3"],
        (quantities.QuantityError,),
    ),
    "cpu-list": Target(round_trip(cpusets.parse_set, cpusets.format_set), ["0-3,8,10-11"], _VALUE),
    "duration": Target(
        lambda text: times.format_duration(times.duration(text)), ["1d2h3.5m", "1-02:03:04"], _VALUE
    ),
    "budgets": Target(read_budgets, ["500/week, *=40.5/day, ada = 100h/month"], _VALUE),
    "usage-history": Target(plan_with_history, [_HISTORY], mutate=mutate_objects, quick=30),
    "go-duration": Target(go_text.seconds, ["1h30m", "-1.5s"], _VALUE),
    "version": Target(
        lambda text: versions.precedence(versions.parse_version(text, normalize=True)),
        ["1.2.3-rc.1+x", "v1.2"],
        _VALUE,
    ),
    "selector": Target(selector_reads_back, ["a=b,!c,d in (e, f),g>1,x.io/h!=i"], _VALUE),
    "options": Target(convert_option, _OPTIONS, mutate=mutate_text, quick=40),
    "apply": Target(
        lambda objects: read_jobs([saved(json.dumps(objects))], CONTEXT, has_queues=False),
        [objects_of("job")],
        _FILE,
        mutate_objects,
        quick=40,
    ),
    "daemon-protocol": Target(
        receive_request,
        [msgspec.msgpack.encode(protocol.enveloped(protocol.Submit("token", (_NEW_JOB,))))],
        _VALUE,
        mutate_bytes,
    ),
    "kubeconfig": Target(
        lambda text: kubeconfig.find_access(saved(text)),
        [text_of("kubeconfig")],
        (ConfigError,),
        as_text_or_yaml,
        quick=40,
    ),
    "api-status": Target(
        partial(ApiError.from_reply, "GET"),
        [b'{"code": 429, "message": "slow", "details": {"retryAfterSeconds": 1}, "x": 1}'],
        mutate=lambda chance, body: mutate_text(chance, body.decode()).encode(),
    ),
    "api-protobuf": Target(
        lambda data: protobuf.with_finalizer(data, "1", "a"),
        [b"k8s\0" + KUBERNETES.encode("Unknown", typeMeta=b"type", raw=b"x" * 200)],
        (ApiError,),
        mutate_bytes,
    ),
    "pod-resources": Target(podresources.decode, [_ALLOCATABLE], (ValueError,), mutate_bytes),
    "kubelet-config": Target(kubelet_rules, [text_of("kubelet")], _FILE, as_text_or_yaml, quick=40),
    "kubelet-flags": Target(
        lambda text: config_files.with_flags(kubelet.Configuration(), [saved(text)]),
        [
            'ARGS="--cpu-manager-policy=static --feature-gates A=true"'
            ' --cpu-manager-policy-options="a=b"'
        ],
        _FILE,
    ),
    "checkpoints": Target(
        read_checkpoints,
        [CHECKPOINTS],
        (checkpoints.CheckpointUnreadable,),
        one_of_several,
        quick=60,
    ),
    "mountinfo": Target(lambda text: list(mounts.read_table(text.encode())), [_MOUNTS]),
    "storage-classes": Target(
        lambda text: ClaimRegistry(None, saved(text))._read_classes(),
        ["fast: {socket: /run/csi.sock, timeoutSeconds: 30, parameters: {kind: ssd}}\n"],
        (HostError,),
        as_text_or_yaml,
        quick=40,
    ),
    "openb": Target(replay_openb, [_OPENB], _FILE, one_of_several, quick=25),
    "sacct": Target(replay_log, _SACCT, _FILE, mutate_text, quick=50),
    "sbatch": Target(read_batch_script, [_SBATCH], _FILE, mutate_text),
    "philly": Target(replay_log, [_PHILLY], _FILE, mutate_text, quick=25),
    "shape": Target(of_shape, ["2x8,cpu=96,mem=768G,model=a+1x0"], _FILE, mutate_text, quick=50),
    "swf": Target(replay_swf, [_SWF], _FILE, mutate_text, quick=25),
}
