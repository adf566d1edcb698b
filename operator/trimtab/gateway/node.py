"""What the parts of one running gateway share."""

import random
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import count

from trimtab.gateway.journal import Journal
from trimtab.gateway.port import Port
from trimtab.gateway.settings import Settings, Timing
from trimtab.gateway.state import Tenant
from trimtab.pfcp import elements
from trimtab.pfcp.elements import IE
from trimtab.pfcp.endpoint import Requests
from trimtab.pfcp.messages import Element
from trimtab.pfcp.tasks import Tasks

OWN_SEQUENCES = 1 << 23
"""The gateway's own requests are numbered from here up, and those that it relays to pods below."""
HOLDING_BOUNDS_S = (1, 3, 10, 30, 100, 300, 1000, 3600, 4 * 3600, 86400)


class Flaw(StrEnum):
    """Why a message was not relayed."""

    STRANGER = "stranger"
    MALFORMED = "malformed"
    OVERSIZED = "oversized"
    VERSION = "version"
    UNSUPPORTED = "unsupported"
    UNEXPECTED = "unexpected"
    UNKNOWN_SESSION = "unknown_session"
    CONGESTION = "congestion"
    NO_PEER = "no_peer"
    INTERNAL = "internal"


@dataclass
class Tally:
    attempts: int = 0
    rejects: int = 0
    overflows: int = 0
    retransmissions: int = 0
    lost: int = 0
    restored: int = 0
    flaws: Counter[Flaw] = field(default_factory=Counter)
    holdings: list[int] = field(default_factory=lambda: [0] * (len(HOLDING_BOUNDS_S) + 1))
    held_s: float = 0

    def note_holding(self, held_s: float) -> None:
        self.holdings[bisect_left(HOLDING_BOUNDS_S, held_s)] += 1
        self.held_s += held_s


class Face:
    """How the gateway shows itself at one address."""

    def __init__(self, port: Port, *, source: str, stable: str) -> None:
        self.port = port
        self.source = source
        self.node_id = elements.node_id(source)
        _, value = elements.f_seid(0, stable)
        self._flags, self._address = value[:1], value[9:]

    def f_seid(self, seid: int) -> Element:
        return IE.F_SEID, self._flags + seid.to_bytes(8) + self._address

    def disguise(self, found: list[Element], seid: int | None = None) -> list[Element]:
        """The same IEs, with the gateway as their sender."""
        return [
            each
            if each[0] not in _NAMING
            else self.node_id
            if each[0] == IE.NODE_ID
            else self.f_seid(int.from_bytes(each[1][1:9]) if seid is None else seid)
            for each in found
        ]


_NAMING = frozenset((int(IE.NODE_ID), int(IE.F_SEID)))


class Node:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        timing: Timing,
        *,
        front: Face,
        direct: Face,
        second: Face | None,
    ) -> None:
        self.settings = settings
        self.journal = journal
        self.state = journal.state
        self.timing = timing
        self.front = front
        """At the stable address."""
        self.direct = direct
        """At the replica's own address. Outside a cluster the two are one."""
        self.second = second
        """At the second Service's address."""
        self.tally = Tally()
        self.tasks = Tasks()
        # From a random place, or a peer would take a new process's requests for repeats of the last one's.
        self.sequences = (OWN_SEQUENCES | n % OWN_SEQUENCES for n in count(random.getrandbits(23)))
        self.requests = Requests(timing.own, self.sequences)

    def stamp_for(self, tenant: Tenant) -> Element:
        return elements.recovery_time_stamp(self.state.started_for_pods_s + tenant.sweeps)

    def drop(self, flaw: Flaw) -> None:
        self.tally.flaws[flaw] += 1
