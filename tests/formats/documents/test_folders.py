import gzip
import os

import pytest

from berth.formats.documents import read
from berth.formats.errors import InputError

POD = b"# A pod.\n---\napiVersion: v1\nkind: Pod\n"


def outcome(folder, name, content, *more):
    (folder / "a.yaml").write_text("kind: Node")
    (folder / name).write_bytes(content) if content else os.mkfifo(folder / name)
    warnings = []
    found = read([folder, *more], warn=lambda *warning: warnings.append(": ".join(warning)))
    return [each.kind for each in found], warnings


@pytest.mark.parametrize("name", ["b.json.gz", "b.YAML.GZ", "b.gz", "b.jsonl"])
def test_a_compressed_dump_is_read(tmp_path, name):
    assert outcome(tmp_path, name, gzip.compress(POD)) == (["Node", "Pod"], [])


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("dump.tar.gz", b"x", "archive"),
        ("dump.zip", b"x", "archive"),
        ("pods.json.lz4", b"x", "only gzip"),
        ("pods.txt", POD.decode().encode("utf-16"), "seems to hold objects"),
        ("pods", b'{\n  "apiVersion": "v1",', "seems to hold objects"),
        ("queues.conf", b"partitions:\n", "seems to hold objects"),
        ("job.yaml.old.gz", gzip.compress(POD), "seems to hold objects"),
        ("pods.gz", gzip.compress(POD)[:-5], "cut short"),
        ("pipe.yaml", None, "pipe"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_may_matter_and_is_not_read_is_named(tmp_path, name, content, reason):
    kinds, (warning,) = outcome(tmp_path, name, content)
    assert kinds == ["Node"]
    assert reason in warning.removeprefix(f"{tmp_path / name}: this file is not read: ")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README.md", b"# Jobs\n\nWrite it so:\n\n" + POD),
        ("run.sh", b"#!/bin/sh\nkubectl apply -f - <<EOF\n" + POD),
        ("Makefile", b"all:\n\tberth plan .\n"),
        ("logo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"),
        ("train.log.gz", gzip.compress(b"epoch 1\n", mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_passed_over_quietly(tmp_path, name, content):
    assert outcome(tmp_path, name, content) == (["Node"], [])


def test_a_file_that_is_also_named_is_not_missed(tmp_path):
    assert outcome(tmp_path, "pods.txt", POD, tmp_path / "pods.txt") == (["Node", "Pod"], [])


def test_a_folder_with_nothing_to_read_names_what_it_has(tmp_path):
    (tmp_path / "dump.tgz").touch()
    with pytest.raises(InputError, match=r"dump\.tgz is not read: it is an archive"):
        list(read([tmp_path]))
