"""Everything in interface.ini is promised for good, and nothing public is missing from it.

To promise something new, add it there. `python -m tests.test_interface` prints all that exists.
"""

import configparser
import inspect
import json
import re
import textwrap
import typing
from pathlib import Path
from unittest.mock import Mock

import click
import msgspec
import pytest
from prometheus_client.metrics import MetricWrapperBase

import berth
from berth.cli import main
from berth.cli.devices import Cards
from berth.cli.queues import Check
from berth.cli.reports.settings import Config, Limits
from berth.cli.topology import Layout
from berth.host.client.gpu_check import GpuReport
from berth.host.ipc import protocol
from berth.kube import metrics
from berth.kube.doctor.report import Checkup
from berth.kube.leftovers.report import Leftovers
from berth.kube.scheduler import queue_metrics, usage_metrics
from berth.kube.scheduler.service import Candidate, ShadowService
from berth.kube.scheduler.shadow import Comparison
from berth.kube.scheduler.shares.metrics import FAMILIES
from berth.kube.scheduler.waiting import Waiting
from berth.kube.watch.scope import Scope
from berth.model.usage_report import Usage
from berth.offline.devices import Devices
from berth.offline.locks import Locks
from berth.offline.replay.fill import Fillings
from berth.offline.replay.report import Reports
from berth.offline.results import Network, Queues
from berth.web import server
from berth.web.server import webhook_application
from berth.web.yunikorn import metrics as yunikorn_metrics
from berth.web.yunikorn import routes as yunikorn
from tests.support.command import EXAMPLE, run

ROOT = Path(__file__).parents[1]
DOCUMENTS = {
    "plan": berth.Plan,
    "explain": berth.Explanation,
    "replay": Reports,
    "replay --fill": Fillings,
    "usage": Usage,
    "devices": Devices,
    "locks": Locks,
    "leftovers": Leftovers,
    "queues": Queues,
    "queues check": Check,
    "topology": Layout,
    "topology --network": Network,
    "queue": protocol.Listing,
    "explain JOB": protocol.JobDetails,
    "devices here": Cards,
    "doctor": protocol.Status,
    "doctor --gpus": GpuReport,
    "doctor --cluster": Checkup,
    "volumes": protocol.Volumes,
    "limits": Limits,
    "config": Config,
}
REPORTS = {"/waiting": Waiting, "/shadow": Comparison}


