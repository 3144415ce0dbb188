"""What a valid file comes to, and the warnings for what does not do as it seems."""

import pytest

from berth.formats.yunikorn.namespaces import read_namespace_quota
from berth.formats.yunikorn.reader import read_text
from berth.model.frozen import FrozenMap
from berth.model.queues import DEFAULT_QUEUES, Limit, NamespaceQuota, QueueSettings, User
from tests.support.queue_files import partition, specs, tree


def leaf(fields):
    return tree(f"{{name: a, {fields}}}")


def test_the_default_queues_are_what_their_text_says():
    assert read_text(DEFAULT_QUEUES.source).config == DEFAULT_QUEUES


def test_a_stated_checksum_is_left_out_of_the_checksum():
    text = tree() + "\n"
    checksum = read_text(text).config.checksum
    assert read_text(f"{text}checksum: {checksum}").config.checksum == checksum


def test_root_is_inserted_and_takes_the_partitions_limits():
    limit = "limits: [{limit: x, users: [bob], maxresources: {vcore: 1}}]"
    queues = specs(partition(f"queues: [{{name: Dev, queues: [{{name: B}}]}}], {limit}"))
    assert {path: queue.is_parent for path, queue in queues.items()} == {
        "root": True,
        "root.dev": True,
        "root.dev.b": False,
    }
    assert queues["root"].limits == (Limit("x", ("bob",), (), FrozenMap({"cpu": 1000})),)


def test_the_partitions_switches():
    more = (
        "preemption: {enabled: off, quotapreemptionenabled: yes}, "
        "nodesortpolicy: {type: binpacking, resourceweights: {vcore: 2, cpu: 9}}"
    )
    config = read_text(tree(more=more)).config
    assert (config.preemption, config.quota_preemption) == (False, True)
    assert (config.node_sort_policy, config.node_sort_weights) == ("binpacking", {"cpu": 2.0})


@pytest.mark.parametrize(
    ("written", "maximum"),
    [
        ("vcore: 2, memory: 1G", {"cpu": 2000, "memory": 10**9}),
        ("vcore: 500m, memory: 1Gi, pods: 010", {"cpu": 500, "memory": 2**30, "pods": 10}),
        ("cpu: 4", {}),
        ("nvidia.com/gpu: 0", {}),
        ("nvidia.com/gpu: 0, pods: 5", {"nvidia.com/gpu": 0, "pods": 5}),
        ("nvidia.com/gpu: 0, cpu: 4", {"nvidia.com/gpu": 0}),
    ],
)
def test_maxima(written, maximum):
    assert specs(leaf(f"resources: {{max: {{{written}}}}}"))["root.a"].maximum == maximum


@pytest.mark.parametrize(
    ("written", "meaning", "inherited"),
    [
        ("application.sort.policy: fair", {"sort_policy": "fair"}, True),
        ("application.sort.policy: Fair", {}, True),
        ("application.sort.policy: stateaware", {}, True),
        ("application.sort.priority: Disabled", {"sort_by_priority": False}, True),
        ("priority.policy: FENCE", {"priority_fence": True}, False),
        ("priority.offset: -7", {"priority_offset": -7}, False),
        ("priority.offset: 2147483648", {}, False),
        ("preemption.policy: fence", {"preemption_policy": "fence"}, False),
        ("preemption.policy: Disabled", {"preemption_policy": "disabled"}, True),
        ("preemption.delay: 1h2m3.5s", {"preemption_delay": 3723.5}, True),
        ("preemption.delay: 0s", {}, True),
        ("preemption.delay: 10", {}, True),
        ("quota.preemption.delay: 250ms", {"quota_preemption_delay": 0.25}, True),
        ("application.unschedasks.backoff: 3", {}, True),
        ("application.unschedasks.backoff.delay: .5m", {}, True),
    ],
)
def test_properties(written, meaning, inherited):
    queues = specs(leaf(f"properties: {{{written}}}, queues: [{{name: b}}]"))
    assert queues["root.a"].settings == QueueSettings(**meaning)
    assert queues["root.a.b"].settings == QueueSettings(**meaning if inherited else {})


def test_a_bad_value_gives_the_default_and_not_the_parents():
    child = "{name: a, properties: {preemption.delay: soon}}"
    queues = specs(tree(child, root="properties: {preemption.delay: 5s}"))
    assert queues["root.a"].settings.preemption_delay == 30


