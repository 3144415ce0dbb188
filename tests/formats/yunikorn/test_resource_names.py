import pytest

from berth.formats.yunikorn.namespaces import read_namespace_quota
from berth.formats.yunikorn.reader import read_text
from tests.support.queue_files import tree

LIMITS = "limits: [{users: ['*'], maxresources: {vcore: 1, gpus: 2}}]"


def warnings_of(name):
    return read_text(tree(f"{{name: a, resources: {{max: {{{name}: 8Mi}}}}}}")).warnings


@pytest.mark.parametrize(
    "text",
    [
        tree("{name: a, resources: {max: {gpus: 2}}}"),
        tree("{name: a, resources: {guaranteed: {gpus: 0}}}"),
        tree("{name: a, parent: true, childtemplate: {resources: {max: {gpus: 2}}}}"),
        tree(f"{{name: a, {LIMITS}}}"),
        tree(more=LIMITS),
        tree(more="nodesortpolicy: {resourceweights: {gpus: 2}}"),
    ],
)
def test_a_name_that_no_pod_can_ask_for_is_found_anywhere(text):
    (warning,) = read_text(text).warnings
    assert '"gpus" has no effect: it is no resource; did you mean "nvidia.com/gpu"?' in warning


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Memory", '"memory"?'),
        ("memroy", '"memory"?'),
        ("cpus", '"vcore"?'),
        ("requests.cpu", '"vcore"?'),
        ("count/pods", '"pods"?'),
        ("requests.nvidia.com/gpu", '"nvidia.com/gpu"?'),
        ("requests.example.com/fpga", '"example.com/fpga"?'),
        ("nvidia.com/gpus", '"nvidia.com/gpu"?'),
        ("nvidia.com/GPU", '"nvidia.com/gpu"?'),
        ("nvidia/gpu", '"nvidia.com/gpu"?'),
        ("nvidia.com.gpu", '"nvidia.com/gpu"?'),
        ("hugepages-2mi", '"hugepages-2Mi"?'),
        ("gpu.nvidia.com", '"gpu.nvidia.com.deviceclass.resource.k8s.io/devices"?'),
        ("licences", "or a name such as"),
        ("a/b/c", "or a name such as"),
    ],
)
def test_the_warning_says_what_was_meant(name, advice):
    (warning,) = warnings_of(name)
    assert advice in warning


@pytest.mark.parametrize(
    "name",
    [
        *("vcore", "memory", "pods", "ephemeral-storage", "hugepages-1Gi", "nvidia.com/gpu"),
        *("nvidia.com/gpumem", "nvidia.com/mig-1g.5gb", "huawei.com/Ascend910", "rdma/hca"),
        "gpu.nvidia.com.deviceclass.resource.k8s.io/devices",
    ],
)
def test_real_resources_pass(name):
    assert warnings_of(name) == ()


def test_a_namespaces_quota_is_checked_too():
    annotations = {"yunikorn.apache.org/namespace.quota": '{"cpu": "1", "gpus": "2"}'}
    (warning,) = read_namespace_quota(annotations)[1]
    assert '"gpus" has no effect' in warning
