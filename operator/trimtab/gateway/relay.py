"""The SMF's session requests on their way to the pods, and the responses on their way back."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from trimtab.gateway import open5gs
from trimtab.gateway.journal import Session
from trimtab.gateway.link import Link
from trimtab.gateway.node import OWN_SEQUENCES, Flaw, Node
from trimtab.gateway.pool import Pool
from trimtab.gateway.smf import SMFAssociation
from trimtab.gateway.state import POD_SEID, SLOT_SHIFT
from trimtab.pfcp import elements
from trimtab.pfcp.elements import IE, Cause
from trimtab.pfcp.messages import Element, Message, MessageType, encode

MOST_TRIES = 3
_STEPS = 10
_ESTABLISH = MessageType.SESSION_ESTABLISHMENT_REQUEST
_DELETE = MessageType.SESSION_DELETION_REQUEST
_FAULTS = (*range(66, 72), 73)
_ACCEPTED = elements.cause(Cause.ACCEPTED)


@dataclass(slots=True, eq=False)
class _Exchange:
    request: Message
    digest: int
    number: int
    """Its sequence number towards the pods."""
    began_s: float
    asked_s: float
    """When its latest copy came."""
    smf_seid: int = 0
    handle: int = 0
    restoration: bool = False
    earlier: Session | None = None
    """What the last process had made of it."""
    link: Link | None = None
    slot: int = 0
    datagram: bytes = b""
    tried: list[Link] = field(default_factory=list)


class Relay:
    """Only the SMF repeats a request. The gateway passes the repeat to the same pod, or answers it again."""

    def __init__(self, node: Node, pool: Pool, smf: SMFAssociation) -> None:
        self._node = node
        self._pool = pool
        self._smf = smf
        self._journal = node.journal
        self._pending: dict[int, _Exchange] = {}
        # Newest first. One large dict would hold up the relaying for 10 ms each time that it grew or went.
        self._answers: deque[dict[int, bytes]] = deque([{}], maxlen=_STEPS + 1)
        self._inherited = self._unfinished()
        node.tasks.spawn(self._keep())

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    def forget(self) -> None:
        """A restarted SMF uses its numbers again."""
        for exchange in list(self._pending.values()):
            self._finish(exchange)
        for answers in self._answers:
            answers.clear()
        self._inherited = {}

    def on_request(self, request: Message, datagram: bytes) -> None:
        node, digest, now_s = self._node, hash(datagram), time.monotonic()
        for answers in self._answers:
            if digest in answers:
                node.tally.retransmissions += 1
                self._smf.send(answers[digest])
                return
        # The same after a restart of the gateway, so that a pod knows a repeat; not so after one of the SMF.
        number = (request.sequence + node.state.started_for_pods_s * 0x9E3779) % OWN_SEQUENCES
        if earlier := self._pending.get(number):
            link = earlier.link
            if earlier.digest == digest and (link is None or earlier.slot in self._pool.by_slot):
                node.tally.retransmissions += 1
                earlier.asked_s = now_s
                if link and not link.throttle.backlog:
                    self._offer(earlier, link)
                return
            self._abandon(earlier)
        exchange = _Exchange(request, digest, number, began_s=now_s, asked_s=now_s)
        if request.type == _ESTABLISH:
            exchange.handle = open5gs.handle_of(request, datagram)
            self._establish(exchange)
        else:
            self._route(exchange)

    def on_response(self, response: Message, link: Link) -> None:
        link.responded_s = time.monotonic()
        exchange = self._pending.get(response.sequence)
        if not exchange or exchange.slot != link.tenant.slot or response.type != exchange.request.type + 1:
            self._node.drop(Flaw.UNEXPECTED)
            if response.type == _ESTABLISH + 1 and elements.is_accepted(response):
                self._undo(response, link)
        elif exchange.request.type == _ESTABLISH:
            self._established(exchange, response, link)
        else:
            self._changed(exchange, response, link)

    def _undo(self, late: Message, link: Link) -> None:
        """The SMF has given up on this session, unless it is the last process that had asked for it."""
        seid, tenant, journal = elements.sender_seid_of(late), link.tenant, self._journal
        known = journal.holds(tenant.slot << SLOT_SHIFT | seid) or late.seid in journal.placed[tenant.slot]
        if tenant.counted and not known:
            link.deletions.add(seid)

    def _establish(self, exchange: _Exchange) -> None:
        request = exchange.request
        f_seid = request.find(IE.F_SEID)
        if f_seid is None or len(f_seid) < 9 or request.find(IE.NODE_ID) is None:
            cause = Cause.MANDATORY_IE_INCORRECT if f_seid and len(f_seid) < 9 else Cause.MANDATORY_IE_MISSING
            offending = IE.NODE_ID if f_seid and len(f_seid) >= 9 else IE.F_SEID
            self._node.drop(Flaw.MALFORMED)
            self._refuse(exchange, cause, (IE.OFFENDING_IE, offending.to_bytes(2)))
            return
        exchange.smf_seid = int.from_bytes(f_seid[1:9])
        exchange.restoration = elements.is_restoration(request)
        before = self._inherited.pop(exchange.smf_seid, None)
        link = (
            before
            and before.sequence == request.sequence
            and self._pool.by_slot.get(before.seid >> SLOT_SHIFT)
        )
        if exchange.restoration:
            self._restore(exchange)
        elif link:
            exchange.earlier = before
            self._forward(exchange, link, 0)
        else:
            self._place(exchange)

    def _place(self, exchange: _Exchange, refusal: Message | None = None) -> None:
        if len(exchange.tried) < MOST_TRIES and (link := self._pool.placement.choose(exchange.tried)):
            self._forward(exchange, link, 0)
        elif not exchange.tried and self._pool.gathering:
            # A refusal is final, but a request that gets no answer comes again.
            self._node.drop(Flaw.NO_PEER)
        else:
            self._reject(exchange, refusal)

    def _reject(self, exchange: _Exchange, refusal: Message | None) -> None:
        if not exchange.restoration:
            self._count(
                exchange.tried[-1] if exchange.tried else self._pool.placement.scapegoat(), rejected=True
            )
        if refusal is None:
            self._refuse(exchange, Cause.NO_RESOURCES)
            return
        # Open5GS's UPF leaves its Node ID out of a refusal, and its SMF ignores a response without one.
        rest = [each for each in refusal.elements if each[0] not in (IE.NODE_ID, IE.F_SEID)]
        self._answer(exchange, [self._node.front.node_id, *rest], exchange.smf_seid)

    def _restore(self, exchange: _Exchange) -> None:
        self._smf.note_restoration()
        seid = exchange.request.seid or 0
        slot = seid >> SLOT_SHIFT
        link = self._pool.by_slot.get(slot)
        if link and (self._journal.holds(seid) or not link.tenant.counted):
            # Its pod never lost it, and would refuse a second one.
            if not self._journal.holds(seid):
                self._journal.open(seid, exchange.smf_seid, 0, exchange.handle)
                self._pool.placement.note(link)
            face = self._node.front
            self._answer(exchange, [face.node_id, _ACCEPTED, face.f_seid(seid)], exchange.smf_seid)
        elif link := link or self._pool.heirs.get(slot):
            # Only the same pod will do: the gNB keeps sending to its address.
            self._forward(exchange, link, 0)
        elif seid:
            if slot and not self._journal.holds(seid):
                self._node.state.lost.setdefault(slot, 0)
                self._journal.touch()
                self._journal.open(seid, exchange.smf_seid, 0, exchange.handle)
            self._node.drop(Flaw.UNKNOWN_SESSION)
            self._refuse(exchange, Cause.NO_RESOURCES)
        else:
            # The SMF repeats a session whose first response it has not read yet.
            self._node.drop(Flaw.UNEXPECTED)

    def _route(self, exchange: _Exchange) -> None:
        seid = exchange.request.seid or 0
        link = self._pool.by_slot.get(seid >> SLOT_SHIFT)
        deleting = exchange.request.type == _DELETE
        if link is None:
            # Open5GS keeps counting a session whose deletion is refused.
            self._node.drop(Flaw.UNKNOWN_SESSION)
            if deleting:
                self._journal.close(seid)
            self._refuse(
                exchange, Cause.ACCEPTED if deleting and seid > POD_SEID else Cause.SESSION_NOT_FOUND
            )
        elif not link.dead and link.throttle.wait_s < self._node.timing.memory_s / 2:
            if deleting:
                self._journal.disown(seid)
            self._forward(exchange, link, seid & POD_SEID)
        elif deleting and (session := self._journal.session(seid)):
            self._node.drop(Flaw.CONGESTION)
            self._pool.discard(session)
            self._refuse(exchange, Cause.ACCEPTED)
        else:
            self._node.drop(Flaw.CONGESTION)
            self._refuse(exchange, Cause.CONGESTION)

    def _forward(self, exchange: _Exchange, link: Link, seid: int) -> None:
        request = exchange.request
        rewritten = link.approach.face.disguise(request.elements)
        exchange.datagram = encode(Message(request.type, rewritten, seid, exchange.number, request.priority))
        exchange.link, exchange.slot = link, link.tenant.slot
        self._pending[exchange.number] = exchange
        if request.type == _ESTABLISH:
            self._journal.place(exchange.slot, exchange.smf_seid, request.sequence)
            self._pool.placement.note(link)
        self._offer(exchange, link)

    def _offer(self, exchange: _Exchange, link: Link) -> None:
        new = exchange.request.type == _ESTABLISH and not exchange.restoration
        link.throttle.offer(exchange.datagram, self._node.timing.peer_retransmit_s if new else None)

    def _established(self, exchange: _Exchange, response: Message, link: Link) -> None:
        node = self._node
        if (cause := elements.cause_of(response)) != Cause.ACCEPTED:
            # Open5GS keeps the context of a session whose rules it refuses.
            if response.seid:
                link.give_up(exchange.smf_seid)
            # Every pod would refuse a faulty request. A full Open5GS gives such a cause too, but with SEID 0.
            self._try_another(exchange, link, response, hopeless=cause in _FAULTS and bool(response.seid))
            return
        pod_seid = elements.sender_seid_of(response)
        if link.tenant.n3 is None and not exchange.restoration:
            self._pool.learn_n3(link, elements.tunnel_address_of(response))
        if pod_seid > POD_SEID:
            link.trouble = "WideSEID"
        # If the SMF no longer waits, accepting would leave an orphan. If it does, refusing costs one retry.
        late = (
            not exchange.restoration and time.monotonic() - exchange.asked_s > node.timing.peer_retransmit_s
        )
        if link.trouble or late:
            link.deletions.add(pod_seid)
            self._try_another(exchange, link, None, hopeless=late)
            return
        seid = exchange.slot << SLOT_SHIFT | pod_seid
        self._journal.open(seid, exchange.smf_seid, exchange.request.sequence, exchange.handle)
        self._finish(exchange)
        # A pod that is called from a new address does not know a repeat.
        if exchange.earlier and exchange.earlier.seid != seid:
            self._supersede(exchange.earlier)
        if exchange.restoration:
            if (former := exchange.request.seid or 0) != seid:
                self._journal.close(former)
            node.tally.restored += 1
        else:
            self._count(link, rejected=False)
            node.tally.overflows += len(self._journal.held[link.tenant.slot]) > node.settings.sessions_per_pod
        self._answer(exchange, node.front.disguise(response.elements, seid), exchange.smf_seid)

    def _supersede(self, earlier: Session) -> None:
        link = self._pool.by_slot.get(earlier.seid >> SLOT_SHIFT)
        if self._journal.session(earlier.seid) == earlier:
            self._pool.discard(earlier)
        elif link and link.approach.face is not self._node.front:
            link.give_up(earlier.smf_seid)

    def _try_another(
        self, exchange: _Exchange, link: Link, refusal: Message | None, *, hopeless: bool = False
    ) -> None:
        self._journal.settle(exchange.slot, exchange.smf_seid)
        self._finish(exchange)
        exchange.tried.append(link)
        if hopeless or exchange.restoration:
            self._reject(exchange, refusal)
        else:
            link.refused_until_s = time.monotonic() + self._node.timing.refusal_s
            self._place(exchange, refusal)

    def _changed(self, exchange: _Exchange, response: Message, link: Link) -> None:
        node, request, cause = self._node, exchange.request, elements.cause_of(response)
        seid, missing = request.seid or 0, cause == Cause.SESSION_NOT_FOUND
        if missing or (request.type == _DELETE and cause == Cause.ACCEPTED):
            if session := self._journal.close(seid):
                node.tally.note_holding(max(0.0, time.time() - session.opened_s - 0.5))
        elif request.type == _DELETE:
            self._insist(seid)
        elif cause == Cause.ACCEPTED and not link.tenant.counted and not self._journal.holds(seid):
            self._journal.open(seid, response.seid or 0)
        self._finish(exchange)
        if missing and request.type == _DELETE:
            # The last process, or a deletion of its own, may have carried it out already.
            self._refuse(exchange, Cause.ACCEPTED)
        else:
            self._answer(exchange, node.front.disguise(response.elements), response.seid or 0)

    def _count(self, link: Link | None, *, rejected: bool) -> None:
        """Once for each session, however many pods were tried."""
        self._node.tally.attempts += 1
        self._node.tally.rejects += rejected
        if link:
            link.attempts += 1
            link.rejects += rejected

    def _refuse(self, exchange: _Exchange, cause: Cause, *more: Element) -> None:
        """Answers in the pod's place."""
        named = [self._node.front.node_id] if exchange.request.type == _ESTABLISH else []
        self._answer(exchange, [*named, elements.cause(cause), *more], exchange.smf_seid)

    def _answer(self, exchange: _Exchange, found: list[Element], smf_seid: int) -> None:
        request = exchange.request
        datagram = encode(Message(request.type + 1, found, smf_seid, request.sequence, request.priority))
        self._answers[0][exchange.digest] = datagram
        self._smf.send(datagram)

    def _finish(self, exchange: _Exchange) -> None:
        del self._pending[exchange.number]
        if link := exchange.link:
            self._pool.placement.note(link)
        exchange.link, exchange.slot = None, 0

    def _abandon(self, exchange: _Exchange) -> None:
        """The SMF has given up on it, so it must leave no session behind."""
        link, request = self._pool.by_slot.get(exchange.slot), exchange.request
        self._finish(exchange)
        if link is None:
            return
        link.doubt()
        if request.type == _ESTABLISH:
            self._count(link if link.tenant.member.accepting else None, rejected=True)
            link.give_up(exchange.smf_seid)
            if exchange.earlier:
                self._supersede(exchange.earlier)
        elif request.type == _DELETE:
            self._insist(request.seid or 0)

    def _insist(self, seid: int) -> None:
        """On a deletion that the SMF will not repeat, unless its SEID has passed to a new session."""
        if (session := self._journal.session(seid)) and session.ownerless:
            self._pool.discard(session)

    def _unfinished(self) -> dict[int, Session]:
        """The establishments whose response the SMF may not have had from the last process."""
        journal, since_s = self._journal, time.time() - 2 * self._node.timing.memory_s
        recent = (each for slot in list(journal.held) for each in journal.sessions(slot))
        return {each.smf_seid: each for each in recent if each.opened_s > since_s} | {
            smf_seid: Session(slot << SLOT_SHIFT, smf_seid, sequence, 0)
            for slot, placed in journal.placed.items()
            for smf_seid, sequence in placed.items()
        }

    async def _keep(self) -> None:
        memory_s = self._node.timing.memory_s
        while True:
            for _ in range(_STEPS):
                await asyncio.sleep(memory_s / _STEPS)
                self._answers.appendleft({})
                overdue_s = time.monotonic() - memory_s
                for exchange in [each for each in self._pending.values() if each.began_s < overdue_s]:
                    self._abandon(exchange)
            self._inherited = {}
