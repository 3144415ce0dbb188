"""Registrations, records and the device configuration, as HAMi and its plugins write them."""

import json

import msgspec
import pytest

from berth import InputError
from berth.formats.files.manifests import load
from berth.formats.hami.records import annotate
from berth.formats.hami.registration import handshake_requests
from berth.formats.kubernetes import schema
from berth.formats.objects.abridge import abridge
from berth.formats.objects.nodes import to_node
from berth.model.cards import Card, Cards
from berth.model.frozen import of_type
from berth.model.shares import ShareGrant, Shares
from berth.model.vendors import VENDORS
from tests.support.manifests import dumped, manifest, pod_of
from tests.support.shares import (
    GPU,
    MEM,
    NPU,
    REGISTER,
    ShareBench,
    card,
    card_node,
    gpu,
    mig_card,
    mlu,
    npu,
    share_pod,
)

HANDSHAKE = "hami.io/node-handshake"


def registered(text, **annotations):
    loaded = load([card_node("n1", card("x"), annotations={REGISTER: text, **annotations})])
    return of_type(Cards, loaded.nodes[0].details).by_vendor["NVIDIA"], loaded.warnings


@pytest.mark.parametrize(
    ("text", "cards"),
    [
        (
            '[{"id":"a","count":10,"devmem":16000,"devcore":100,"type":"T4","health":true},'
            '{"id":"b","index":1,"numa":1,"mode":"mps","newField":1}]',
            (Card("a", 0, 10, 16000, model="T4"), Card("b", 1, 0, 0, 0, "", 1, "mps", False)),
        ),
        (
            "a,10,16000,100,NVIDIA-Tesla T4,0,true:",
            (Card("a", 0, 10, 16000, 100, "NVIDIA-Tesla T4"),),
        ),
        (
            "a,7,40960,200,A100,-1,F,3,mig:\n",
            (Card("a", 3, 7, 40960, 200, "A100", -1, "mig", False),),
        ),
        ("[]", ()),
        ("null", ()),
    ],
)
def test_both_registration_formats(text, cards):
    assert registered(text) == (cards, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"id":"a"', "truncated"),
        ('{"id":"a"}', "Expected `array"),
        ('[{"id":"a","devmem":-1}]', "devmem"),
        ('[{"id":"a"},{"id":"a"}]', "repeated"),
        ('[{"id":"a;b"}]', "holds one of"),
        ("a,10,16000:", "3 fields"),
        ("a,ten,16000,100,T4,0,true:", "count"),
        ("a,10,16000,100,T4,0,yes:", "health"),
        pytest.param("[" * 5000, "cannot be read", id="deep"),
        pytest.param(json.dumps([{"id": str(n)} for n in range(257)]), "the limit", id="many"),
    ],
)
def test_a_bad_registration_costs_only_its_cards_and_is_named(text, cause):
    cards, [warning] = registered(text)
    assert (cards, cause in warning, REGISTER in warning) == ((), True, True)


def test_a_node_whose_registration_is_bad_is_not_counted_plainly():
    node = card_node("n1", card("x"), annotations={REGISTER: "?"})
    assert ShareBench(node, share_pod("p", gpu())).codes("p") == ["NodeInsufficientDevice"]


@pytest.mark.parametrize(
    ("handshake", "allocatable", "fits"),
    [
        ("Requesting_2020-01-01 00:00:00", "10", True),
        ("Requesting_2020-01-01 00:00:00", None, False),
        ("Reported 2020-01-01", None, True),
        ("Reported 2020-01-01", "0", False),
    ],
)
def test_cards_go_when_nothing_is_allocatable_and_a_request_stands(handshake, allocatable, fits):
    node = card_node("n1", card("a"), annotations={HANDSHAKE: handshake})
    node["status"]["allocatable"].pop(GPU)
    node["status"]["allocatable"] |= {GPU: allocatable} if allocatable else {}
    bench = ShareBench(node, share_pod("p", gpu(1)))
    assert bool(bench.placed) == fits
    assert bool(of_type(Cards, bench.nodes["n1"].details).by_vendor["NVIDIA"]) == fits


@pytest.mark.parametrize(("age", "cards"), [(59, 1), (61, 0)])
def test_a_plugin_has_a_minute_to_answer(age, cards):
    node = card_node("n1", card("a"), annotations={HANDSHAKE: "Reported"})
    node["status"]["allocatable"].pop(GPU)
    annotations = node["metadata"]["annotations"]
    annotations |= handshake_requests(annotations, VENDORS, 1e9)
    assert handshake_requests(annotations, VENDORS, 1e9 + 1) == {}
    read = to_node(msgspec.convert(node, schema.Node), now=1e9 + age)
    assert len(of_type(Cards, read.details).by_vendor["NVIDIA"]) == cards


