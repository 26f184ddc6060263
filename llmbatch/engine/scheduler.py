"""Decides which call is next: the most urgent first, and tenants of equal urgency in turn."""

import math
from collections import defaultdict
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

# rank, round, order of arrival, lane
Turn = tuple[float, int, int, "Lane"]


class Alarm(Enum):
    HOLD_ENDS = auto()
    PACK_DUE = auto()


@dataclass(slots=True, eq=False)
class Tenant:
    """It has one turn in each round, however many models its rows ask for."""

    lanes: list["Lane"] = field(default_factory=list)
    booked: int = 0  # the last round in which it has a turn
    held: bool = False


@dataclass(slots=True, eq=False)
class Lane:
    """Its queues are lists, because an empty deque takes ten times the memory and lanes may be many."""

    number: int
    name: LaneName
    tenant: Tenant
    packer: Packer
    on_disk: int = 0
    upcoming: list[Queued] = field(default_factory=list)  # the next comes last
    formed: list[Call] = field(default_factory=list)
    retries: list[Call] = field(default_factory=list)
    turn: Turn | None = None  # any other turn of this lane in a heap is stale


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
        self._tenants: defaultdict[str, Tenant] = defaultdict(Tenant)
        self._turns: defaultdict[str, list[Turn]] = defaultdict(list)  # a heap for each model
        self._timers: list[tuple[float, int, Lane, Call | Alarm]] = []
        self._gathering: set[Lane] = set()
        self._resting = 0
        self._round = 0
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
            _, round, _, lane = best[0]
            if lane.turn is best[0]:
                if round > self._round:
                    self._round = round
                if not lane.tenant.held and (call := self._head(lane, now)):
                    return call
                lane.turn = None
                if not lane.tenant.held and (due := lane.packer.due) is not None:
                    self._gathering.add(lane)
                    heappush(self._timers, (due, next(self._order), lane, Alarm.PACK_DUE))
            heappop(best)

    def take(self, call: Call) -> None:
        lane = self._lanes[call.rows[0].lane]
        (lane.retries if lane.retries and lane.retries[0] is call else lane.formed).pop(0)
        lane.turn = None
        self._enlist(lane)

    def hold(self, call: Call, until: float) -> None:
        """Lets the other tenants pass this call's. With no end, it is held for good."""
        lane = self._lanes[call.rows[0].lane]
        lane.tenant.held = True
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
            name = self._names[number]
            lane = self._lanes[number] = Lane(number, name, self._tenants[name.tenant], Packer(self._pack))
            lane.tenant.lanes.append(lane)
        return self._lanes[number]

    def _ring(self, lane: Lane, cause: Call | Alarm) -> None:
        if cause is not Alarm.PACK_DUE:
            self._resting -= 1
        if cause is Alarm.HOLD_ENDS:
            lane.tenant.held = False
            for own in lane.tenant.lanes:
                self._enlist(own)
        elif isinstance(cause, Call):
            lane.retries.append(cause)
        self._enlist(lane)

    def _enlist(self, lane: Lane) -> None:
        tenant = lane.tenant
        if tenant.held:
            return
        if calls := lane.retries or lane.formed:
            rank: float | None = calls[0].rows[0].rank
        else:
            rank = lane.upcoming[-1][0] if self._read_ahead(lane) else lane.packer.rank
        if rank is None or (lane.turn and lane.turn[0] <= rank):
            return
        if lane.turn is None:
            tenant.booked = (tenant.booked if tenant.booked > self._round else self._round) + 1
        lane.turn = (rank, lane.turn[1] if lane.turn else tenant.booked, next(self._order), lane)
        heappush(self._turns[lane.name.model], lane.turn)

    def _read_ahead(self, lane: Lane) -> bool:
        if lane.on_disk and not lane.upcoming:
            room = min(READ_AHEAD_BYTES // len(self._names), READ_AHEAD_BYTES_A_LANE)
            lane.upcoming = self._worklist.take(lane.number, room)[::-1]
            lane.on_disk = lane.on_disk - len(lane.upcoming) if lane.upcoming else 0
        return bool(lane.upcoming)

    def _head(self, lane: Lane, now: float) -> Call | None:
        if lane.retries and lane.name.model not in self.probing:
            return lane.retries[0]
        due = now + self._window if self.more_to_come else now
        while not lane.formed and self._read_ahead(lane):
            if row := self._load(lane.number, lane.upcoming.pop()):
                for rows in lane.packer.add(row, due):
                    lane.formed.append(Call(rows, lane.name.tenant))
        if not lane.formed:
            lane.formed.extend(Call(rows, lane.name.tenant) for rows in lane.packer.flush(now))
        calls = lane.formed or lane.retries
        return calls[0] if calls else None
