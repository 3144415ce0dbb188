"""What the options of `sbatch` or `srun` ask of one machine. What it cannot give is refused."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple, TypeVar

from berth.formats.slurm import values
from berth.formats.slurm.options import Option
from berth.formats.slurm.values import After, Gpus, WarningSignal
from berth.model.times import format_duration
from berth.model.words import counted

T = TypeVar("T")

GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
CPU_OPTIONS = ("cpus-per-task", "cpus-per-gpu", "mincpus")
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_EITHER = (MEMORY_OPTIONS, ("requeue", "no-requeue"), ("cpus-per-task", "cpus-per-gpu"))
"""One of these on the command line replaces the others in the script."""

_WARNED = {
    **dict.fromkeys(
        ("mail-type", "mail-user"), "Berth sends no mail, but BERTH_ON_END can name a command"
    ),
    **dict.fromkeys(("account", "wckey", "acctg-freq", "profile"), "use is counted by user"),
    "comment": "Berth keeps no comments",
    "get-user-env": "the job has the variables that it was submitted with",
}
_ALWAYS_MET = {
    *("contiguous", "distribution", "ignore-pbs", "no-kill", "oversubscribe", "prefer"),
    *("propagate", "spread-job", "switches", "time-min", "use-min-nodes", "verbose"),
    "wait-all-nodes",
}
"""These only permit something, or are about several nodes."""
_MET_IF = {
    "gpu-bind": ("none",),
    "gres-flags": ("disable-binding",),
    "hint": ("multithread",),
    "kill-on-invalid-dep": ("yes",),
    "mem-bind": ("no", "none"),
    "tmp": ("0",),
}
_WHY_NOT = {
    "begin": "Berth starts no job by the clock",
    "constraint": "this machine has no features; a card's type can be asked for, as in gpu:a100:1",
    "qos": "Berth has no QOS, and `berth limits` sets its limits",
}


class Site(NamedTuple):
    """The machine, as far as it is open to the user."""

    host: str
    cpus: int
    memory: int
    """MiB."""
    cards: Sequence[str]
    """Each one's model."""
    partitions: Mapping[str, str]
    """The queue of each name that is one; empty where it stands for the whole machine."""
    caps: Mapping[str, int] = {}
    """The user's own limits on `cpus`, `memory`, `gpus` and `time`, in the units of `Request`."""


class Request(NamedTuple):
    """A job. Zero memory or time, and an empty text, stand for what was not asked."""

    name: str
    tasks: int
    cpus: int
    gpus: int
    cards: tuple[int, ...]
    """The places of those that are of the type asked for; empty if any will do."""
    memory: int
    """MiB."""
    time_limit: int
    indices: tuple[int, ...]
    cap: int
    after: list[After]
    singleton: bool
    queue: str
    priority: int
    hold: bool
    requeue: bool | None
    signal: WarningSignal | None
    folder: str
    input: str
    output: str
    error: str
    append: bool | None
    export: str
    variables: dict[str, str]
    """Those that follow from the options alone."""
    warnings: list[str]


class Options:
    """The last value of each option. One that is taken is gone, so the unknown ones are left."""

    def __init__(self, *layers: Iterable[Option]) -> None:
        """Each layer overrides those before it. There, an empty value removes an option."""
        self.given: dict[str, Option] = {}
        for layer in map(list, layers):
            names = {option.name for option in layer}
            self.drop(*(name for group in _EITHER if names & set(group) for name in group))
            for option in layer:
                self.drop(option.name)
                if option.value != "":
                    self.given[option.name] = option
        self.left = dict.fromkeys(self.given)

    def drop(self, *names: str) -> None:
        for name in names:
            self.given.pop(name, None)

    def take(self, name: str, read: Callable[[str], T]) -> T | None:
        self.left.pop(name, None)
        if (option := self.given.get(name)) is None:
            return None
        try:
            return read(option.value or "")
        except ValueError as error:
            raise option.error(str(error)) from None

    def text(self, name: str) -> str:
        return self.take(name, str) or ""

    def flag(self, name: str) -> bool:
        return self.take(name, str) is not None

    def first(self, *names: str) -> Option:
        return next(self.given[name] for name in names if name in self.given)

    def only_one(self, *names: str) -> None:
        if len(found := [self.given[name] for name in names if name in self.given]) > 1:
            raise found[1].error(f"it cannot go with {found[0]}")

    def judge_rest(self) -> list[str]:
        """Warnings of the options that change nothing. Any other is refused."""
        warnings: dict[str, str] = {}
        for option in (self.given[name] for name in self.left if name in self.given):
            if why := _WARNED.get(option.name):
                warnings.setdefault(why, option.warning(f"has no effect: {why}"))
            elif option.name not in _ALWAYS_MET and (option.value or "").lower() not in _MET_IF.get(
                option.name, ()
            ):
                why = _WHY_NOT.get(option.name, "Berth cannot honour it")
                flag = f", or override it with `sbatch --{option.name}=`"
                can_override = bool(option.line and option.value)
                raise option.error(f"{why}. Remove it{flag * can_override}")
        return list(warnings.values())


