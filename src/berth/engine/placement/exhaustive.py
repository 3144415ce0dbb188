"""Trying every node, device and order on the real cache. It settles what counting leaves open."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.placement.job import Job, MemberKind
from berth.engine.progress import Progress
from berth.engine.search import needs_of
from berth.engine.trial import Trial
from berth.fit.capacity import Order

Layout = Mapping[MemberKind, Mapping[int, int]]
"""How many members of each kind go on each column."""
Move = tuple[MemberKind, int, Assignment]


class Exhaustive:
    """Depth first. A state that led nowhere is noted in `progress`, and never entered again."""

    def __init__(
        self, state: ClusterState, trial: Trial, job: Job, progress: Progress, context: Hashable
    ) -> None:
        """`context` tells this state of the cache from the others that the job is tried on."""
        self._state, self._trial, self._job = state, trial, job
        self._progress, self._context = progress, context
        self._order = max(capacity.order for capacity in job.capacities)
        self._peers = [needs_of(state.cluster, kind.pods[0]) for kind in job.kinds]
        self._used: Counter[MemberKind] = Counter()
        self.is_cut_short = False

    def within(self, most: Layout) -> list[Assignment] | None:
        """Enough members for the job, with no more on a node than `most` says."""
        return self._search(most, self._job.size, self._job.minima)

    def exactly(self, layout: Layout) -> list[Assignment] | None:
        """All that `layout` says. Where nodes cannot sway each other, each is searched alone."""
        parts: dict[int, dict[MemberKind, dict[int, int]]] = {}
        for kind, counts in layout.items():
            for column, count in counts.items():
                part = parts.setdefault(0 if self._order is Order.ANYWHERE else column, {})
                part.setdefault(kind, {})[column] = count
        placed, mark = [], self._trial.mark()
        for part in parts.values():
            size = sum(sum(counts.values()) for counts in part.values())
            if (more := self._search(part, size, Counter())) is None:
                self._trial.roll_back(mark)
                return None
            placed += more
        return placed

    def _search(self, most: Layout, size: int, minima: Counter[str]) -> list[Assignment] | None:
        trial, refuted, start = self._trial, self._progress.refuted, self._trial.mark()
        numbers = {kind: number for number, kind in enumerate(self._job.kinds)}
        limits = frozenset((numbers[k], *each) for k in most for each in most[k].items())
        question = self._context, limits, size, tuple(self._used[kind] for kind in numbers)
        path: list[Move] = []

        def state() -> Hashable:
            """Members of a kind trade places, unless the order of the moves is fixed by them."""
            moves = Counter(
                (numbers[kind], at, assignment.allotments) for kind, at, assignment in path
            )
            return question, frozenset(moves.items())

        stack = [] if state() in refuted else [(self._moves(most, path, size, minima), start)]
        while stack and len(path) < size:
            moves, mark = stack[-1]
            if (move := next(moves, None)) is None:
                refuted.add(state())
                stack.pop()
                trial.roll_back(mark)
                if not self._progress.step():
                    break
                continue
            mark = trial.mark()
            path.append(move)
            if state() in refuted:
                path.pop()
                continue
            trial.on_rollback(path.pop)
            trial.take(move[2])
            self._used[move[0]] += 1
            trial.on_rollback(partial(self._used.subtract, [move[0]]))
            stack.append((self._moves(most, path, size, minima), mark))
        if len(path) == size:
            return [assignment for _, _, assignment in path]
        self.is_cut_short |= bool(stack)
        trial.roll_back(start)
        return None

    def _moves(
        self, most: Layout, path: Sequence[Move], size: int, minima: Counter[str]
    ) -> Iterator[Move]:
        """Where order does not matter, only one is tried: by kind, or else by node."""
        kinds, placed = list(most), Counter((kind, column) for kind, column, _ in path)
        last_kind, last_column, _ = path[-1] if path else (kinds[0], -1, None)
        if self._order is Order.NONE:
            kinds = kinds[kinds.index(last_kind) :]
        lacking = minima - Counter(kind.role for kind, _, _ in path)
        for at, kind in enumerate(kinds):
            open_kinds = kinds[at:] if self._order is Order.NONE else kinds
            if not self._may_complete(most, placed, open_kinds, size - len(path), lacking):
                return
            is_needless = lacking.total() >= size - len(path) and not lacking[kind.role]
            if is_needless or self._used[kind] == len(kind.pods):
                continue
            follows = self._order is Order.ON_NODE or (
                self._order is Order.NONE and kind is last_kind
            )
            search = self._state.search(kind.pods[self._used[kind]])
            for column, count in most[kind].items():
                if placed[kind, column] < count and not (follows and column < last_column):
                    for assignment in search.each_on(column, self._peers):
                        yield kind, column, assignment

    def _may_complete(
        self,
        most: Layout,
        placed: Counter[tuple[MemberKind, int]],
        kinds: Sequence[MemberKind],
        wanted: int,
        lacking: Counter[str],
    ) -> bool:
        available: Counter[str] = Counter()
        for kind in kinds:
            taken = sum(count for (each, _), count in placed.items() if each is kind)
            room = sum(most[kind].values()) - taken
            available[kind.role] += min(len(kind.pods) - self._used[kind], room)
        return available.total() >= wanted and not lacking - available
