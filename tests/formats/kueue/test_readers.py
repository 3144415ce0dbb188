import json
import subprocess
import sys

import msgspec
import pytest
import yaml

import berth
from berth.formats.documents import read
from berth.formats.files.manifests import load
from berth.formats.kubernetes import schema
from berth.formats.kueue import CONFIG_KEY, configuration, shapes
from berth.formats.kueue.requests import PodSets
from berth.formats.kueue.setup import read_setup
from berth.formats.kueue.workloads import Priorities, read_workload
from berth.model.devices import DeviceClass
from tests.support import kueue_objects as made
from tests.support.command import EXAMPLE
from tests.support.kueue_objects import GPU, VERSION, K, cluster_queue, flavor, groups
from tests.support.manifests import container, dumped, manifest

OLD = K + "v1beta1"
BOTH = "LessThanOrEqualToFinalShare", "LessThanInitialShare"


def setup_of(*objects):
    return read_setup(load(objects).objects(), configuration.Configuration())


def configured(written):
    [document] = read([written])
    return configuration.read(document)


def in_config_map(text):
    return manifest("v1", "ConfigMap", "kueue-manager-config", data={CONFIG_KEY: text})


def test_both_versions_say_the_same():
    new = cluster_queue(
        "q",
        {"h100": 8},
        cohortName="lab",
        admissionChecksStrategy={"admissionChecks": [{"name": "c"}]},
        flavorFungibility={"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "MayStopSearch"},
    )
    old = cluster_queue(
        "q",
        {"h100": 8},
        cohort="lab",
        admissionChecks=["c"],
        flavorFungibility={"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
    )
    [queue] = setup_of(new).cluster_queues.values()
    assert (queue.parent, queue.fault, queue.fungibility.stops_at_preemption) == ("lab", "", True)
    assert setup_of(old | {"apiVersion": OLD}).cluster_queues == {"q": queue}


def quota(**fields):
    return {"resourceGroups": groups(h100={"nominalQuota": 8, **fields})}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (quota(nominalQuota="-1"), "is negative"),
        (quota(nominalQuota=None), "has no nominalQuota"),
        (quota(borrowingLimit=1), "needs a cohort"),
        (quota(lendingLimit=9) | {"cohortName": "c"}, "above its nominalQuota"),
        (quota(name="cpu"), "must list nvidia.com/gpu, in that order"),
        ({"resourceGroups": groups(h100=1) * 2}, 'the flavor "h100" is listed twice'),
        ({"resourceGroups": [{"flavors": []}]}, "needs coveredResources and flavors"),
        ({"cohort": "c"}, "v1beta2 has no cohort; write cohortName"),
        ({"stopPolicy": "Drain"}, "is not one of None, Hold, HoldAndDrain"),
        ({"preemption": {"withinClusterQueue": "Any"}}, 'withinClusterQueue "Any"'),
        ({"preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}}}, "needs reclaim"),
        ({"flavorFungibility": {"preference": "PreemptionOverBorrowing"}}, "a preference needs"),
        ({"fairSharing": {"weight": "heavy"}}, "is not a quantity"),
    ],
)
def test_what_kueue_would_refuse_is_a_fault_with_its_line(tmp_path, spec, cause):
    written = cluster_queue("q", {"h100": 8}, **spec)
    assert cause in setup_of(written).cluster_queues["q"].fault
    (file := tmp_path / "q.yaml").write_text(yaml.safe_dump(written))
    [fault] = load([file]).faults
    assert (fault.file, fault.line > 4, cause in fault.cause) == (str(file), True, True)


def test_a_misspelt_field_is_a_warning():
    [warning] = load(
        [cluster_queue("q", {"h100": {"nominalQuota": 8, "borowingLimit": 1}})]
    ).warnings
    assert warning.endswith('"borowingLimit" is ignored here; did you mean "borrowingLimit"?')


@pytest.mark.parametrize(
    ("status", "checks", "inactive"),
    [
        (None, [], "does not exist"),
        ("True", [], ""),
        (None, [manifest(VERSION, "AdmissionCheck", "c")], ""),
        (None, [dumped(manifest(VERSION, "AdmissionCheck", "c"))], "is not active"),
    ],
)
def test_a_queue_needs_its_checks(status, checks, inactive):
    written = cluster_queue(
        "q", {"h100": 8}, admissionChecksStrategy={"admissionChecks": [{"name": "c"}]}
    )
    written["status"] = {"conditions": [{"type": "Active", "status": status}]}
    found = setup_of(written, flavor("h100"), *checks).cluster_queues["q"].inactive
    assert found.rpartition("which ")[2] == inactive


@pytest.mark.parametrize(
    ("version", "sharing", "strategies"),
    [
        ("v1beta2", None, ()),
        ("v1beta2", {"preemptionStrategies": BOTH[1:]}, BOTH[1:]),
        ("v1beta1", {"enable": False, "preemptionStrategies": BOTH}, ()),
        ("v1beta1", {"enable": True}, BOTH),
    ],
)
def test_fair_sharing_is_read_plain_in_its_config_map_and_abridged(version, sharing, strategies):
    written = made.configuration(version, fairSharing=sharing, webhook={"certDir": "secret"})
    config = configured(written)
    assert config.strategies == strategies
    assert configured(in_config_map(yaml.safe_dump(json.loads(json.dumps(written))))) == config
    assert "secret" not in (text := configuration.abridged(config))
    assert configured(in_config_map(text)) == config


def test_another_controllers_config_map_is_not_kueues():
    assert configured(in_config_map("apiVersion: config.jobset.x-k8s.io/v1alpha1\n")) is None


def test_a_bad_configuration_names_its_line():
    text = yaml.safe_dump(made.configuration(resources={"quotaCheckStrategy": "Ignore"}))
    with pytest.raises(berth.InputError, match=f"{CONFIG_KEY}, line 4: quotaCheckStrategy is"):
        load([in_config_map(text)])


def test_settings_that_a_plan_does_not_follow_are_warned_of():
    gates = {"PartialAdmission": False, "ReclaimablePods": True, "MultiKueue": False}
    written = made.configuration(featureGates=gates, waitForPodsReady={"blockAdmission": True})
    first, second = load([written]).warnings
    assert ("PartialAdmission were true" in first, "blockAdmission" in second) == (True, True)


@pytest.mark.parametrize(
    ("rules", "charged"),
    [
        ({}, {"cpu": 1500, "memory": 0, "a.io/card": 2, "a.io/mem": 300}),
        ({"excludeResourcePrefixes": ["a.io/m"]}, {"cpu": 1500, "memory": 0, "a.io/card": 2}),
        (
            {
                "transformations": [
                    {"input": "cpu", "strategy": "Replace", "outputs": {"credits": 3}}
                ]
            },
            {"credits": 5, "memory": 0, "a.io/card": 2, "a.io/mem": 300},
        ),
        (
            {
                "transformations": [
                    {"input": "a.io/mem", "multiplyBy": "a.io/card", "outputs": {"all": 1}}
                ]
            },
            {"cpu": 1500, "memory": 0, "a.io/card": 2, "a.io/mem": 300, "all": 600},
        ),
        (
            {"deviceClassMappings": [{"name": GPU, "deviceClassNames": ["cards"]}]},
            {"cpu": 1500, "memory": 0, GPU: 2, "a.io/mem": 300},
        ),
    ],
)
def test_what_a_pod_is_charged(rules, charged):
    asks = container(requests={"cpu": 1.5, "memory": 0}, limits={"a.io/card": 2, "a.io/mem": 300})
    template = msgspec.convert({"spec": {"containers": [asks]}}, schema.PodTemplate)
    reader = PodSets(
        configured(made.configuration(resources=rules)), [DeviceClass("cards", (), "a.io/card")]
    )
    assert reader.read("main", 1, template, "default").requests == charged


@pytest.mark.parametrize(
    ("fields", "priority"),
    [
        ({"priorityClassRef": {"kind": "WorkloadPriorityClass", "name": "c"}}, 9),
        ({"priorityClassName": "c", "priorityClassSource": K + "workloadpriorityclass"}, 9),
        ({"priorityClassRef": {"kind": "PriorityClass", "name": "c"}}, 1),
    ],
)
def test_a_workload_follows_its_own_kind_of_class(fields, priority):
    objects = load(
        [
            made.workload("w", priority=1, **fields),
            manifest(VERSION, "WorkloadPriorityClass", "c", value=9),
        ]
    ).objects()
    reader = PodSets(configuration.Configuration(), ())
    assert read_workload(objects[0], reader, Priorities(objects)).priority == priority


@pytest.mark.parametrize(("reason", "since"), [("Preempted", 0), ("PodsReadyTimeout", 60)])
def test_some_evictions_send_a_workload_to_the_back(reason, since):
    evicted = {"type": "Evicted", "status": "True", "reason": reason}
    written = made.workload(
        "w", status={"conditions": [evicted | {"lastTransitionTime": "1970-01-01T00:01:00Z"}]}
    )
    written["metadata"]["creationTimestamp"] = "1970-01-01T00:00:00Z"
    reader = PodSets(configuration.Configuration(), ())
    assert (
        read_workload(msgspec.convert(written, shapes.Workload), reader, Priorities(())).created
        == since
    )


def test_a_plan_without_kueues_objects_loads_only_its_names():
    script = "import sys, berth; berth.plan(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, EXAMPLE], text=True)
    assert [each for each in loaded.split() if "kueue" in each] == ["berth.formats.kueue"]
