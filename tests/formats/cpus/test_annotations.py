"""Reading a node's annotations, kubelet's configuration files, and a pod's containers."""

import json

import msgspec
import pytest

from berth.formats.errors import InputError
from berth.formats.kubelet.annotations import to_annotations, to_details
from berth.formats.kubelet.config_files import read_configuration, with_flags
from berth.formats.kubelet.containers import to_containers
from berth.formats.kubelet.kubelet import Configuration
from berth.formats.kubernetes import schema
from berth.model.cpus import Rules, Topology, Unreadable
from tests.support import machines
from tests.support.machines import GPU, static

ROWS = machines.machine(2, 2, 4)
HEAD = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"


def with_layout(**fields):
    layout = json.loads(machines.annotations(ROWS, static())["berth/cpu-topology"])
    return {"berth/cpu-topology": json.dumps(layout | fields)}


def with_kubelet(*options, **fields):
    return with_layout(kubelet=static(*options) | fields)


def test_what_is_written_is_read_back():
    stock = {GPU: {"0": 1, "0-1": 2, "": 1}, "memory": {"0": 5, "1": 6}}
    given = machines.annotations(ROWS, static(), {"a": {"c": "1,5"}}, stock, {"b": {GPU: {"0": 1}}})
    machine, report = to_details(given)
    config = msgspec.convert(static(), Configuration)
    written = to_annotations(machine.topology, config, machine.stock, report)
    assert {key: json.loads(text) for key, text in written.items()} == {
        key: json.loads(text) for key, text in given.items()
    }


def test_cores_alone_are_one_socket_that_kubelet_does_not_manage():
    machine, _ = to_details({"berth/cpu-topology": '{"cores": ["1,3", "0,2"], "later": 1}'})
    assert machine.topology == Topology((0b0101, 0b1010), ((0, 15),), ((0, 15),))
    assert machine.rules == Rules()


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({"berth/cpu-topology": '{"cores": ["0"'}, "truncated"),
        ({"berth/cpu-topology": "[]"}, "Expected `object`"),
        (with_layout(cores=[]), "lists no cores"),
        (with_layout(cores=["0,4", "4"]), "cores lists CPU 4 twice"),
        (with_layout(cores=["0-99999999"]), "past the highest possible number"),
        (with_layout(cores=["3-1"]), "runs backwards"),
        (with_layout(cores=["0 1"]), 'not a list such as "0-3,8"'),
        (with_layout(numa={"0": "0-1,4-5"}), "numa lacks CPU 2"),
        (with_layout(sockets={"0": "0-8"}), "CPU 8, which is in no core"),
        (with_layout(sockets={"0": "0-3", "1": "4-7"}), "sockets splits the core 0,4"),
        (with_layout(distances=[[10]]), "a row and a column for each"),
        (with_kubelet(cpuManagerPolicy="Static"), 'must be none or static, not "Static"'),
        (with_kubelet(cpuManagerPolicyOptions={"full-pcpus-only": "yes"}), '"true" or "false"'),
        (with_kubelet(cpuManagerPolicyOptions={"full-pcpus-only": True}), "Expected `str`"),
        (with_kubelet("full-pcpu-only"), "is not an option; there are full-pcpus-only"),
        (with_kubelet("align-by-socket"), "needs the feature gate CPUManagerPolicyAlphaOptions"),
        (with_kubelet("strict-cpu-reservation", featureGates={"AllBeta": False}), "feature gate"),
        (with_kubelet(reservedSystemCPUs=""), "needs reservedSystemCPUs"),
        (with_kubelet(reservedSystemCPUs="", kubeReserved={"cpu": "9"}), "9 CPUs are reserved"),
        (with_kubelet(reservedSystemCPUs="", kubeReserved={"cpu": "1,5"}), "not a quantity"),
        (with_kubelet(reservedSystemCPUs="8"), "not all among the online CPUs 0-7"),
        (
            with_kubelet(
                topologyManagerPolicy="restricted",
                topologyManagerPolicyOptions={"max-allowable-numa-nodes": "4"},
            ),
            "8 or more",
        ),
        (
            with_layout(
                numa={"0": "0-1,4-5", "250": "2-3,6-7"}, kubelet=static(policy="restricted")
            ),
            "numbered below 16",
        ),
        (with_layout() | {"berth/cpu-held": '{"a": "0-1"}'}, "Expected `object`"),
        (with_layout() | {"berth/numa-resources": '{"a/b": {"2": 1}}'}, "no NUMA node 2"),
        (with_layout() | {"berth/numa-resources": '{"memory": {"0-1": 1}}'}, "one NUMA node at"),
        (with_layout() | {"berth/numa-held": '{"a": {"memory": {"0": -1}}}'}, ">= 0"),
    ],
)
def test_annotations_that_cannot_be_used_say_why(annotations, cause):
    (detail,) = to_details(annotations)
    assert isinstance(detail, Unreadable)
    assert (detail.annotation, cause in detail.cause) == (list(annotations)[-1], True), detail


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"cpuManagerPolicyOptions": {"full-pcpus-only": "T"}}, {"full_cores": True}),
        ({"cpuManagerPolicyOptions": {"full-pcpus-only": "0"}}, {"full_cores": False}),
        (
            {
                "cpuManagerPolicyOptions": {"align-by-socket": "1"},
                "featureGates": {"AllAlpha": True},
            },
            {"by_socket": True},
        ),
        ({"kubeReserved": {"cpu": "3"}}, {"reserved": 1, "reserved_count": 0}),
        (
            {"reservedSystemCPUs": "", "kubeReserved": {"cpu": 1}, "systemReserved": {"cpu": "1m"}},
            {"reserved": 0, "reserved_count": 2},
        ),
        ({"topologyManagerPolicyOptions": {"ignored": "without a policy"}}, {"policy": "none"}),
    ],
)
def test_options_are_read_as_kubelet_reads_them(fields, expected):
    machine, _ = to_details(with_kubelet(**fields))
    assert {name: getattr(machine.rules, name) for name in expected} == expected


