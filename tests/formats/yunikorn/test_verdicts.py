"""Which files are valid. Each verdict in these tables is also that of YuniKorn's own code."""

from pathlib import Path

import pytest

from berth.formats.errors import InputError
from berth.formats.yunikorn.reader import judge, read_path, read_text
from berth.formats.yunikorn.report import Unloadable
from tests.support.queue_files import partition, tree

SAMPLES = Path(__file__).parents[4] / "shared/samples/queues"


def maximum(amounts):
    return tree(f"{{name: a, resources: {{max: {{{amounts}}}}}}}")


def family(parent, *children):
    below = ", ".join(f"{{name: c{n}, {child}}}" for n, child in enumerate(children))
    return tree(f"{{name: p, queues: [{below}], {parent}}}")


def limits(*entries):
    return f"limits: [{', '.join(f'{{{entry}}}' for entry in entries)}]"


def filtered(fields):
    return tree(rules=f"{{name: user, filter: {{{fields}}}}}")


MAX_2, MAX_3 = "resources: {max: {vcore: 2}}", "resources: {max: {vcore: 3}}"
SURE_2, SURE_3 = "resources: {guaranteed: {vcore: 2}}", "resources: {guaranteed: {vcore: 3}}"
BOB_2, BOB_3 = "users: [bob], maxapplications: 2", "users: [bob], maxapplications: 3"
ALL_2 = "users: ['*'], maxapplications: 2"
BOB_CORES = "users: [bob], maxresources: {vcore: 3}"

VALID = [
    "",
    partition("queues: []"),
    partition("queues: [{name: a}, {name: b}]"),
    "partitions: [{queues: [{name: root}]}]",
    tree("{name: yes}, {name: 010}, {name: 1e3}, {name: 'a:#/@-_'}, ~"),
    tree("{name: a, parent: 'yes', maxapplications: 0x10, resources: ~}"),
    tree("{name: a, maxapplications: 1.5, properties: {x: .inf, y: ~}}"),
    tree("&a {name: a, maxapplications: 1}, {<<: *a, name: b}"),
    tree("{<<: [{name: a}, {name: [shadowed]}]}"),
    tree() + "\n---\nanything: else",
    "# one\n\t# two\n" + tree(),
    maximum("vcore: 500m, memory: 1 Gi, pods: '010', x: 7Ei"),
    family(MAX_2, "resources: {max: {memory: 1Ti}}"),
    family(SURE_2, SURE_2, "resources: {guaranteed: {memory: 1Gi}}"),
    family("maxapplications: 2", "maxapplications: 2", "maxapplications: 2"),
    tree(root=limits(BOB_2, ALL_2)),
    tree(root=limits("groups: [dev, '*'], maxapplications: 1")),
    tree(root=limits(BOB_2), more=limits(BOB_2)),
    family(limits(BOB_3, ALL_2), limits(BOB_3)),
    tree("{name: a}", rules="{name: fixed, value: A}"),
    tree("{name: a, parent: true}", rules="{name: user, parent: {name: fixed, value: a}}"),
    tree(rules="{name: fixed, value: root.x.y, create: true}"),
    tree(rules="{name: Fixed, value: missing}"),
    filtered(r"users: ['\pL+(?<n>x)\z'], groups: ['(', ')']"),
    tree(more="nodesortpolicy: {type: binpacking, resourceweights: {vcore: 0, memory: .inf}}"),
]

