import bz2
import gzip
import io
import json
import lzma
import random
import sys
import tracemalloc

import pytest

from berth.formats.documents import read
from berth.formats.documents.compression import BLOCK, packing
from berth.formats.documents.limits import MIB
from berth.formats.documents.sources import read_file
from berth.formats.errors import InputError
from tests.support.command import run
from tests.support.documents import objects, refusal
from tests.support.queue_files import tree

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMATS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}
each_format = pytest.mark.parametrize("library", FORMATS.values(), ids=FORMATS)

POD = {"kind": "Pod", "note": "é" + random.Random(0).randbytes(2 * BLOCK).hex()}
TEXT = json.dumps(POD, ensure_ascii=False).encode()


@each_format
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("cuts", [(), (1, 1, 3 * BLOCK)], ids=["one frame", "several"])
def test_a_compressed_file_is_read_whole_whatever_its_name(tmp_path, library, encoding, cuts):
    data = TEXT.decode().encode(encoding)
    parts = (data[start:end] for start, end in zip((0, *cuts), (*cuts, None), strict=True))
    assert objects(tmp_path, b"".join(map(library.compress, parts))) == [POD]


def test_padding_and_skippable_frames_are_passed_over(tmp_path):
    first, second = TEXT[:9], TEXT[9:]
    padded = lzma.compress(first) + bytes(20_000) + lzma.compress(second) + bytes(4)
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0abcd"
    parallel = skippable + zstd.compress(first) + skippable + zstd.compress(second)
    assert objects(tmp_path, padded) == objects(tmp_path, parallel) == [POD]


@each_format
def test_standard_input_may_be_compressed(monkeypatch, library):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(library.compress(TEXT))))
    assert [each.kind for each in read(["-"])] == ["Pod"]


@each_format
@pytest.mark.parametrize("kept", [8, 5000, -1])
def test_a_file_that_is_cut_short_is_refused(tmp_path, library, kept):
    assert "file is cut short" in refusal(tmp_path, library.compress(TEXT)[:kept]).cause


@each_format
@pytest.mark.parametrize("damage", [b"junk", b"\xff" * 12], ids=["header", "body"])
def test_a_damaged_later_frame_is_not_taken_for_the_end(tmp_path, library, damage):
    frame = library.compress(b"---\nkind: Pod\n")
    later = damage + frame[4:] if damage == b"junk" else frame[:4] + damage + frame[16:]
    assert "file cannot be unpacked" in refusal(tmp_path, frame + later).cause


@each_format
def test_a_bomb_is_refused_before_it_fills_the_memory(tmp_path, library):
    (path := tmp_path / "bomb").write_bytes(library.compress(b" " * 4 * MIB) * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="larger than the limit of 128 MiB"):
            read_file(path, 128 * MIB)
        assert tracemalloc.get_traced_memory()[1] < 80 * MIB
    finally:
        tracemalloc.stop()


def test_what_shrinks_as_much_but_is_within_the_limit_is_read(tmp_path):
    (path := tmp_path / "sparse").write_bytes(zstd.compress(b" " * 48 * MIB))
    assert len(read_file(path, 48 * MIB).data) == 48 * MIB


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_name_chooses_how_a_file_is_written(suffix):
    with packing(f"a.json.{suffix.upper()}", file := io.BytesIO()) as packed:
        packed.write(TEXT)
    assert FORMATS[suffix].decompress(file.getvalue()) == TEXT


def test_a_python_without_the_library_says_so(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lzma", None)
    assert "this Python lacks xz" in refusal(tmp_path, lzma.compress(TEXT)).cause


def test_traces_and_queue_files_may_be_compressed(tmp_path):
    log = b"; MaxProcs: 4\n1 0 0 100 3 -1 -1 3 100 -1 1 1 1 1 1 -1 -1 -1\n"
    (pods := tmp_path / "log.swf.gz").write_bytes(gzip.compress(log))
    (queues := tmp_path / "queues.yaml.xz").write_bytes(lzma.compress(tree().encode()))
    assert "75.0%" in run("replay", "--pods", pods).stdout
    assert "is valid" in run("queues", "check", queues).stdout
