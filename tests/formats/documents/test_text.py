import io
import json
import tarfile
import zipfile

import pytest

from berth.formats.documents.compression import BLOCK
from tests.support.documents import documents, objects, refusal

POD = {"kind": "Pod", "note": "é😀\nb\n"}
TEXTS = {
    "yaml": "kind: Pod\nnote: |\n  é😀\n  b\n",
    "json": json.dumps(POD, indent=0, ensure_ascii=False),
}


@pytest.mark.parametrize("form", TEXTS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_how_a_file_was_saved_does_not_matter(tmp_path, form, newline, mark, encoding):
    saved = (mark + TEXTS[form].replace("\n", newline)).encode(encoding)
    [document] = documents(tmp_path, saved)
    assert document.decode(dict) == POD
    assert document.line(["note"]) == {"yaml": 2, "json": 3}[form]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_characters_and_line_ends_survive_the_edges_of_blocks(tmp_path, encoding):
    saved = ("#😀 \r\n" * 100_000 + "kind: Pod\r\n").encode(encoding)
    [document] = documents(tmp_path, saved)
    assert (document.kind, document.line()) == ("Pod", 100_001)


def test_joined_files_have_a_mark_each(tmp_path):
    assert objects(tmp_path, "\ufeff---\nkind: Pod\n" * 2) == [{"kind": "Pod"}] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("note", ["é", "ü", "€", "Größe", "a \u2013 b", "l\u2019été"])
@pytest.mark.parametrize("end", ["", "\r\n"])
def test_one_accent_in_a_tiny_file_is_enough(tmp_path, encoding, note, end):
    assert objects(tmp_path, f"a: {note}{end}".encode(encoding)) == [{"a": note}]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("offset", [BLOCK - 1, BLOCK, 20 * BLOCK])
def test_the_first_accent_may_come_late(tmp_path, encoding, offset):
    saved = ("\na: ".rjust(offset, "#") + "é\n").encode(encoding)
    assert objects(tmp_path, saved) == [{"a": "é"}]


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk", "cp1251", "mac_roman"])
def test_comments_in_another_legacy_encoding_do_no_harm(tmp_path, encoding):
    saved = "# 表、設定… Привет Å\nkind: Pod\n".encode(encoding, "ignore")
    assert objects(tmp_path, saved) == [{"kind": "Pod"}]


def archive(form):
    file = io.BytesIO()
    if form == "zip":
        with zipfile.ZipFile(file, "w") as packed:
            packed.writestr("a.yaml", "kind: Pod\n")
    else:
        with tarfile.open(fileobj=file, mode=form) as packed:
            packed.addfile(tarfile.TarInfo("a.yaml"))
    return file.getvalue()


@pytest.mark.parametrize("form", ["zip", "w", "w:gz"])
def test_an_archive_is_called_one(tmp_path, form):
    assert "archive; unpack it" in refusal(tmp_path, archive(form)).cause


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"\x7fELF\x02\x01\x01\0\0\0", 1, "binary file"),
        (b"kind: Pod\n" + "---\n".encode("utf-16"), 2, "two encodings"),
        (b"kind: Pod\n" + TEXTS["yaml"].encode("utf-16-le") * 9, 2, "two encodings"),
        ("kind: Pod\n".encode("utf-16")[:-1], None, "cut short"),
        (b"kind: Pod\nnote: \x1b[31mred\n", 2, "U+001B"),
    ],
)
def test_what_is_not_text_is_refused(tmp_path, content, line, cause):
    error = refusal(tmp_path, content)
    assert error.line == line
    assert cause in error.cause
