"""Every field and key that other projects publish is modelled, harmless or not yet modelled.

`tests/support/published.py` lists them. Each that is not yet modelled has a sample here, whose
plan must leave a pod undecided.
"""

import json
import tomllib
from collections import defaultdict
from pathlib import Path

import msgspec.inspect
import pytest

import berth
from berth.formats.dra import GROUP
from berth.formats.files.checks.kinds import TYPES
from berth.formats.kubernetes import schema
from berth.formats.objects import unmodelled
from berth.formats.objects.abridge import abridge
from berth.formats.workloads import KINDS as WORKLOADS
from tests.formats.published.kinds import KINDS
from tests.formats.published.samples import FIELDS, NODE, VALUES
from tests.support.manifests import bare_pod, container, marked_pod, template, workload
from tests.support.objects import node, pod

HERE = Path(__file__).parent
PUBLISHED = json.loads((HERE / "fields.json").read_text())
HARMLESS = {
    f"{name}.{field}"
    for name, fields in tomllib.loads((HERE / "fields.toml").read_text()).items()
    for field in fields.split()
}
KEYS = {key for keys in json.loads((HERE / "keys.json").read_text()).values() for key in keys}
CLASSES = {
    name: {prefix + end for prefix, ends in rows.items() for end in ends.split()}
    for name, rows in tomllib.loads((HERE / "keys.toml").read_text()).items()
}


def struct_in(type_):
    if isinstance(type_, msgspec.inspect.StructType):
        return type_
    inner = (getattr(type_, name, None) for name in ("item_type", "value_type", "type"))
    held = (*getattr(type_, "types", ()), *filter(None, inner))
    return next(filter(None, map(struct_in, held)), None)


def walk(published):
    """The fields within reach, and those among them that Berth decodes."""
    pending = [
        (name, msgspec.inspect.type_info(TYPES[kind]))
        for kind, names in KINDS.items()
        for name in names.split()
    ]
    seen, reached, decoded = set(), set(), set()
    while pending:
        name, shape = pending.pop()
        if (name, shape.cls) in seen or name not in published:
            continue
        seen.add((name, shape.cls))
        own = {field.encode_name: field.type for field in shape.fields}
        for field, held in published[name].items():
            if field in ("apiVersion", "kind"):
                continue
            reached.add(path := f"{name}.{field}")
            if field in own and path not in FIELDS:
                decoded.add(path)
                if held and (inner := struct_in(own[field])):
                    pending.append((held, inner))
    return reached, decoded


def test_every_kind_that_makes_or_groups_pods_is_walked():
    wanted = {key for key in TYPES if key in WORKLOADS or key[0] == GROUP or key[1] == "PodGroup"}
    assert wanted <= KINDS.keys()


def test_every_published_field_has_one_class():
    reached, decoded = walk(PUBLISHED)
    assert len(reached) > 900
    assert sorted(reached - decoded - HARMLESS - FIELDS.keys()) == []
    assert sorted((HARMLESS | FIELDS.keys()) - reached) == []
    assert sorted(HARMLESS & (decoded | FIELDS.keys())) == []


def test_the_servers_own_schema_has_no_field_without_a_class(cluster):
    def short(reference):
        *_, group, _, name = reference.split(".")
        return f"{group}.{name}"

    served = defaultdict(dict)
    for name, definition in cluster.api.get("/openapi/v2")["definitions"].items():
        for field, written in definition.get("properties", {}).items():
            held = written.get("items") or written.get("additionalProperties") or written
            served[short(name)][field] = "$ref" in held and short(held["$ref"])
    reached, decoded = walk(served)
    decoded |= walk(PUBLISHED)[1]  # Some of its fields are read only in an operator's kind.
    assert len(reached) > 400
    assert sorted(reached - decoded - HARMLESS - FIELDS.keys()) == []


def test_every_published_key_has_one_class():
    classes = (*CLASSES.values(), unmodelled.KEYS | unmodelled.SHARE_RESOURCES)
    assert len(KEYS) > 500
    assert sorted(key for key in KEYS if sum(key in each for each in classes) != 1) == []
    assert sorted(set().union(*CLASSES.values()) - KEYS) == []


def states(*objects):
    plan = berth.plan(NODE, objects)
    return {(each.state, *{reason.code for reason in each.reasons}) for each in plan.pods}


@pytest.mark.parametrize("field", FIELDS)
def test_a_field_that_is_not_yet_modelled_leaves_its_pods_undecided(field):
    plain, constrained = FIELDS[field]
    assert states(*plain) == {("placed",)}
    assert {state for state, *_ in states(*constrained)} == {"undecided"}


@pytest.mark.parametrize("place", ["labels", "annotations"])
@pytest.mark.parametrize("key", unmodelled.CONSTRAINTS)
def test_so_does_a_key(key, place):
    marks = {place: {key: VALUES.get(key, "2")}}
    if place == "labels" and key in unmodelled.ONLY_ANNOTATIONS:
        assert states(marked_pod(**marks)) == {("placed",)}
        return
    assert states(marked_pod(**marks)) == {("undecided", "NotModelled")}
    job = workload("batch/v1", "Job", metadata=marks, template=template())
    on_workloads = unmodelled.CONSTRAINTS[key].on_workloads
    assert states(job) == {("undecided", "NotModelled") if on_workloads else ("placed",)}


@pytest.mark.parametrize("resource", sorted(unmodelled.SHARE_RESOURCES))
def test_so_does_another_schedulers_share(resource):
    asking = bare_pod(containers=[container(limits={resource: 1})])
    plan = berth.plan(node("n", resources={resource: "8"}), asking)
    assert [each.state for each in plan.pods] == ["undecided"]


@pytest.mark.parametrize("key", unmodelled.PROTECTIONS)
def test_a_limit_on_evictions_that_is_not_modelled_prevents_them(key):
    def evicts(marks):
        running = pod("running", cpu="8", nodeName="n")
        running["metadata"]["annotations"] = marks
        return berth.plan(node("n"), running, pod("urgent", cpu="8", priority=9)).pods[0].evicts

    assert evicts({}) == ("default/running",)
    assert evicts({key: VALUES.get(key, "2")}) == ()


def test_a_snapshot_keeps_what_is_not_yet_modelled():
    annotations = dict.fromkeys(unmodelled.KEYS, "x")
    assert abridge(schema.Metadata(annotations=annotations))["annotations"] == annotations
