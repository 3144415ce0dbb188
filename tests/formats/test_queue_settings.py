"""Queue files and quotas, where they are among a cluster's other objects."""

import pytest

from berth.formats.errors import InputError
from berth.formats.files.manifests import load
from tests.support.manifests import loaded_from, manifest, marked_pod

FILE = "partitions: [{name: default, queues: [{name: root, queues: [{name: %s}]}]}]"


def config_map(name="yunikorn-configs", namespace="yk", **data):
    data = {key.replace("_", "."): value for key, value in data.items()}
    return manifest("v1", "ConfigMap", name, {"namespace": namespace}, data=data)


def test_configs_override_defaults_in_either_order():
    defaults = config_map("yunikorn-defaults", queues_yaml=FILE % "old")
    queues = load([config_map(queues_yaml=FILE % "new"), defaults]).queues
    assert [queue.path for queue in queues.root.walk()] == ["root", "root.new"]


@pytest.mark.parametrize(
    "written", [config_map(), config_map("other", queues_yaml=FILE % "a", broken=["yunikorn-"])]
)
def test_there_are_no_queues_without_a_file(written):
    assert load([written]).queues is None


def test_a_bad_file_is_located(tmp_path):
    path = tmp_path / "all.yaml"
    head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: yunikorn-configs}\n"
    path.write_text(f"{head}data:\n  queues.yaml: |\n    {FILE % 'a.b'}\n")
    with pytest.raises(InputError, match=r"all\.yaml:6: .*a\.b"):
        _ = load([path]).queues


def test_two_namespaces_are_an_ambiguity():
    with pytest.raises(InputError, match='both "a" and "b"'):
        _ = load([config_map(namespace="a"), config_map(namespace="b")]).queues


def test_settings_change_how_pods_are_read():
    settings = config_map(
        service_disableGangScheduling="true",
        admissionController_filtering_generateUniqueAppId="true",
    )
    member = marked_pod(annotations={"yunikorn.apache.org/task-group-name": "a"})
    _, [pod] = loaded_from(settings, member)
    assert (pod.membership, pod.submission.application) == (None, f"default-{pod.uid}")


def test_a_namespace_has_its_quota_and_a_warning_for_what_is_ignored():
    annotations = {
        "yunikorn.apache.org/namespace.quota": '{"cpu": "4"}',
        "yunikorn.apache.org/namespace.maxApps": "many",
    }
    loaded = load(
        [
            manifest("v1", "Namespace", "a", {"annotations": annotations}),
            manifest("v1", "Namespace"),
        ]
    )
    limited, free = loaded.namespaces
    assert (limited.quota.maximum, free.quota) == ({"cpu": 4000}, None)
    assert ["maxApps is ignored" in warning for warning in loaded.warnings] == [True]
