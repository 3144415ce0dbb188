"""Queue files from one-line fragments of flow YAML."""

from berth.formats.yunikorn.reader import read_text


def partition(fields):
    return f"partitions: [{{name: default, {fields}}}]"


def tree(queues="", *, root="submitacl: '*'", rules="", more=""):
    top = f"{{name: root, queues: [{queues}], {root}}}"
    return partition(f"queues: [{top}], placementrules: [{rules}], {more}")


def specs(text):
    return {queue.path: queue for queue in read_text(text).config.root.walk()}
