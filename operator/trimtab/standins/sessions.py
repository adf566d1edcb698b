"""The SMF's side of PFCP: associations, the life of each session, and the count of how each one ended."""

import asyncio
import itertools
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from trimtab.pfcp import elements
from trimtab.pfcp.elements import IE, Cause
from trimtab.pfcp.endpoint import Address, Endpoint, Timers
from trimtab.pfcp.messages import PORT, MalformedError, Message, MessageType, encode_elements
from trimtab.pfcp.tasks import Tasks

Outcome = Literal["completed", "dropped", "cut"]

_FAR_ID = (IE.FAR_ID, (1).to_bytes(4))
_FORWARD = encode_elements([_FAR_ID, (IE.APPLY_ACTION, b"\x02\x00")])
_BUFFER = encode_elements([_FAR_ID, (IE.APPLY_ACTION, b"\x04\x00")])
_FROM_CORE = (IE.PDI, encode_elements([(IE.SOURCE_INTERFACE, b"\x01")]))
_DOWNLINK = encode_elements([(IE.PDR_ID, (1).to_bytes(2)), (IE.PRECEDENCE, bytes(4)), _FROM_CORE, _FAR_ID])
_RESTORATION = (IE.ESTABLISHMENT_FLAGS, b"\x01")
_PATIENT_TRIES = 8


@dataclass(eq=False)
class Peer:
    address: str
    recovery_time_stamp: int | None = None
    associated: bool = False
    wanted: bool = True  # discovery lists it, so it is worth associating with
    restarted: bool = False
    establishing: int = 0
    established: int = 0
    sessions: set["Session"] = field(default_factory=set)

    @property
    def load(self) -> int:
        return len(self.sessions) + self.establishing


@dataclass(eq=False)
class Session:
    peer: Peer
    seid: int
    upf_seid: int
    deletion: "asyncio.Task[None] | None" = None