class Shape(NamedTuple):
    """How many tasks there are, and what they take together."""

    tasks: int
    cpus: int
    gpus: Gpus


def read_request(options: Options, site: Site, most_tasks: int, cpus: int = 0) -> Request:
    """`cpus`, if given, is what all tasks get together."""
    take, text = options.take, options.text
    if (take("nodes", values.least_nodes) or 1) > 1:
        raise options.first("nodes").error("this is one machine; `berth run --cluster` has several")
    _check_hosts(options, site.host)
    shape = read_shape(options)
    cards = _cards(options, shape.gpus, site)
    shape = shape._replace(cpus=cpus or shape.cpus)
    if not cpus:
        asking = [*CPU_OPTIONS, "ntasks", "ntasks-per-node", "ntasks-per-gpu", *GPU_OPTIONS]
        # A line that asks for one is not the one to change.
        asking.sort(key=lambda name: name in options.given and options.given[name].value == "1")
        _check(options, asking, "cpus", shape.cpus, site, site.cpus, partial(counted, noun="CPU"))
    if options.flag("exclusive"):
        if options.first("exclusive").value:
            raise options.first("exclusive").error("Berth has only the plain --exclusive")
        shape, cards = Shape(shape.tasks, cpus or site.cpus, Gpus(len(site.cards))), ()
    memory = _memory(options, shape, site)
    limit = take("time", values.time_limit) or 0
    _check(options, ("time",), "time", limit, site, limit, format_duration)
    rounded = []
    if limit != (take("time", values.exact_time) or 0):
        said = f"is rounded up to {format_duration(limit)}, as in Slurm"
        rounded.append(options.first("time").warning(said))
    indices, cap = take("array", partial(values.array, most=most_tasks)) or ((), 0)
    if indices and indices[-1] > values.MOST_INDEX:
        raise options.first("array").error(f"an index is at most {values.MOST_INDEX:,}")
    after, singleton = take("dependency", values.dependency) or ([], False)
    nice = take("nice", lambda text: values.signed(text or "100")) or 0
    requeues = {name: options.flag(name) for name in ("requeue", "no-requeue")}
    last = next((name for name in reversed(options.given) if name in requeues), None)
    return Request(
        name=text("job-name"),
        tasks=shape.tasks,
        cpus=shape.cpus,
        gpus=shape.gpus.number,
        cards=cards,
        memory=memory,
        time_limit=limit,
        indices=indices,
        cap=cap,
        after=after,
        singleton=singleton,
        queue=take("partition", partial(_queue, site=site)) or "",
        priority=take("priority", values.signed) or -nice,
        hold=options.flag("hold"),
        requeue=last == "requeue" if last else None,
        signal=take("signal", values.warning_signal),
        folder=text("chdir"),
        input=text("input"),
        output=text("output"),
        error=text("error"),
        append=take("open-mode", appends),
        export=text("export"),
        variables=_variables(options, shape, bool(cpus)),
        warnings=rounded + options.judge_rest(),
    )