def test_drop_ins_are_merged_in_order(tmp_path):
    main, folder = tmp_path / "config.yaml", tmp_path / "conf.d"
    folder.mkdir()
    main.write_text(HEAD + "cpuManagerPolicy: static\ncpuManagerPolicyOptions: {a: '1', b: '1'}\n")
    (folder / "20.conf").write_text(HEAD + "topologyManagerPolicy: restricted\n")
    (folder / "10.conf").write_text(
        HEAD + "topologyManagerPolicy: none\ncpuManagerPolicyOptions: {a: null, c: '1'}\n"
    )
    (folder / "30.conf.bak").write_text("not: read")
    assert read_configuration([main, folder]) == Configuration(
        "static", {"b": "1", "c": "1"}, "restricted"
    )


@pytest.mark.parametrize(
    ("text", "error"),
    [(HEAD + "reservedSystemCPUs: [0]\n", r"config\.yaml:3: "), ("a: 1\n", "holds no Kubelet")],
)
def test_a_bad_configuration_file_is_named(tmp_path, text, error):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=error):
        read_configuration([tmp_path / "config.yaml"])


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ('KUBELET_KUBEADM_ARGS="--node-ip=10.0.0.1 --cpu-manager-reconcile-period=5s"', {}),
        ('A="--v=2 --topology-manager-scope=pod"', {"topology_manager_scope": "pod"}),
        (
            "kubelet \\\n  --cpu-manager-policy 'none' \\\n# --topology-manager-scope=pod",
            {"cpu_manager_policy": "none"},
        ),
        (
            "--cpu-manager-policy-options=b=true --cpu-manager-policy-options c=0",
            {"cpu_manager_policy_options": {"b": "true", "c": "0"}},
        ),
        ("--feature-gates=B=true,C=false", {"feature_gates": {"A": True, "B": True, "C": False}}),
    ],
)
def test_flags_beat_the_configuration(tmp_path, text, changes):
    config = Configuration("static", {"a": "1"}, feature_gates={"A": True})
    (tmp_path / "flags").write_text(text)
    assert with_flags(config, [tmp_path / "flags"]) == msgspec.structs.replace(config, **changes)


def sized(cpu, request=None, **more):
    limits = {"cpu": cpu, "memory": "1Ki", **more}
    return {"resources": {"limits": limits, "requests": limits | {"cpu": request or cpu}}}


@pytest.mark.parametrize(
    ("spec", "amounts"),
    [
        ({"containers": [sized("2000m", "2")]}, [{"cpu": 2, "memory": 1024}]),
        ({"containers": [sized("1500m")]}, [{"memory": 1024}]),
        ({"containers": [sized("2", "1")]}, None),
        ({"containers": [sized("2")], "initContainers": [{}]}, None),
        ({"containers": [sized("2")], "resources": {"limits": {"cpu": "4"}}}, None),
        ({"containers": [sized("2", "1", **{GPU: "0"})]}, [{GPU: 0}]),
    ],
)
def test_only_a_guaranteed_pod_has_cpus_and_memory_pinned(spec, amounts):
    containers = to_containers(msgspec.convert(spec, schema.PodSpec))
    assert (containers and [ask.amounts for ask in containers.asks]) == amounts
