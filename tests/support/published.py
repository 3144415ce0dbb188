"""Lists the fields and the label and annotation keys that other projects publish.

    .venv/bin/python -m tests.support.published CLONES

CLONES is a folder with a Git clone of each project below, under its own name. This rewrites
`tests/formats/published/*.json`; `test_published.py` then fails until what is new has a class.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "formats" / "published"

KUBERNETES = ("v0.34.10", "v0.35.7", "v0.36.3", "HEAD")
VOLCANO = "staging/src/volcano.sh/apis/pkg/apis/"
# The name that Berth gives a Go package: its project, revisions and folders.
PACKAGES = {
    "core": ("api", KUBERNETES, "core/v1"),
    "apps": ("api", KUBERNETES, "apps/v1"),
    "batch": ("api", KUBERNETES, "batch/v1"),
    "resource": ("api", KUBERNETES, r"resource/v1\w*"),
    "scheduling": ("api", KUBERNETES, r"scheduling/v1\w*"),
    "meta": ("kueue", ("HEAD",), "vendor/k8s.io/apimachinery/pkg/apis/meta/v1"),
    "volcano-batch": ("volcano", ("HEAD",), VOLCANO + "batch/v1alpha1"),
    "volcano": ("volcano", ("HEAD",), VOLCANO + "scheduling/v1beta1"),
    "coscheduling": ("scheduler-plugins", ("HEAD",), "apis/scheduling/v1alpha1"),
    "kai": ("KAI-Scheduler", ("HEAD",), "pkg/apis/scheduling/v2alpha2"),
    "jobset": ("jobset", ("HEAD",), "api/jobset/v1alpha2"),
    "lws": ("lws", ("HEAD",), "api/leaderworkerset/v1"),
    "ray": ("kuberay", ("HEAD",), "ray-operator/apis/ray/v1"),
    "kubeflow": ("trainer", ("v1.8.1", "v1.9.3"), r"pkg/apis/kubeflow\.org/v1"),
    "trainer": ("trainer", ("v2.4.0",), "pkg/apis/trainer/v1alpha1"),
    "mpi": ("mpi-operator", ("HEAD",), "pkg/apis/kubeflow/v2beta1"),
    "spark": ("spark-operator", ("HEAD",), "api/v1beta2"),
}
# Each project's revision, the folders that define its keys, and the domains of its own.
KEYS = {
    "api": ("HEAD", "core/v1 apps/v1 batch/v1 resource/v1", r"kubernetes\.io|k8s\.io"),
    "volcano": ("HEAD", f"pkg {VOLCANO[:-1]}", r"volcano\.sh|scheduling\.k8s\.io"),
    "scheduler-plugins": ("HEAD", "apis pkg", r"k8s\.io"),
    "kueue": ("HEAD", "apis pkg", r"kueue\.x-k8s\.io"),
    "KAI-Scheduler": ("HEAD", "pkg", r"kai\.scheduler|run\.ai"),
    "koordinator": ("HEAD", "apis/extension", r"koordinator\.sh|sigs\.k8s\.io"),
    "yunikorn-k8shim": ("HEAD", "pkg", r"yunikorn\.apache\.org"),
    "HAMi": ("HEAD", "pkg/device pkg/scheduler pkg/util", r"hami\.io"),
    "jobset": ("HEAD", "api pkg", r"jobset\.sigs\.k8s\.io"),
    "lws": ("HEAD", "api/leaderworkerset pkg", r"leaderworkerset\.sigs\.k8s\.io"),
    "kuberay": ("HEAD", "ray-operator/apis ray-operator/controllers", r"ray\.io"),
    "trainer": ("v1.9.3", "pkg", r"kubeflow\.org"),
    "mpi-operator": ("HEAD", "pkg", r"kubeflow\.org"),
    "spark-operator": ("HEAD", "api pkg internal", r"sparkoperator\.k8s\.io"),
}
_IMPORTED = (
    (r"k8s\.io/api/(\w+)/v1\w*", r"\1"),
    (r"k8s\.io/apimachinery/pkg/apis/meta/v1", "meta"),
)
_STRUCT = re.compile(r"^type (\w+) struct \{\n(.*?)^\}", re.M | re.S)
_FIELD = re.compile(r'^\t(?:(\w+)\s+)?(\S+)\s+`[^`]*json:"([^",]*)', re.M)
_CONSTANT = re.compile(
    r'^\s*(?:const |var )?(\w+)(?: +[\w.]+)? += ((?:"[^"\n]*"|[\w.]| \+ )+)', re.M
)


def go_files(clone, revision, folders):
    """Each of the product's own files in the folders that match, as its folder and text."""

    def git(*arguments):
        return subprocess.check_output(["git", "-C", clone, *arguments], text=True)

    for path in git("ls-tree", "-r", "--name-only", revision).splitlines():
        is_test = re.search(r"test|fake|generated", path)
        if re.fullmatch(rf"({folders})/[^/]+\.go", path) and not is_test:
            yield path.rpartition("/")[0], git("show", f"{revision}:{path}")