INVALID = [
    ("[]", "the file: got a list, expected a mapping"),
    ("partition: []", 'unknown key "partition" in the file; did you mean "partitions"?'),
    (tree("{name: a, submitACL: x}"), 'did you mean "submitacl"?'),
    (tree("{name: a, zzz: x}"), "expected one of name, parent, resources"),
    (tree("{name: a, name: b}"), 'the key "name" is repeated'),
    (tree("{name: a, <<: {zzz: 1}}"), 'unknown key "zzz"'),
    (tree("{name: a, <<: 1}"), '<<: got "1", expected a mapping'),
    (tree("{name: [a]}"), "name: got a list, expected text"),
    (tree("{name: !!int a}"), "what its tag !!int says"),
    (tree("{name: a, parent: !!bool yes}"), "what its tag !!bool says"),
    (tree("{name: a, parent: 'true'}"), "expected true or false, without quotes"),
    (tree("{name: a, maxapplications: '3'}"), "expected a whole number, 0 or more, without quotes"),
    (tree("{name: a, maxapplications: -1}"), "expected a whole number"),
    (tree("{name: a, queues: {name: b}}"), "expected a list"),
    (tree("&a {name: a, queues: [*a]}"), "*a names no complete anchor"),
    ("partitions:\n\t- name: default", "a tab is used for indentation"),
    ("partitions:\xa0[]", "non-breaking space"),
    ("partitions: [{name: default}]", "a partition needs `queues`"),
    ("partitions: [{queues: []}, {name: DEFAULT, queues: []}]", "two partitions"),
    (tree(root="resources: {max: {}}"), "root takes no resources"),
    (tree("{name: a.b}"), '"a.b" cannot name a queue'),
    (tree(f"{{name: {'a' * 65}}}"), "cannot name a queue"),
    (tree("{name: a}, {name: A}"), 'root has two queues named "a"'),
    (tree(root="adminacl: a b c"), "more than one space"),
    (maximum("vcore: 1.5"), "such as 2 or 1500m"),
    (maximum("memory: -1"), "is not a whole number"),
    (maximum("memory: ~"), "is not a whole number"),
    (maximum("memory: 1K"), "unknown suffix"),
    (maximum("cpu: 500m"), "only vcore may"),
    (maximum("memory: 8Ei"), "too large"),
    (maximum("vcore: 1E"), "too large"),
    (tree("{name: a, resources: {max: {x: 0}, guaranteed: {x: 1}}}"), "above its max (x 1 > 0)"),
    (family(MAX_2, MAX_3), "root.p.c0: its max is above that of a queue over it (vcore 3 > 2)"),
    (family(MAX_2, f"queues: [{{name: g, {MAX_3}}}]"), "root.p.c0.g: its max is above"),
    (family(SURE_3, SURE_2, SURE_2), "more than its guarantee (vcore 4 > 3)"),
    (family(MAX_3, SURE_2, SURE_2), "more than its max (vcore 4 > 3)"),
    (family(SURE_2, f"queues: [{{name: g, {SURE_3}}}]"), "root.p: the guarantees below it"),
    (family("maxapplications: 2", "maxapplications: 3"), "needs maxapplications from 1 to 2"),
    (family("maxapplications: 2", ""), "needs maxapplications from 1 to 2"),
    (tree(root=limits("maxapplications: 1")), "needs users or groups"),
    (tree(root=limits("users: [bob]")), "needs maxresources or maxapplications"),
    (tree(root=limits("users: [bob], maxresources: {x: 0}")), "needs an amount above 0"),
    (tree(root=limits("groups: [a@b], maxapplications: 1")), "is not a valid name"),
    (tree(root=limits(BOB_2, BOB_3)), "two limits in one queue"),
    (tree(root=limits(ALL_2, BOB_2)), "must be last"),
    (tree(root=limits("groups: ['*'], maxapplications: 1")), "a named group before it"),
    (tree(root=limits(BOB_2), more=limits(BOB_3)), "they differ"),
    (tree(root=limits(BOB_2), more=limits(f"{BOB_2}, groups: []")), "they differ"),
    (family(f"{MAX_2}, {limits(BOB_CORES)}"), "above that for root.p itself (vcore 3 > 2)"),
    (family(f"maxapplications: 2, {limits(BOB_3)}"), "(maxapplications 3 > 2)"),
    (family(limits(BOB_2), limits(BOB_3)), 'above that for the user "bob" in root.p'),
    (family(limits(ALL_2), limits(BOB_3)), 'above that for the user "*" in root.p'),
    (family(limits(BOB_2), limits(BOB_CORES)), "this limit needs maxapplications"),
    (tree(rules="{name: a-b}"), "cannot name a rule"),
    (tree(rules="{name: fixed, value: a}"), "create is off"),
    (tree("{name: A}", rules="{name: fixed, value: A}"), "not in the file in lower case"),
    (tree("{name: a, parent: true}", rules="{name: fixed, value: a}"), "is not a leaf"),
    (tree("{name: a}", rules="{name: fixed, value: a.b, create: true}"), "as a is a leaf"),
    (
        tree(
            "{name: a, queues: [{name: b}]}", rules="{name: user, parent: {name: fixed, value: a}}"
        ),
        "needs `parent: true`",
    ),
    (
        tree(rules="{name: fixed, value: root.a, parent: {name: fixed, value: b}}"),
        "cannot have a parent rule",
    ),
    (filtered("type: block"), "allow or deny"),
    (filtered("users: ['a b']"), "neither a user name nor a regular expression"),
    (filtered("groups: ['(?=a)']"), "neither a group name nor a regular expression"),
    (filtered(r"users: ['(a)\1']"), "nor a regular expression"),
    (tree(more="nodesortpolicy: {type: Fair}"), 'did you mean "fair"?'),
    (tree(more="nodesortpolicy: {resourceweights: {vcore: -1}}"), "is negative"),
]