def test_locks_and_handshakes_are_no_change_to_a_node():
    busy = {HANDSHAKE: "Requesting_2020-01-01 00:00:00", "hami.io/mutex.lock": "x"}
    assert (
        load([card_node("n1", card("a"), annotations=busy)]).nodes
        == load([card_node("n1", card("a"))]).nodes
    )


NODE = card_node(
    "n1",
    card("GPU-aa"),
    card("GPU-bb"),
    mlus=1,
    others={NPU: [npu("npu")]},
    annotations={"hami-vnpu-core": "true"},
)
COMMON = {
    "hami.io/vgpu-node": "n1",
    "hami.io/vgpu-time": "1700000000",
    "hami.io/bind-time": "1700000000",
    "hami.io/bind-phase": "allocating",
}


def both(stem, value):
    return {f"hami.io/{stem}-devices-{each}": value for each in ("allocated", "to-allocate")}


@pytest.mark.parametrize(
    ("node", "pod", "written"),
    [
        (
            NODE,
            share_pod("p", gpu(6000, 20, count=2), init=[{}]),
            both("vgpu", ";GPU-aa,NVIDIA,6000,20:GPU-bb,NVIDIA,6000,20:;"),
        ),
        (NODE, share_pod("p", gpu(), {}), both("vgpu", "GPU-aa,NVIDIA,16000,100:;;")),
        (
            NODE,
            share_pod("p", {}, mlu(20, 10)),
            both("cambricon-mlu", ";n1-cambricon-mlu-0,MLU,5120,10:;")
            | {"CAMBRICON_DSMLU_PROFILE": "0_10_20"}
            | {"CAMBRICON_DSMLU_ASSIGHED": "false", "CAMBRICON_DSMLU_ASSIGNED": "false"},
        ),
        (
            NODE,
            share_pod("p", {NPU: 1, f"{NPU}-memory": 1}, gpu(1)),
            both("Ascend910B3", "npu,Ascend910B3,16384,0:;;")
            | both("vgpu", ";GPU-aa,NVIDIA,1,0:;")
            | {"predicate-time": "1700000000"}
            | {NPU: '[{"UUID":"npu","temp":"vir05_1c_16g","memory":16384}]'},
        ),
        (
            NODE,
            share_pod(
                "p",
                {NPU: 1, f"{NPU}-memory": 100, f"{NPU}-core": 5},
                annotations={"huawei.com/vnpu-mode": "hami-core"},
            ),
            both("Ascend910B3", "npu,Ascend910B3,100,5:;")
            | {"predicate-time": "1700000000", NPU: '[{"UUID":"npu","memory":100,"core":5}]'},
        ),
        (
            card_node("n1", mig_card("m")),
            share_pod("p", {}, gpu(8000)),
            both("vgpu", ";m,NVIDIA,9984,28:;")
            | {
                "hami.io/vgpu-mig-allocations": '[{"containerIndex":1,"deviceIndex":0,'
                '"gpuUUID":"m","profile":"2g.10gb","placement":{"start":0,"size":2}}]'
            },
        ),
    ],
)
def test_annotations_byte_for_byte_and_back(node, pod, written):
    bench = ShareBench(node, pod)
    share_grant, shares = bench.share_grant("p"), of_type(Shares, bench.pods["p"].details)
    cards = of_type(Cards, bench.nodes["n1"].details)
    annotations = annotate(shares, share_grant.allocations, "n1", cards, 1700000000.9)
    assert {k: v for k, v in annotations.items() if v is not None} == COMMON | written

    metadata = pod["metadata"] | {"annotations": pod["metadata"]["annotations"] | COMMON | written}
    bound = pod | {"metadata": metadata, "spec": pod["spec"] | {"nodeName": "n1"}}
    assert of_type(ShareGrant, pod_of(bound).details) == share_grant

    def abridged(document, shape):
        return document | abridge(msgspec.convert(document, shape))

    assert pod_of(abridged(bound, schema.Pod)) == pod_of(bound)
    assert load([abridged(node, schema.Node)]).nodes == load([node]).nodes


PRIVILEGED = share_pod("p", gpu(1), {})
PRIVILEGED["spec"]["containers"][1]["securityContext"] = {"privileged": True}
NO_COUNT = dumped(share_pod("p", {MEM: 1}))
NO_COUNT["spec"]["containers"][0]["resources"]["requests"] = {MEM: 1}