@pytest.mark.parametrize(
    ("acl", "admitted"),
    [
        ("", ""),
        ("*", "bob sue sa:x"),
        (" *", "bob sue sa:x"),
        ("bob *", "bob sue sa:x"),
        ("*,bob", "bob"),
        ("bob dev", "bob sue"),
        (" dev", "sue"),
        ("dev", ""),
        ("sa:x ops.eu", ""),
    ],
)
def test_acls(acl, admitted):
    queue = specs(leaf(f"adminacl: '{acl}'"))["root.a"]
    users = [User("bob"), User("sue", ("dev",)), User("sa:x", ("ops.eu",))]
    assert [user.name for user in users if queue.admits(user)] == admitted.split()


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (leaf("resources: {max: {cpu: 4}}"), 'the key "cpu" has no effect'),
        (leaf("resources: {guaranteed: {gpu: 4}}"), 'did you mean "nvidia.com/gpu"?'),
        (leaf("resources: {max: {nvidia.com/gpu: 0}}"), "only zeros limits nothing"),
        (leaf("resources: {max: {memory: 1024}}"), "only 1 KiB"),
        (leaf("submitacl: system:serviceaccount:a:b"), "is dropped from the ACL"),
        (leaf("submitacl: 'bob, sue'"), 'what follows the space names groups: "sue"'),
        (leaf("maxapplications: 1.5"), "counts as 1"),
        (leaf("childtemplate: {maxapplications: 1}"), "is a leaf"),
        (leaf("properties: {preemption.dealy: 1s}"), 'did you mean "preemption.delay"?'),
        (leaf("properties: {preemption.delay: 10}"), "a duration with its unit"),
        (leaf("properties: {application.unschedasks.backoff: +3}"), "without a sign"),
        (leaf("properties: {application.unschedasks.backoff.delay: 0s}"), "above 0"),
        (leaf("properties: {quota.preemption.delay: 1s}"), "quotapreemptionenabled"),
        (leaf("parent: true, properties: {preemption.delay: 1s}"), "put it in childtemplate"),
        (tree("{name: root, resources: {max: {pods: 1}}}"), "a queue named root"),
        (tree(root=""), "no ACL admits anyone"),
        (tree(rules="{name: user, filter: {type: Deny, users: [bob]}}"), "acts as allow"),
        (tree(rules="{name: user, filter: {type: deny}}"), "denies everyone"),
        (tree(rules="{name: user, filter: {users: [a*, b]}}"), "only a lone entry"),
        (tree(rules="{name: user, value: x}"), "value has no effect"),
        (tree(rules="{name: tag, value: team}"), "never matches"),
        (tree(rules="{name: user, parent: {name: fixed, value: root}}"), "root.root"),
        (tree(rules="{name: fixed, value: rooted, create: true}"), "taken for a full path"),
        (tree(more="usergroupresolver: {type: os}"), "usergroupresolver has no effect"),
        (tree(more="nodesortpolicy: {resourceweights: {vcore: .inf}}"), "not finite"),
        (tree()[:-1] + ", {name: gpu, queues: []}]", 'the partition "gpu" has no effect'),
        (tree() + "\n---\npartitions: []", "only the first YAML document"),
        ("", "the default queues apply"),
    ],
)
def test_each_trap_gets_one_warning(text, warning):
    (found,) = read_text(text).warnings
    assert warning in found


@pytest.mark.parametrize(
    ("annotations", "quota", "warnings"),
    [
        ({}, {}, 0),
        (
            {"namespace.quota": '{"cpu": "1.5", "x/y": "0"}'},
            {"maximum": {"cpu": 1500, "x/y": 0}},
            0,
        ),
        ({"namespace.guaranteed": '{"memory": "1Gi"}'}, {"guaranteed": {"memory": 2**30}}, 0),
        ({"namespace.quota": '{"vcore": "500"}'}, {"maximum": {"cpu": 500}}, 0),
        ({"namespace.max.cpu": "2"}, {"maximum": {"cpu": 2000}}, 0),
        (
            {"namespace.max.cpu": "2", "namespace.quota": '{"pods": "1"}'},
            {"maximum": {"pods": 1}},
            1,
        ),
        ({"namespace.max.cpu": "2", "namespace.max.memory": "lots"}, {}, 1),
        ({"namespace.quota": '{"cpu": 2}'}, {}, 1),
        ({"namespace.quota": '{"cpu": "0"}'}, {}, 1),
        ({"namespace.quota": '{"cpu": "-1", "pods": "1"}'}, {}, 1),
        ({"namespace.maxApps": "3"}, {"max_applications": 3}, 0),
        ({"namespace.maxApps": "-3"}, {}, 1),
        ({"parentqueue": "root.a"}, {"parent_queue": "root.a"}, 0),
    ],
)
def test_namespace_annotations(annotations, quota, warnings):
    prefixed = {f"yunikorn.apache.org/{key}": value for key, value in annotations.items()}
    found, said = read_namespace_quota(prefixed)
    assert (found, len(said)) == (NamespaceQuota(**quota), warnings)
