"""Applications: which pods belong together, the queue that they enter, and what they use.

An application is placed in a queue only when the engine next decides, not when its first pod is
seen. Watches deliver in no useful order, and by then the oldest pod, the namespace and the queue
file are all known.
"""

from collections import deque
from collections.abc import Hashable

from msgspec.structs import replace

from berth.model.gangs import Gang
from berth.model.pod import Pod
from berth.model.queues import NamespaceQuota, QueueConfig
from berth.model.refusal import Refusal
from berth.queues.forest import Route
from berth.queues.meter import Meter
from berth.queues.placement import Request
from berth.queues.states import ApplicationState
from berth.queues.tree import Application, Queue, Tree, application_id

_State = ApplicationState

MOST_REMEMBERED = 1000
REMEMBERED_FOR = 3 * 24 * 3600.0
_NO_QUOTA = NamespaceQuota()


def application_key(pod: Pod) -> Hashable:
    """Unlike in YuniKorn, an ID does not reach into other namespaces, and the pods that name no
    application share one only if they also name the same queue, user and gang."""
    submission = pod.submission
    if submission.application:
        return pod.demand.namespace, submission.application
    return pod.demand.namespace, submission, pod.membership and pod.membership.gang


def _age(pod: Pod) -> tuple[float, int, str]:
    return pod.created, pod.position, pod.name


class Applications:
    """Groups pods into applications, and takes each through its states."""

    def __init__(self) -> None:
        self.tree = Tree()
        self.meter = Meter()
        self.active: dict[Application, None] = {}
        self.finished: deque[Application] = deque(maxlen=MOST_REMEMBERED)
        self.new: dict[Application, None] = {}
        """Those that `accept` has yet to judge."""
        self.of_pod: dict[str, Application] = {}
        self._open: dict[Hashable, Application] = {}
        """Those that further pods may join."""
        self._serial = 0

    def of(self, pod: Pod) -> Application | None:
        """For a placeholder, the application that it would join."""
        known = self.of_pod.get(pod.uid)
        return known if known or pod.node else self._open.get(application_key(pod))

    def join(self, pod: Pod, now: float) -> Application:
        application = self._open.get(key := application_key(pod))
        if application is None:
            self._serial += 1
            application = self._open[key] = Application(pod, self._serial, now)
            self.active[application] = self.new[application] = None
        elif application.queue is None:
            if _age(pod) < _age(application.first):
                application.first, application.id = pod, application_id(pod)
        elif application.state is _State.COMPLETING:
            application.move(_State.RUNNING, now)
        application.pods[pod.uid] = None
        self.of_pod[pod.uid] = application
        return application

    def leave(self, uid: str, now: float) -> Application | None:
        """Returns the application if it is now completing, and due to `finish` if it stays so."""
        application = self.of_pod.pop(uid, None)
        if application is None:
            return None
        del application.pods[uid]
        if application.pods:
            return None
        if application.state in (_State.ACCEPTED, _State.RUNNING):
            application.move(_State.COMPLETING, now)
            return application
        self.finish(application, now)
        return None

    def accept(self, application: Application, gang: Gang | None, runs: bool, now: float) -> None:
        """`runs` is whether any of its pods is bound."""
        del self.new[application]
        application.gang = gang
        if not self._enter(application, runs):
            application.move(_State.REJECTED, now)
            return
        application.enrol()
        application.move(_State.ACCEPTED, now)
        if runs:
            application.move(_State.RUNNING, now)

    def runs(self, application: Application, now: float) -> None:
        """One of its pods has room."""
        for queue in application.queue.lineage if application.queue else ():
            queue.served = now
        if application.state is _State.ACCEPTED:
            application.move(_State.RUNNING, now)
        elif application.state is _State.REJECTED:  # what runs must be counted somewhere
            self._judge_again(application, now)

    def fail(self, application: Application, refusal: Refusal, now: float) -> None:
        """Its pods are to be ended. Later pods with the same ID start a new application."""
        application.refusal = refusal
        application.move(_State.FAILING, now)
        self.close(application)

    def finish(self, application: Application, now: float) -> None:
        """Remove an application that has no pods."""
        self.close(application)
        del self.active[application]
        if queue := application.queue:
            del queue.applications[application]
            self.tree.prune(queue)
        if application.state is _State.NEW:  # all its pods ended before it was judged
            del self.new[application]
            application.move(_State.EXPIRED, now)
            return
        if application.state is not _State.REJECTED:
            failed = application.state is _State.FAILING
            application.move(_State.FAILED if failed else _State.COMPLETED, now)
        self.finished.append(application)
        while self.finished and self.finished[0].log[-1][0] < now - REMEMBERED_FOR:
            self.finished.popleft().move(_State.EXPIRED, now)

    def route(self, application: Application) -> Route | None:
        tree = self.tree
        if not tree.forest.roots:
            return None
        return tree.forest.route(application.first, application.gang, tree.has_file)

    def path_of(self, pod: Pod, gang: Gang | None) -> str:
        """Of the queue in which a bound pod would be counted. Nothing is changed."""
        tree, forest = self.tree, self.tree.forest
        if (application := self._open.get(application_key(pod))) and application.path:
            return application.path
        if route := forest.route(pod, gang, tree.has_file) if forest.roots else None:
            return forest.paths.get(route[:2]) or forest.missing(route).path
        if isinstance(path := tree.place(request := self._request(pod, gang)), Refusal):
            path = tree.place(replace(request, bound=True))
        assert isinstance(path, str)
        return path

    def configure(self, config: QueueConfig | None, now: float) -> None:
        """An application stays in a queue file's queue, but follows a dialect's objects."""
        self.tree.configure(config)
        left: list[Queue] = []
        for application in self.active:
            if (queue := application.queue) and (application.route or self.route(application)):
                del queue.applications[application]
                left.append(queue)
                self._enter(application, runs=True)
        for queue in left:
            self.tree.prune(queue)
        for application in self.active:
            first = application.first
            if application.queue:
                application.enrol()
                # It would never end otherwise, so the new rules would never see its later pods.
                if application.refusal or not (first.submission.application or first.membership):
                    self.close(application)
            elif application.refusal:
                self._judge_again(application, now)

    def is_open(self, application: Application) -> bool:
        return self._open.get(application_key(application.first)) is application

    def close(self, application: Application) -> None:
        """Later pods start a new application."""
        if self.is_open(application):
            del self._open[application_key(application.first)]

    def _enter(self, application: Application, runs: bool) -> bool:
        """False if no queue takes it."""
        tree, first, gang = self.tree, application.first, application.gang
        application.route = route = self.route(application)
        if route:
            application.refusal, queue = None, tree.routed(route)
        else:
            if isinstance(path := tree.place(request := self._request(first, gang)), Refusal):
                application.refusal = path
                if not runs:
                    return False
                path = tree.place(replace(request, bound=True))
                assert isinstance(path, str)
            queue = tree.leaf(path, first.namespace)
        application.queue, application.path = queue, queue.spec.path
        queue.applications[application] = None
        return True

    def _request(self, pod: Pod, gang: Gang | None) -> Request:
        provided = pod.submission.queue or (gang.queue if gang else "")
        parent = self.tree.namespace_quotas.get(pod.namespace, _NO_QUOTA).parent_queue
        return Request(pod.submission.user, provided, pod.namespace, parent)

    def _judge_again(self, application: Application, now: float) -> None:
        application.refusal = None
        application.move(_State.NEW, now)
        self.new[application] = None