@pytest.mark.parametrize(
    ("pod", "code", "words"),
    [
        (share_pod("p", gpu(percent=101)), "InvalidShare", "gpumem-percentage: 101"),
        (share_pod("p", gpu("16Gi")), "InvalidShare", "counted in MiB"),
        (share_pod("p", gpu("512Mi")), "InvalidShare", "counted in MiB"),
        (PRIVILEGED, "InvalidShare", '"app1" is privileged'),
        (NO_COUNT, "InvalidShare", "but no nvidia.com/gpu"),
        (share_pod("p", mlu(), mlu()), "InvalidShare", "only one container"),
        (share_pod("p", {NPU: 1, f"{NPU}-core": 5}), "InvalidShare", "vnpu-mode: hami-core"),
        (share_pod("p", {NPU: 2, f"{NPU}-memory": 5}), "InvalidShare", "only whole cards"),
        (share_pod("p", {NPU: 1, f"{NPU}-memory": 65537}), "InvalidShare", "has 65,536 MiB"),
        (share_pod("p", {"huawei.com/Ascend910C": 3}), "InvalidShare", "in pairs"),
        (share_pod("p", {"amd.com/gpu": 1, "amd.com/gpucores": 0}), "InvalidShare", "1 to 100"),
        (
            share_pod("p", gpu(1), annotations={"hami.io/device-scoring-weights": "slot=1"}),
            "InvalidShare",
            "slot=1,core=1,memory=3",
        ),
        (share_pod("p", {"metax-tech.com/sgpu": 1}), "UnsupportedVendor", "MetaX"),
        (share_pod("p", {"iluvatar.ai/BI-V150.vMem": 1}), "UnsupportedVendor", "Iluvatar"),
        (share_pod("p", {"vastaitech.com/va": 1}), "UnsupportedVendor", "Vastai"),
        (share_pod("p", {"mthreads.com/vgpu": 1}), "UnsupportedVendor", "Mthreads"),
        (share_pod("p", {"cambricon.com/mlu370.smlu.vcore": 1}), "UnknownShareResource", "mlu370"),
    ],
)
def test_refusals(pod, code, words):
    [refusal] = pod_of(pod).obstacles
    assert (refusal.code, refusal.final) == (code, code != "UnknownShareResource")
    assert words in refusal.message


def test_a_misspelt_policy_is_passed_over_with_a_warning():
    pod = pod_of(share_pod("p", gpu(1), annotations={"hami.io/gpu-scheduler-policy": "binpak"}))
    [warning] = pod.warnings
    assert (pod.obstacles, '"binpak"' in warning) == ((), True)


def configured(text):
    return manifest("v1", "ConfigMap", "any-scheduler-device", data={"device-config.yaml": text})


CHIP = (
    "{commonWord: Ascend910B3, resourceName: a.b/npu, memoryAllocatable: 65536,"
    " templates: [{name: t, memory: 100}]}"
)


@pytest.mark.parametrize(
    ("text", "limits", "allocations"),
    [
        ("", gpu(5), [("GPU-aa", 5, 0)]),
        ("nvidia: {defaultMemory: 500, defaultCores: 7}", gpu(percent=0), [("GPU-aa", 500, 7)]),
        ("nvidia: {memoryFactor: 1024, unknown: 1}", gpu(2), [("GPU-aa", 2048, 0)]),
        ("nvidia: {defaultGPUNum: 2}", {MEM: 1}, [("GPU-aa", 1, 0), ("GPU-bb", 1, 0)]),
        ("nvidia: {resourceCoreName: a.b/sm}", {GPU: 1, "a.b/sm": 9}, [("GPU-aa", 16000, 9)]),
        (f"vnpus: {{configs: [{CHIP}]}}", {"a.b/npu": 1, f"{NPU}-memory": 1}, [("npu", 100, 0)]),
        (f"vnpus: [{CHIP}]", {"a.b/npu": 1, f"{NPU}-memory": 1}, [("npu", 100, 0)]),
    ],
)
def test_the_device_configuration(text, limits, allocations):
    assert (
        ShareBench(NODE, configured(text), share_pod("p", limits)).allocations("p") == allocations
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nvidia:\n  defaultMemory: lots", "device-config.yaml, line 2: .*defaultMemory"),
        ("nvidia: [", "device-config.yaml, line 2: invalid YAML"),
        ("nvidia: {resourceCoreName: nvidia.com/gpu}", "names two different things"),
        ("nvidia: {resourceCoreName: cpu}", "not a resource name"),
        ("vnpus: [{commonWord: 'a,b', memoryAllocatable: 1}]", "commonWord"),
        ("just words", "device-config.yaml"),
    ],
)
def test_a_bad_device_configuration_names_its_place(text, cause):
    with pytest.raises(InputError, match=cause):
        load([configured(text)])