def structs(package, text):
    """Each type's fields, with the type that each holds. An inlined one starts with `+`."""
    imported = {
        alias or path.rpartition("/")[2]: re.sub(pattern, name, path)
        for alias, path in re.findall(r'^(?:\t|import )(?:(\w+) )?"(\S+)"$', text, re.M)
        for pattern, name in _IMPORTED
        if re.fullmatch(pattern, path)
    }
    for name, body in _STRUCT.findall(text):
        fields = {}
        for _, written, key in _FIELD.findall(body):
            alias, _, held = re.split(r"[\]*]", written)[-1].rpartition(".")
            fields[key or f"+{held}"] = f"{imported.get(alias, alias) or package}.{held}"
        yield f"{package}.{name}", fields


def published_fields(clones, roots):
    types = defaultdict(dict)
    for package, (project, revisions, folder) in PACKAGES.items():
        for revision in revisions:
            for _, text in go_files(clones / project, revision, folder):
                for name, fields in structs(package, text):
                    types[name] |= fields

    def flat(name):
        for key, held in types[name].items():
            if key.startswith("+"):
                yield from flat(held) if held in types else ()
            elif key != "-":
                yield key, held if types.get(held) else ""

    found, pending = {}, list(roots)
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = dict(sorted(flat(name)))
            pending += filter(None, found[name].values())
    return dict(sorted(found.items()))


def published_keys(clone, revision, folders, domains):
    """Strings under the project's domains, and constants named as labels or annotations."""
    files = list(go_files(clone, revision, f"({folders.replace(' ', '|')}).*"))
    constants = defaultdict(
        dict, DomainYuniKorn={"": '"yunikorn.apache.org/"'}
    )  # Another module's.
    for folder, text in files:
        for name, expression in _CONSTANT.findall(text):
            constants[name].setdefault(folder, expression)

    def value(term, folder, depth=0):
        if term.startswith('"') or depth > 3:
            return term.strip('"')
        known = constants.get(term.rpartition(".")[2], {})
        homes = [folder] if term.isidentifier() else [each for each in known if each != folder]
        homes = [""] if "" in known else homes
        if len(homes) != 1 or homes[0] not in known:
            return " "
        return "".join(value(each, homes[0], depth + 1) for each in known[homes[0]].split(" + "))

    own = re.compile(rf"(?!pkg\.|(sigs\.)?k8s\.io)(\w[\w.-]*[.-])?({domains})/(?!v\d)[\w.-]*\w")
    found = {each for _, text in files for each in re.findall(r'"([\w.-]+/[\w.-]+)"', text)}
    keys = set(filter(own.fullmatch, found))
    for name, homes in constants.items():
        is_key = re.search("(Label|Annotation)(?!s|Val|Pre)|^GpuFraction|^GpuMemory$", name)
        for text in (value(name, folder) for folder in homes):
            if own.fullmatch(text) or (is_key and re.fullmatch(r"([\w.-]+/)?[a-z][\w.-]*\w", text)):
                keys.add(text)
    return sorted(keys)


def main():
    from tests.formats.published.kinds import KINDS

    clones = Path(sys.argv[1])
    fields = published_fields(clones, [name for names in KINDS.values() for name in names.split()])
    rows = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in fields.items())
    (FOLDER / "fields.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
    keys = {project: published_keys(clones / project, *row) for project, row in KEYS.items()}
    (FOLDER / "keys.json").write_text(json.dumps(keys, indent=0) + "\n")


if __name__ == "__main__":
    main()
