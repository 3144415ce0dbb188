"""Reading a text as a file, for the tests of the document reader."""

import subprocess

import msgspec
import pytest

from berth.formats.documents import read
from berth.formats.documents.reader import LARGE_BYTES
from berth.formats.errors import InputError
from tests.support.binaries import binary

# At the end of a YAML file, this sends it down the path for large files and moves no line.
BULK = "#" * LARGE_BYTES + "\n"

small_and_large = pytest.mark.parametrize("bulk", ["", BULK], ids=["small", "large"])


def documents(folder, content):
    path = folder / "input.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read([path]))


def objects(folder, content):
    return [msgspec.json.decode(each.json) for each in documents(folder, content)]


def refusal(folder, content):
    with pytest.raises(InputError) as caught:
        documents(folder, content)
    return caught.value


def through_kubectl(content, output):
    """What kubectl makes of a manifest, printed as `json` or `yaml`."""
    command = [binary("kubectl"), "label", "--local", "-f", "-", "absent-", "-o", output]
    return subprocess.run(command, input=content.encode(), capture_output=True, check=True).stdout
