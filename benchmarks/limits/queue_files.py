"""YuniKorn's queue file."""

import base64
import gzip
import json
from functools import partial

from benchmarks.limits.cases import MIB, Case, padded, rows
from berth.formats.yunikorn.reader import read_path
from tests.support.manifests import manifest

QUEUE_FILE = "partitions:\n- name: default\n  queues:\n  - name: root\n    submitacl: '*'\n"
PROPERTIES = QUEUE_FILE + "    properties:"
RESOURCES = QUEUE_FILE + "    queues:\n    - name: a\n      resources:\n        max:"
QUEUE = "    - {{name: q{:06}, resources: {{max: {{vcore: 8}}}}, submitacl: a}}\n"
ALIASED = "    - {{name: q{:06}, submitacl: *a}}\n"


def queues(path):
    return read_path(path).warnings[:1]


def many_queues(count):
    return rows(f"{QUEUE_FILE}    queues:", QUEUE, count)


def full_of_queues(size):
    return padded(many_queues(max(size // len(QUEUE.format(0)) - 2, 0)), size)


def zipped(size):
    packed = base64.b64encode(gzip.compress("".join(padded(QUEUE_FILE, size)).encode()))
    data = {"queues.yaml.gz": packed.decode()}
    return json.dumps(manifest("v1", "ConfigMap", "yunikorn-configs", binaryData=data))


def aliased(size, file_size):
    """It expands to about `size`: 200 times one value, and the queues' own words."""
    head = QUEUE_FILE.replace("'*'", "&a " + "x" * max(size // 200 - 32, 1))
    return padded(rows(f"{head}    queues:", ALIASED, 199), file_size)


def nested(levels):
    """Root's mapping is the fifth level, and each queue below it takes two more."""
    pairs, is_odd = divmod(levels - 5, 2)
    leaf = "{name: a, properties: {}}" if is_odd else "{name: a}"
    return (
        f"{QUEUE_FILE}    queues: [{'{name: a, queues: [' * (pairs - 1)}{leaf}{']}' * (pairs - 1)}]"
    )


LIMITS = [
    Case("queue file", 8 * MIB, full_of_queues, queues, "8 MiB", slow=True),
    Case("queue file, zipped", 8 * MIB, zipped, queues, "8 MiB", slow=True),
    Case(
        "queue file's aliases", 100, lambda n: aliased(n << 15, 1 << 15), queues, "aliases expand"
    ),
    Case(
        "queue file, expanded",
        8 * MIB,
        partial(aliased, file_size=1 << 17),
        queues,
        "aliases expand",
        8192,
    ),
    Case("queue file's nesting", 200, nested, queues, "200 levels"),
    Case(
        "a queue's properties", 256, partial(rows, PROPERTIES, "      k{}: v\n"), queues, "256 keys"
    ),
    Case(
        "a queue's resources",
        256,
        partial(rows, RESOURCES, "          r{}: 1\n"),
        queues,
        "256 keys",
    ),
]

GROWTH = [
    Case("queues", 1000, many_queues, queues),
]
