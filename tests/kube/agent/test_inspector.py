"""The inspector, on files that are half-written, missing or at odds. A fake serves the socket."""

import json

import pytest

from berth.kube.agent.inspector import NodeInspector
from berth.machine.checkpoints import CheckpointUnreadable
from tests.support.machines import machine, static, write_machine
from tests.support.rig.peers import field, serving

CONFIG = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
STATE = {"policyName": "static", "defaultCpuSet": "0,2", "entries": {"u": {"main": "1,3"}}}
WITHOUT_CPU_0 = field(2, bytes([1, 2, 3]))


@pytest.fixture
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("k")  # The path of a socket must be short.
    write_machine(machine(cores=2), root)
    (root / "pod-resources").mkdir()
    (root / "config").write_text(json.dumps(CONFIG | static(reserved="2")))
    (root / "cpu_manager_state").write_text(json.dumps(STATE))
    return root


def inspect(root, reply=WITHOUT_CPU_0):
    lister = {"v1.PodResourcesLister": {"GetAllocatableResources": reply}}
    with serving(root / "pod-resources/kubelet.sock", lister):
        return NodeInspector(root, [root / "config"], root / "sys").inspect(thorough=True)


def test_kubelets_own_word_on_the_reservation_beats_its_file(root):
    annotations = inspect(root)
    assert json.loads(annotations["berth/cpu-topology"])["kubelet"]["reservedSystemCPUs"] == "0"
    assert annotations["berth/cpu-held"] == '{"u":{"main":"1,3"}}'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cpu_manager_state", ""),
        ("cpu_manager_state", json.dumps(STATE)[:40]),
        ("cpu_manager_state", json.dumps(STATE | {"entries": {}})),  # between a release's writes
        ("cpu_manager_state", json.dumps(STATE | {"defaultCpuSet": "0-"})),
        ("memory_manager_state", '{"entries":'),
    ],
)
def test_a_half_written_checkpoint_is_not_believed(root, name, text):
    (root / name).write_text(text)
    with pytest.raises(CheckpointUnreadable):
        inspect(root)


def test_nor_is_a_kubelet_that_is_silent_or_garbled(root):
    with pytest.raises(CheckpointUnreadable, match=r"kubelet\.sock"):
        NodeInspector(root, [root / "config"], root / "sys").inspect(thorough=True)
    with pytest.raises(CheckpointUnreadable, match="not one that Berth knows"):
        inspect(root, WITHOUT_CPU_0[:-1])


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("config", json.dumps(CONFIG), "runs the static CPU policy, but its configuration says"),
        ("config", json.dumps(CONFIG | static("new-option")), '"new-option" is not an option'),
        ("config", "{", "config:2: invalid YAML"),
        ("kubeadm-flags.env", "--topology-manager-policy=$POLICY", "is set from a variable"),
        ("sys/devices/system/cpu/online", "0-2", "CPUs 3 went offline"),
    ],
)
def test_a_lasting_fault_takes_the_annotations_away(root, caplog, name, text, warning):
    (root / name).write_text(text)
    assert set(inspect(root).values()) == {None}
    assert warning in caplog.text


def test_kubeadms_flags_are_read_unasked(root):
    (root / "kubeadm-flags.env").write_text('ARGS="--topology-manager-policy=restricted"')
    assert '"topologyManagerPolicy":"restricted"' in inspect(root)["berth/cpu-topology"]


def test_it_warns_of_a_reservation_that_splits_a_core(root, caplog):
    (root / "config").write_text(json.dumps(CONFIG | static("full-pcpus-only")))
    inspect(root)
    assert "can grant half cores; reserve 2 too" in caplog.text


def test_a_broken_group_of_numa_nodes_and_the_memory_that_it_lost(tmp_path_factory):
    """A pod has 120 bytes on nodes 0 and 1; node 0 has since served alone, and 5 bytes are lost."""
    root = tmp_path_factory.mktemp("k")
    write_machine(machine(2, 2, 2), root)
    (root / "pod-resources").mkdir()
    (root / "config").write_text(json.dumps(CONFIG | static()))
    (root / "cpu_manager_state").write_text(json.dumps(STATE))
    memory = {
        "machineState": {
            number: {"cells": cells, "memoryMap": {"memory": {"free": free}}}
            for number, cells, free in ((0, [0], 10), (1, [0, 1], 65))
        },
        "entries": {"u": {"main": [{"numaAffinity": [0, 1], "type": "memory", "size": 120}]}},
    }
    (root / "memory_manager_state").write_text(json.dumps(memory))
    stock = [field(1, "memory") + field(2, 100) + field(3, field(1, field(1, n))) for n in (0, 1)]
    annotations = inspect(root, WITHOUT_CPU_0 + b"".join(field(3, each) for each in stock))
    assert annotations["berth/numa-resources"] == '{"memory":{"0":100,"1":100}}'
    assert json.loads(annotations["berth/numa-held"]) == {
        "u": {"memory": {"0": 0, "0-1": 120}},
        "free": {"memory": {"0": 10, "1": 65}},
    }