class Signalling:
    """A session is cut when its UPF died, restarted or no longer knows it. Kubernetes is never asked."""

    def __init__(self, address: str, timers: Timers, *, patient: bool = False) -> None:
        self._patient = patient
        self.peers: dict[str, Peer] = {}
        self.ended: Counter[Outcome] = Counter()
        self._address = address
        self._timers = timers
        self._node_id = elements.node_id(address)
        self._started = elements.recovery_time_stamp(time.time())
        self._endpoint = Endpoint(self._answer, timers)
        self._seids = itertools.count(1)
        self._tasks = Tasks()
        self.spawn = self._tasks.spawn

    async def start(self) -> None:
        await self._endpoint.bind((self._address, PORT))

    def stop(self) -> None:
        self._tasks.cancel()
        self._endpoint.close()

    def sessions(self) -> list[Session]:
        return [session for peer in self.peers.values() for session in peer.sessions]

    def want(self, addresses: set[str]) -> None:
        """Associate with these UPFs. Any other is kept for as long as it answers."""
        for address in addresses - self.peers.keys():
            self.peers[address] = Peer(address)
            self.spawn(self._keep_associated(self.peers[address]))
        for address, peer in self.peers.items():
            peer.wanted = address in addresses

    async def establish(self, peer: Peer) -> Session | None:
        seid = next(self._seids)
        peer.establishing += 1
        response = await self._ask(peer, self._establishment(seid))
        peer.establishing -= 1
        if response is None or not elements.is_accepted(response):
            return None
        session = Session(peer, seid, elements.sender_seid_of(response))
        peer.sessions.add(session)
        peer.established += 1
        return session

    async def modify(self, session: Session) -> None:
        """Start forwarding. Repeating this is harmless, and shows whether the UPF still has the session."""
        update = Message(
            MessageType.SESSION_MODIFICATION_REQUEST, [(IE.UPDATE_FAR, _FORWARD)], session.upf_seid
        )
        # A deletion may overtake a retransmitted modification, so then the deletion has the last word.
        if not elements.is_accepted(await self._insist(session.peer, update)) and session.deletion is None:
            self._end(session, "cut")

    def delete(self, session: Session, outcome: Outcome) -> "asyncio.Task[None]":
        if session.deletion is None:
            session.deletion = self.spawn(self._delete(session, outcome))
        return session.deletion

    async def audit(self) -> None:
        """Ask about every open session, so that the count of cuts includes all that happened before now."""
        # In batches, since one burst for every session would overflow the socket's buffer.
        sessions = self.sessions()
        for start in range(0, len(sessions), 50):
            await asyncio.gather(*map(self._verify, sessions[start : start + 50]))

    async def _verify(self, session: Session) -> None:
        if session.deletion is None and session in session.peer.sessions:
            await self.modify(session)
        if session.deletion is not None:
            await session.deletion

    async def _delete(self, session: Session, outcome: Outcome) -> None:
        if session in session.peer.sessions:
            deletion = Message(MessageType.SESSION_DELETION_REQUEST, [], session.upf_seid)
            self._end(
                session,
                outcome if elements.is_accepted(await self._insist(session.peer, deletion)) else "cut",
            )

    def _establishment(self, seid: int) -> Message:
        f_seid = elements.f_seid(seid, self._address)
        rules = [self._node_id, f_seid, (IE.CREATE_PDR, _DOWNLINK), (IE.CREATE_FAR, _BUFFER)]
        return Message(MessageType.SESSION_ESTABLISHMENT_REQUEST, rules, seid=0)

    async def _restore(self, session: Session) -> None:
        request = self._establishment(session.seid)
        request.seid = session.upf_seid
        request.elements.append(_RESTORATION)
        response = await self._insist(session.peer, request)
        if response and elements.is_accepted(response):
            session.upf_seid = elements.sender_seid_of(response)
        else:
            self._end(session, "cut")

    async def _insist(self, peer: Peer, request: Message) -> Message | None:
        for _ in range(_PATIENT_TRIES if self._patient else 1):
            if response := await self._ask(peer, request):
                return response
        return None

    def _end(self, session: Session, outcome: Outcome) -> None:
        if session in session.peer.sessions:
            session.peer.sessions.remove(session)
            self.ended[outcome] += 1

    def _cut_all(self, peer: Peer) -> None:
        for session in list(peer.sessions):
            self._end(session, "cut")

    async def _ask(self, peer: Peer, request: Message) -> Message | None:
        response = await self._endpoint.request(request, (peer.address, PORT))
        if response is None:
            # A UPF that has dropped the association still answers heartbeats, so set it up again.
            peer.associated = False
        return response

    async def _keep_associated(self, peer: Peer) -> None:
        heartbeat = Message(MessageType.HEARTBEAT_REQUEST, [self._started])
        setup = Message(MessageType.ASSOCIATION_SETUP_REQUEST, [self._node_id, self._started])
        while peer.wanted or peer.associated or peer.load:
            response = await self._ask(peer, heartbeat if peer.associated else setup)
            if response is None:
                # Like Open5GS, give up a silent UPF's sessions only when there is another UPF to turn to.
                if any(other.associated for other in self.peers.values()):
                    self._cut_all(peer)
                continue
            with suppress(MalformedError):
                self._note_restart(peer, response)
                if response.type == MessageType.ASSOCIATION_SETUP_RESPONSE:
                    peer.associated = elements.is_accepted(response)
            if peer.restarted and peer.associated:
                peer.restarted = False
                for session in [each for each in peer.sessions if each.deletion is None]:
                    self.spawn(self._restore(session))
            await asyncio.sleep(self._timers.heartbeat_s)
        del self.peers[peer.address]

    def _note_restart(self, peer: Peer, message: Message) -> None:
        stamp = elements.recovery_time_stamp_of(message)
        if peer.recovery_time_stamp not in (None, stamp):
            if not self._patient:
                self._cut_all(peer)
            peer.associated, peer.restarted = False, self._patient
        peer.recovery_time_stamp = stamp

    def _answer(self, request: Message, upf: Address) -> Message | None:
        # Like Open5GS, it hears only the addresses that it knows.
        peer = self.peers.get(upf[0])
        if peer and request.type == MessageType.SESSION_REPORT_REQUEST:
            session = next((each for each in peer.sessions if each.seid == request.seid), None)
            if session is None:
                return request.reply([elements.cause(Cause.SESSION_NOT_FOUND)], seid=0)
            if elements.ends_session(request):
                self._end(session, "cut")
            return request.reply([elements.cause(Cause.ACCEPTED)], seid=session.upf_seid)
        if not peer or request.type != MessageType.HEARTBEAT_REQUEST:
            return None
        self._note_restart(peer, request)
        return request.reply([self._started])