def commands(group=main, prefix=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield " ".join((*prefix, name)), command
        if isinstance(command, click.Group):
            yield from commands(command, (*prefix, name))


def options(command):
    return [each for each in command.params if isinstance(each, click.Option) and not each.hidden]


def flags(command):
    for option in options(command):
        yield from (*option.opts, *option.secondary_opts)
        yield from (f"{option.opts[-1]}={each}" for each in getattr(option.type, "choices", ()))
        yield from [f"${option.envvar}"] if option.envvar else ()


def fields_of(kind):
    if typing.is_typeddict(kind):
        return typing.get_type_hints(kind)
    if isinstance(kind, type(msgspec.Struct)):
        return {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
    return {}


def json_fields():
    """The fields of each kind of object, under the first path that leads to it."""
    found, seen = {}, set()

    def visit(kind, path):
        for each in typing.get_args(kind):
            visit(each, path)
        if kind not in seen and (fields := fields_of(kind)):
            seen.add(kind)
            found.setdefault(path, []).extend(fields)
            for name, each in fields.items():
                visit(each, f"{path}.{name}")

    for name, document in (DOCUMENTS | REPORTS).items():
        visit(document, name)
    return found


def python_api():
    found = {"berth": berth.__all__, "InputError": list(vars(berth.InputError("", None, "")))}
    for function in berth.plan, berth.explain:
        given = inspect.signature(function).parameters.values()
        found[function.__name__] = [each.name for each in given if each.kind is each.KEYWORD_ONLY]
    for result in berth.Plan, berth.Explanation:
        extras = {*dir(result)} - {*result.__struct_fields__}
        found[result.__name__] = sorted(name for name in extras if not name.startswith("_"))
    return found


def routes():
    reports = Candidate(*[Mock()] * 4).reports | ShadowService(Mock(), Scope(), None).reports
    own = server.routes(Mock(), Mock(), reports)
    return {
        "scheduler": [each.path for each in own],
        "webhook": [each.canonical for each in webhook_application(None, None).router.resources()],
        "yunikorn": [each.path for each in yunikorn.routes(Mock(), Mock())],
    }


def metric_labels():
    """Berth's own, and those that it has from YuniKorn and HAMi."""
    own = [each for each in vars(metrics).values() if isinstance(each, MetricWrapperBase)]
    found = {
        family.name + "_total" * (family.type == "counter"): each._labelnames
        for each in own
        for family in each.describe()
    }
    written = re.findall(r"# TYPE (yunikorn_\w+) ", inspect.getsource(yunikorn_metrics))
    found |= dict.fromkeys(written, ()) | {queue_metrics.NAME: queue_metrics.LABELS}
    found |= usage_metrics.LABELS
    return found | {f"hami_{name}": labels for name, (_, *labels) in FAMILIES.items()}


def surface():
    return {
        "commands": {name: list(flags(command)) for name, command in commands()},
        "json": json_fields(),
        "python": python_api(),
        "routes": routes(),
        "metrics": metric_labels(),
    }


def entries(sections):
    """One for each subject and each of its words, so that a difference is short."""
    return {
        f"[{section}] {subject} = {word}".rstrip()
        for section, subjects in sections.items()
        for subject, words in subjects.items()
        for word in ("", *words)
    }


def promised():
    file = configparser.ConfigParser(interpolation=None, delimiters="=")
    file.optionxform = str
    file.read_string((ROOT / "tests/interface.ini").read_text())
    return {name: {key: text.split() for key, text in file[name].items()} for name in file}


def test_what_exists_is_what_is_promised():
    pinned, existing = entries(promised()), entries(surface())
    assert sorted(pinned - existing) == [], "these were promised, and are gone"
    assert sorted(existing - pinned) == [], "these are new: promise them in interface.ini"


@pytest.mark.parametrize("name", ["plan", "explain", "devices", "locks", "queues"])
def test_the_pinned_type_is_what_the_command_prints(name):
    printed = json.loads(run(name, EXAMPLE, "-o", "json").stdout)
    assert list(printed) == json_fields()[name]


def test_json_follows_one_convention():
    found = json_fields()
    assert [name for name in DOCUMENTS if "warnings" not in found[name]] == []
    fields = {field for each in found.values() for field in each}
    assert [each for each in fields if not re.fullmatch("[a-z][A-Za-z0-9]*", each)] == []
    assert fields & {"memory", "seconds", "age"} == set(), "a figure names its unit"


def test_every_flag_has_help():
    assert [(n, o.name) for n, each in commands() for o in options(each) if not o.help] == []


def test_only_sources_are_positional():
    for function in berth.plan, berth.explain:
        sources, *rest = inspect.signature(function).parameters.values()
        assert (sources.kind, {each.kind for each in rest}) == (
            sources.VAR_POSITIONAL,
            {sources.KEYWORD_ONLY},
        )


def test_the_list_of_reason_codes_matches_the_source():
    rows = re.findall(r"(?m)^\| (`.+?) \|", (ROOT / "docs/reference/reasons.md").read_text())
    listed = {code for row in rows for code in re.findall(r"`(\w+)`", row)}
    source = "\n".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    made = set(re.findall(r'Refusal\(\s*"(\w+)"', source))
    assert made - listed - {"OutOfcpu"} == set()
    assert [code for code in listed if f'"{code}"' not in source] == []


if __name__ == "__main__":
    for section, subjects in surface().items():
        print(f"\n[{section}]")
        for subject, words in subjects.items():
            line = " ".join([subject, "=", *dict.fromkeys(words)])
            print(textwrap.fill(line, 100, subsequent_indent="    ", break_on_hyphens=False))
