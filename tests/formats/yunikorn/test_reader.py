"""The forms that a queue file comes in, and the lines that messages point to."""

import base64
import gzip
import json
from textwrap import indent

import pytest

from berth.formats import documents
from berth.formats.errors import InputError
from berth.formats.yunikorn.config_maps import ConfigMap
from berth.formats.yunikorn.reader import read_config_maps, read_documents, read_path
from berth.formats.yunikorn.settings import Settings
from berth.model.queues import DEFAULT_QUEUES

GOOD = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: '*'
        queues:
          - name: dev
"""
BAD = GOOD.replace("dev", "d.v")


def packed(text):
    return base64.b64encode(gzip.compress(text.encode())).decode()


def head(name="yunikorn-configs", namespace="yunikorn"):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, namespace: {namespace}}}\n"


def block(text, **metadata):
    return f"{head(**metadata)}data:\n  queues.yaml: |\n{indent(text, '    ')}"


def as_json(text):
    metadata = {"name": "yunikorn-configs"}
    return json.dumps({"kind": "ConfigMap", "metadata": metadata, "data": {"queues.yaml": text}})


def as_list(text):
    return f"apiVersion: v1\nitems:\n- {indent(block(text), '  ')[2:]}kind: List\n"


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, encoding="utf-8"):
        (tmp_path / "q.yaml").write_bytes(text.encode(encoding))
        return "q.yaml"

    return write


@pytest.mark.parametrize(
    ("wrap", "place"),
    [
        (str, "q.yaml:7: "),
        (block, "q.yaml:12: "),
        (as_list, "q.yaml:14: "),
        (lambda text: "---\n# empty\n---\nkind: Service\n---\n" + block(text), "q.yaml:17: "),
        (lambda text: f"queues.yaml: |-\n{indent(text, '  ')}", "q.yaml:8: "),
        (lambda text: f"data:\n  queues.yaml: |\n{indent(text, '    ')}", "q.yaml:9: "),
        (as_json, "q.yaml:1: queues.yaml, line 7: "),
        (
            lambda text: f"{head()}data:\n  queues.yaml: {json.dumps(text)}",
            "q.yaml:5: queues.yaml, line 7: ",
        ),
        (
            lambda text: f"{head()}binaryData:\n  queues.yaml.gz: {packed(text)}",
            "q.yaml:5: queues.yaml.gz, line 7: ",
        ),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_every_form_gives_the_same_tree_and_its_own_line(save, wrap, place, encoding, newline):
    def read(text):
        return read_path(save(wrap(text).replace("\n", newline), encoding))

    file = read(GOOD)
    assert ([q.path for q in file.config.root.walk()], file.warnings) == (["root", "root.dev"], ())
    with pytest.raises(InputError) as raised:
        read(BAD)
    assert str(raised.value).startswith(f'{place}"d.v" cannot name a queue')


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind: Pod\n", 'the kinds here are "Pod"'),
        (block(GOOD) + "---\n" + block(GOOD, namespace="other"), "keep one set"),
        (f"{head()}data: {{service.disableGangScheduling: true}}", "service.disableGangScheduling"),
        (f"{head()}data: {{service.volumeBindTimeout: '10'}}", "a duration with its unit"),
        (f"{head()}binaryData: {{queues.yaml.gz: {packed(GOOD)[:-12]}}}", "not a gzip file"),
    ],
)
def test_bad_config_maps(save, text, cause):
    with pytest.raises(InputError, match=cause):
        read_path(save(text))


def test_an_archive_is_unpacked_only_up_to_the_limit():
    with pytest.raises(InputError, match=r"unpacked, .* limit of 8 MiB"):
        read_config_maps(ConfigMap("c", {}, {"queues.yaml.gz": packed("#" * (9 << 20))}))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (block(GOOD, name="mine"), "q.yaml:3: in a cluster only yunikorn-defaults"),
        (block(GOOD).replace("queues.yaml", "queues.yml"), 'did you mean "queues.yaml"?'),
        (block(GOOD) + "  log.level: INFO", "q.yaml:13: log.level: this tunes"),
        (head(), "q.yaml: there is no queues.yaml in it"),
    ],
)
def test_config_maps_that_do_not_do_what_they_seem_to(save, text, warning):
    assert warning in read_path(save(text)).warnings[0]


def test_configs_overrides_defaults_key_by_key():
    defaults = ConfigMap(
        "d", {"a.yaml": GOOD, "service.policyGroup": "b", "service.clusterId": "x"}
    )
    file = read_config_maps(defaults, ConfigMap("c", {"service.policyGroup": "a"}))
    assert file.config.source == GOOD
    assert file.settings == Settings(cluster_id="x", policy_group="a")


def test_binary_data_overrides_data():
    both = ConfigMap("c", {"queues.yaml": BAD}, {"queues.yaml.gz": packed(GOOD)})
    assert read_config_maps(both).config.source == GOOD


def test_without_config_maps_the_default_queues_apply():
    file = read_config_maps(None, None)
    assert (file.config, file.present) == (DEFAULT_QUEUES, False)


def test_among_other_documents_the_order_of_the_two_does_not_matter(save):
    text = "---\n".join([block(GOOD), block(BAD, name="yunikorn-defaults"), block(BAD, name="x")])
    assert read_documents(documents.read([save(text)])).config.source == GOOD
    assert read_documents(documents.read([save(block(GOOD, name="x"))])) is None


def test_webhook_settings_are_typed_and_a_bad_one_means_the_default():
    data = {
        "admissionController.filtering.processNamespaces": "^a$, b ,",
        "admissionController.filtering.bypassNamespaces": "(",
        "admissionController.accessControl.bypassAuth": "T",
    }
    file = read_config_maps(ConfigMap("c", data))
    admission = file.settings.admission
    assert [pattern.source for pattern in admission.process_namespaces] == ["^a$", "b"]
    assert [pattern.source for pattern in admission.bypass_namespaces] == ["^kube-system$"]
    assert admission.bypass_auth
    assert ["the default applies" in warning for warning in file.warnings] == [True]