UNLOADABLE = [
    ("# nothing", "no partition named default"),
    ("partitions: [{name: gpu, queues: []}]", "no partition named default"),
    (partition("queues: [{name: Root}]"), "must be spelt root"),
    (tree(root="submitacl: 'bob  dev'"), "more than one space"),
    (tree(root="childtemplate: {resources: {max: {vcore: 1.5}}}"), "is not a whole number"),
    (tree(rules="{name: provide}"), 'unknown rule "provide"; did you mean "provided"?'),
    (tree(rules="{name: recovery}"), "unknown rule"),
    (tree(rules="{name: tag}"), "a tag rule needs a value"),
    (tree(rules="{name: fixed, value: 'a b', create: true}"), "cannot name a queue"),
    (tree(rules="{name: fixed, value: root.a, parent: {name: user}}"), "cannot have a parent"),
]


@pytest.mark.parametrize("text", VALID)
def test_valid(text):
    verdict = judge(lambda: read_text(text))
    assert verdict.error is None
    assert verdict.config is not None


@pytest.mark.parametrize(("text", "cause"), INVALID)
def test_invalid(text, cause):
    assert cause in judge(lambda: read_text(text)).error.cause


@pytest.mark.parametrize(("text", "cause"), UNLOADABLE)
def test_a_file_that_cannot_load_is_valid_with_a_warning_but_is_never_used(text, cause):
    verdict = judge(lambda: read_text(text))
    assert (verdict.valid, verdict.config) == (True, None)
    assert cause in verdict.warnings[0]
    with pytest.raises(Unloadable):
        read_text(text)


def alias_bomb():
    levels = [f"- &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]" for n in range(9)]
    return "\n".join(["- &l0 [a]", *levels])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tree(more="usergroupresolver: {type: ldap}"), "LDAP"),
        (lambda: "#" * (9 << 20), "limit of 8 MiB"),
        (lambda: "[" * 5000, "limit of 200 levels"),
        (alias_bomb, "aliases expand past the limit"),
        (lambda: maximum(", ".join(f"r{n}: 1" for n in range(257))), "limit of 256 keys"),
        (lambda: maximum(f"memory: {'9' * 5000}"), "too large"),
    ],
)
def test_berths_own_refusals(make, cause):
    with pytest.raises(InputError, match=cause):
        read_text(make())


def test_the_deepest_tree_and_chain_of_rules_are_read():
    queues = "{name: q, queues: [" * 96 + "]}" * 96
    rules = "{name: user, parent: " * 195 + "~" + "}" * 195
    assert len(list(read_text(tree(queues, rules=rules)).config.root.walk())) == 97


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared is absent")
def test_yunikorns_own_files_get_their_verdicts():
    paths = sorted(SAMPLES.glob("*/*.yaml"))
    verdicts = {path: judge(lambda path=path: read_path(path)) for path in paths}
    assert {path.parent.name for path in paths} == {"valid", "invalid"}
    assert [p for p, v in verdicts.items() if v.valid != (p.parent.name == "valid")] == []
    assert all(verdict.config for verdict in verdicts.values() if verdict.valid)
