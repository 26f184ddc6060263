"""Decides which call is next: the most urgent first, and lanes of equal urgency in turn."""

import math
from collections import deque
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from heapq import heappop, heappush
from itertools import count

from llmbatch.engine.packing import Packer
from llmbatch.engine.work import Call, LaneName, Row
from llmbatch.store.worklist import Queued, Worklist

READ_AHEAD_BYTES = 4 << 20  # for all lanes together
READ_AHEAD_BYTES_A_LANE = 256 << 10

Turn = tuple[float, int, "Lane"]


class Alarm(Enum):
    HOLD_ENDS = auto()
    PACK_DUE = auto()


@dataclass(slots=True, eq=False)
class Lane:
    number: int
    name: LaneName
    packer: Packer
    on_disk: int = 0
    upcoming: deque[Queued] = field(default_factory=deque)
    formed: deque[Call] = field(default_factory=deque)
    retries: deque[Call] = field(default_factory=deque)
    turn: Turn | None = None  # any other turn of this lane in a heap is stale
    held: bool = False


class Scheduler:
    """Rows stay on disk until a call is asked for."""

    def __init__(
        self,
        worklist: Worklist,
        names: Sequence[LaneName],
        load: Callable[[int, Queued], Row | None],
        pack: int | None,
        window: float,
    ) -> None:
        self.more_to_come = False
        self.probing: set[str] = set()  # models in an outage, where a fresh row is the fairer probe
        self._worklist = worklist
        self._names = names
        self._load = load
        self._pack, self._window = pack, window
        self._lanes: dict[int, Lane] = {}
        self._turns: dict[str, list[Turn]] = {}
        self._timers: list[tuple[float, int, Lane, Call | Alarm]] = []
        self._gathering: set[Lane] = set()
        self._resting = 0
        self._order = count()

    def add(self, queued: Mapping[int, int]) -> None:
        """Takes note of rows that were put in the worklist's queue, counted by lane."""
        for number, rows in queued.items():
            lane = self._lane(number)
            lane.on_disk += rows
            self._enlist(lane)

    def peek(self, now: float, blocked: Container[str]) -> Call | None:
        """The next call for a model that is not blocked. It stays the next until it is taken or held."""
        while self._timers and self._timers[0][0] <= now:
            self._ring(*heappop(self._timers)[2:])
        while True:
            best = None
            for model, turns in self._turns.items():
                if turns and model not in blocked and (best is None or turns[0] < best[0]):
                    best = turns
            if best is None:
                return None
            lane = best[0][2]
            if lane.turn is best[0]:
                if call := self._head(lane, now):
                    return call
                lane.turn = None
                if (due := lane.packer.due) is not None:
                    self._gathering.add(lane)
                    heappush(self._timers, (due, next(self._order), lane, Alarm.PACK_DUE))
            heappop(best)

    def take(self, call: Call) -> None:
        lane = self._lanes[call.rows[0].lane]
        (lane.retries if lane.retries and lane.retries[0] is call else lane.formed).popleft()
        lane.turn = None
        self._enlist(lane)

    def hold(self, call: Call, until: float) -> None:
        """Lets the other lanes pass this call's. With no end, it is held for good."""
        lane = self._lanes[call.rows[0].lane]
        lane.held, lane.turn = True, None
        if until < math.inf:
            self._resting += 1
            heappush(self._timers, (until, next(self._order), lane, Alarm.HOLD_ENDS))

    def retry(self, call: Call, at: float) -> None:
        self._resting += 1
        heappush(self._timers, (at, next(self._order), self._lanes[call.rows[0].lane], call))

    def put_back(self, row: Row) -> None:
        """Returns a row to the queue, to join whatever call forms next."""
        self._worklist.put_back(row.lane, row.rank, row.number, row.history())
        self.add({row.lane: 1})

    def hurry(self) -> bool:
        """Closes the packs that wait to fill. Returns whether there were any."""
        lanes, self._gathering = self._gathering, set()
        for lane in lanes:
            lane.formed.extend(Call(rows, lane.name.tenant) for rows in lane.packer.flush(math.inf))
            self._enlist(lane)
        return bool(lanes)

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    @property
    def is_drained(self) -> bool:
        return not (self.more_to_come or self._resting or self._gathering or any(self._turns.values()))

    def _lane(self, number: int) -> Lane:
        if number not in self._lanes:
            self._lanes[number] = Lane(number, self._names[number], Packer(self._pack))
        return self._lanes[number]

    def _ring(self, lane: Lane, cause: Call | Alarm) -> None:
        if cause is not Alarm.PACK_DUE:
            self._resting -= 1
        if cause is Alarm.HOLD_ENDS:
            lane.held = False
        elif isinstance(cause, Call):
            lane.retries.append(cause)
        self._enlist(lane)

    def _enlist(self, lane: Lane) -> None:
        if lane.held:
            return
        if calls := lane.retries or lane.formed:
            rank: float | None = calls[0].rows[0].rank
        else:
            rank = lane.upcoming[0][0] if self._read_ahead(lane) else lane.packer.rank
        if rank is not None and (lane.turn is None or rank < lane.turn[0]):
            lane.turn = (rank, next(self._order), lane)
            heappush(self._turns.setdefault(lane.name.model, []), lane.turn)

    def _read_ahead(self, lane: Lane) -> bool:
        if lane.on_disk and not lane.upcoming:
            room = min(READ_AHEAD_BYTES // len(self._names), READ_AHEAD_BYTES_A_LANE)
            lane.upcoming.extend(self._worklist.take(lane.number, room))
            lane.on_disk = lane.on_disk - len(lane.upcoming) if lane.upcoming else 0
        return bool(lane.upcoming)

    def _head(self, lane: Lane, now: float) -> Call | None:
        if lane.retries and lane.name.model not in self.probing:
            return lane.retries[0]
        due = now + self._window if self.more_to_come else now
        while not lane.formed and self._read_ahead(lane):
            if row := self._load(lane.number, lane.upcoming.popleft()):
                for rows in lane.packer.add(row, due):
                    lane.formed.append(Call(rows, lane.name.tenant))
        if not lane.formed:
            lane.formed.extend(Call(rows, lane.name.tenant) for rows in lane.packer.flush(now))
        calls = lane.formed or lane.retries
        return calls[0] if calls else None