def read_shape(options: Options, default_tasks: int = 1) -> Shape:
    take = options.take
    tasks, per_node = take("ntasks", values.count), take("ntasks-per-node", values.count)
    if tasks and per_node and tasks > per_node:
        raise options.first("ntasks").error(f"at {per_node} to a node, that needs several machines")
    tasks = tasks or per_node
    asked = {
        name: take(name, values.gres if name == "gres" else values.gpus) for name in GPU_OPTIONS
    }
    per_task, per_gpu = asked.pop("gpus-per-task"), take("ntasks-per-gpu", values.count)
    totals = {name: each for name, each in asked.items() if each and each.number}
    gpus = max(totals.values(), default=Gpus(0))
    if per_task and per_task.number:
        tasks = tasks or gpus.number // per_task.number or default_tasks
        gpus = totals["gpus-per-task"] = Gpus(tasks * per_task.number, per_task.model or gpus.model)
    elif per_gpu:
        gpus = gpus if gpus.number else Gpus(-(-(tasks or default_tasks) // per_gpu))
        tasks = tasks or gpus.number * per_gpu
    if len({each.number for each in totals.values()}) > 1:
        options.only_one(*totals)
    tasks = tasks or default_tasks
    options.only_one("cpus-per-task", "cpus-per-gpu")
    cpus = max(
        max(tasks, per_node or 0) * (take("cpus-per-task", values.count) or 1),
        gpus.number * (take("cpus-per-gpu", values.count) or 0),
        take("mincpus", values.count) or 0,
    )
    return Shape(tasks, cpus, gpus)


def appends(mode: str) -> bool:
    if mode[:1].lower() not in ("a", "t"):
        raise ValueError("that is neither append nor truncate")
    return mode[0].lower() == "a"


def exported(export: str, variables: Mapping[str, str], kept: Iterable[str]) -> dict[str, str]:
    """What `--export` leaves of the variables. Those that start as one of `kept` always stay."""
    items = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", export) or ["ALL"]
    everything, starts = "ALL" in map(str.upper, items), tuple(kept)
    found = {k: v for k, v in variables.items() if everything or k.startswith(starts) or k in items}
    pairs = (item.split("=", 1) for item in items if "=" in item)
    return found | {name: re.sub(r"""^(["'])(.*)\1$""", r"\2", text) for name, text in pairs}


def _check(
    options: Options,
    names: Sequence[str],
    what: str,
    amount: int,
    site: Site,
    most: int,
    describe: Callable[[int], str],
) -> None:
    for whose, bound in ("this machine has", most), ("your limit is", site.caps.get(what, amount)):
        if amount > bound:
            cause = f"the job needs {describe(amount)}, and {whose} {describe(bound)}"
            raise options.first(*names).error(cause)


def _check_hosts(options: Options, host: str) -> None:
    if set(options.take("nodelist", values.host_names) or ()) - {host, "localhost"}:
        raise options.first("nodelist").error(f"the only node is {host}")
    if host in (options.take("exclude", values.host_names) or ()):
        raise options.first("exclude").error(f"the only node is {host}")


def _cards(options: Options, gpus: Gpus, site: Site) -> tuple[int, ...]:
    places = tuple(n for n, model in enumerate(site.cards) if _is_of_type(model, gpus.model))
    names = (*GPU_OPTIONS, "ntasks-per-gpu")
    if gpus.number > len(places) < len(site.cards):
        has = ", ".join(f"{site.cards.count(it)} {it}" for it in dict.fromkeys(site.cards))
        cause = f"the job needs {counted(gpus.number, 'GPU')} of that type, and this machine has"
        raise options.first(*names).error(f"{cause} {has}")
    _check(options, names, "gpus", gpus.number, site, len(places), partial(counted, noun="GPU"))
    return places if len(places) < len(site.cards) else ()


def _is_of_type(model: str, wanted: str) -> bool:
    """Each part of `rtx_2080ti` is one or more whole words of `GeForce RTX 2080 Ti`."""
    words = re.findall("[a-z0-9]+", model.lower())
    runs = {run for start in range(len(words)) for run in accumulate(words[start:])}
    return runs.issuperset(re.findall("[a-z0-9]+", wanted.lower()))


def _memory(options: Options, shape: Shape, site: Site) -> int:
    options.only_one(*MEMORY_OPTIONS)
    for name, times in zip(MEMORY_OPTIONS, (1, shape.cpus, shape.gpus.number), strict=True):
        if (each := options.take(name, values.mebibytes)) is not None:
            if not times:
                raise options.first(name).error("the job asks for no GPU")
            memory = each * times or site.memory
            _check(options, (name,), "memory", memory, site, site.memory, "{:,} MiB".format)
            return memory
    return 0


def _queue(text: str, site: Site) -> str:
    for name in text.split(","):
        if name in site.partitions:
            return site.partitions[name]
    raise ValueError(
        "no queue of that name takes your jobs;"
        " `berth config --partitions NAME,...` makes names stand for this machine"
    )


def _variables(options: Options, shape: Shape, has_own_cpus: bool) -> dict[str, str]:
    """Scripts test whether these are set, so each is set only where Slurm sets it."""
    given = options.given
    names = "cpus-per-task", "cpus-per-gpu", "ntasks-per-node", "ntasks-per-gpu", "gpu-bind"
    found = {name: given[name].value or "" for name in (*names, *GPU_OPTIONS[1:]) if name in given}
    if has_own_cpus:
        found["cpus-per-task"] = str(max(shape.cpus // shape.tasks, 1))
    if given.keys() & {"ntasks", "ntasks-per-node"} or shape.tasks > 1:
        found["ntasks"] = found["nprocs"] = str(shape.tasks)
    room = shape.cpus // int(found.get("cpus-per-task", 1))
    found["tasks-per-node"] = found.get("ntasks-per-node") or found.get("ntasks") or str(room)
    for name in MEMORY_OPTIONS:
        if amount := options.take(name, values.mebibytes):
            found["mem-per-node" if name == "mem" else name] = str(amount)
    if "partition" in given:
        found["job-partition"] = options.text("partition").partition(",")[0]
    return {f"SLURM_{name.upper().replace('-', '_')}": text for name, text in found.items()}
