"""Queues, gangs and a cluster that carries out whatever the engine decides."""

from msgspec.structs import replace

from berth.engine.messages import (
    BindStarting,
    Evict,
    GangChanged,
    Placed,
    PodGone,
    Refused,
    Solve,
    Solved,
    Terminate,
)
from berth.engine.queries.advice import JobExplainer
from berth.formats.yunikorn.reader import read_text
from berth.model.gangs import Gang, Membership, Role
from berth.model.pod import Submission
from berth.model.queues import User
from berth.queues.states import Stage
from tests.support.model import Bench, pod
from tests.support.queue_files import tree


def queues(text, **options):
    return read_text(tree(text, **options)).config


def job(name, queue, application=None, user="nobody", groups=(), **fields):
    submission = Submission(application or name, f"root.{queue}", User(user, tuple(groups)))
    return pod(name, submission=submission, **fields)


def jobs(name, count, queue, **fields):
    return [job(f"{name}{n}", queue, position=n, **fields) for n in range(count)]


def members(gang, count, role="", topology=None, start=0, **fields):
    membership = Membership(gang, role, (topology,) if topology else ())
    numbers = range(start, start + count)
    return [pod(f"{gang}-{role}{n}", membership=membership, **fields) for n in numbers]


def group(name, minimum, **fields):
    return Gang("default", name, minimum, **fields)


def task_groups(name, style="Soft", timeout=100, **roles):
    """Each role is a count and its CPUs. Returns a function that makes the gang's pods."""
    made = tuple(Role(role, n, pod("", cpu=cpu).demand) for role, (n, cpu) in roles.items())
    gang = Gang("default", name, sum(role.minimum for role in made), made, style, timeout)

    def member(role, number=0, queue="", noted=None, **fields):
        return pod(
            f"{name}-{role}{number}",
            **{"cpu": roles[role][1], **fields},
            membership=Membership(name, role, declared=gang, noted=noted),
            submission=Submission(name, queue),
        )

    return member


class World(Bench):
    """Binds what is placed. Evicted pods linger, terminating, until `victims_leave`."""

    def __init__(self, *things, **options):
        self.evicted, self.terminated, self.statuses, self.told = [], {}, {}, {}
        self.to_solve = []
        super().__init__(*things, **options)
        self.now = 1000.0

    def run(self, *things, seconds=0):
        self.now += seconds
        while decisions := self.settle(*things):
            things = ()
            for decision in decisions:
                self._carry_out(decision)
        return self

    def victims_leave(self):
        leaving = [uid for uid, pod in self.pods.items() if pod.terminating]
        return self.run(*map(PodGone, leaving))

    def solver_answers(self):
        orders, self.to_solve = self.to_solve, []
        return self.run(*(Solved(it.solver_job, it.solver_job.solve(it.effort)) for it in orders))

    @property
    def pods(self):
        assignments = self.engine.cache.assignments
        return {
            uid: assignment.pod for uid, assignment in assignments.items() if assignment.pod.node
        }

    @property
    def running(self):
        return {uid: pod.node for uid, pod in sorted(self.pods.items()) if not pod.terminating}

    def why(self, name):
        return [reason.refusal.code for reason in self.told[name]]

    def advice(self, name):
        return JobExplainer(self.engine).advise(self.engine.tasks[name])

    def _carry_out(self, decision):
        match decision:
            case Placed(placed, node):
                self.send(BindStarting(placed.uid))
                if self.engine.tasks[placed.uid].stage is Stage.BINDING:
                    self.send(replace(placed.written or placed, node=node))
            case Evict(victim):
                self.evicted.append(victim.name)
                self.send(replace(victim.written or victim, terminating=True))
            case Terminate(failed, why):
                self.terminated[failed.name] = why.code
                self.send(PodGone(failed.uid))
            case Refused(waiting, reasons):
                self.told[waiting.name] = reasons
            case Solve():
                self.to_solve.append(decision)
            case GangChanged(gang):
                self.statuses[gang.name] = decision
