"""A running gateway: its sockets, and where each datagram goes."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

from trimtab.gateway.audit import Audit
from trimtab.gateway.inquiry import Inquiry
from trimtab.gateway.journal import Journal
from trimtab.gateway.link import Link
from trimtab.gateway.node import Face, Flaw, Node
from trimtab.gateway.pool import Pool
from trimtab.gateway.port import LARGEST_BYTES, Port
from trimtab.gateway.relay import Relay
from trimtab.gateway.release import FindAMFs, Release
from trimtab.gateway.reports import Reports
from trimtab.gateway.settings import SECOND_TARGET_PORT, SERVICE_TARGET_PORT, Settings, Timing
from trimtab.gateway.smf import SMFAssociation
from trimtab.pfcp import elements
from trimtab.pfcp.elements import IE, Cause
from trimtab.pfcp.endpoint import Address
from trimtab.pfcp.messages import PORT, VERSION, MalformedError, Message, decode, encode
from trimtab.pfcp.messages import MessageType as Type

_SESSION_REQUESTS = frozenset(
    (Type.SESSION_ESTABLISHMENT_REQUEST, Type.SESSION_MODIFICATION_REQUEST, Type.SESSION_DELETION_REQUEST)
)
_SESSION_RESPONSES = frozenset(request + 1 for request in _SESSION_REQUESTS)
_UPKEEP = (Type.HEARTBEAT_REQUEST, Type.ASSOCIATION_UPDATE_REQUEST, Type.ASSOCIATION_RELEASE_REQUEST)
_NOT_RELAYED = (
    Type.PFD_MANAGEMENT_REQUEST,
    Type.SESSION_SET_DELETION_REQUEST,
    Type.SESSION_SET_MODIFICATION_REQUEST,
)
_LATE = (Type.HEARTBEAT_RESPONSE, Type.ASSOCIATION_SETUP_RESPONSE)
FINISH_S = 1
LONGEST_PAUSE_S = 2.5

log = logging.getLogger(__name__)


class Gateway:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        *,
        find_amfs: FindAMFs,
        own_address: str | None = None,
        may_be_smf: Callable[[str], bool] = lambda _: False,
        on_pause: Callable[[], None] | None = None,
        timing: Timing | None = None,
    ) -> None:
        """With `own_address`, the stable address is a Service's, which leads to this one.

        With `on_pause`, it stops for good after the process was held up for long enough to have a successor,
        whose sessions it would take for orphans.
        """
        stable = settings.address
        public = (own_address, SERVICE_TARGET_PORT) if own_address else (stable, PORT)
        front = direct = Face(Port(public, self._receive), source=stable, stable=stable)
        if own_address:
            direct = Face(Port((own_address, PORT), self._receive), source=own_address, stable=stable)
        second = None
        if own_address and settings.second_address:
            port = Port((own_address, SECOND_TARGET_PORT), self._receive)
            second = Face(port, source=settings.second_address, stable=stable)
        self._faces = {face.port: face for face in (front, direct, second) if face}
        self.node = node = Node(
            settings, journal, timing or Timing(), front=front, direct=direct, second=second
        )
        self.pool = Pool(node)
        self.smf = SMFAssociation(node, self.pool, lambda: self._relay.forget())
        inquiry = Inquiry(node, self.smf)
        self.release = Release(node, self.pool, inquiry, find_amfs)
        self._audit = Audit(node, self.pool, inquiry)
        self._relay: Relay = Relay(node, self.pool, self.smf)
        self._reports = Reports(node, self.pool, self.smf)
        self._may_be_smf = may_be_smf
        self._finishing = False
        self._on_pause = on_pause
        self._awake_s = time.monotonic()
        node.tasks.spawn(self._keep_journal())

    def configure(self, settings: Settings) -> bool:
        """False when the change needs new sockets, and so a new `Gateway`."""
        before = self.node.settings
        if (settings.address, settings.second_address) != (before.address, before.second_address):
            return False
        self.node.settings = settings
        for link in self.pool.links.values():
            link.throttle.per_s = settings.requests_per_second
        return True

    async def finish(self) -> None:
        """Lets the requests under way end. The SMF repeats any later one to the next process."""
        self._finishing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(FINISH_S):
                while self._relay.busy:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)

    def close(self) -> None:
        node = self.node
        self.pool.stop()
        node.tasks.cancel()
        for port in self._faces:
            port.close()
        node.journal.flush()
        node.journal.release()

    async def _keep_journal(self) -> None:
        while True:
            await asyncio.sleep(0.2)
            if self._was_paused():
                return
            self._awake_s = time.monotonic()
            self.node.journal.flush()
            self.node.journal.compact()

    def _was_paused(self) -> bool:
        if self._on_pause is None or time.monotonic() - self._awake_s < LONGEST_PAUSE_S:
            return False
        self.pool.stop()
        self.node.tasks.cancel()
        self._on_pause()
        return True

    def _receive(self, datagram: bytes, source: Address, port: Port) -> None:
        if self._was_paused():
            return
        node = self.node
        link = self.pool.by_ip.get(source[0])
        smf = node.state.smf
        from_smf = smf is not None and smf.ip == source[0] and port is node.front.port
        try:
            if not link and not from_smf:
                answer = self._from_stranger(datagram, source, port)
            elif len(datagram) > LARGEST_BYTES:
                answer = self._drop(Flaw.OVERSIZED)
            elif len(datagram) >= 8 and datagram[0] >> 5 != VERSION:
                answer = self._of_another_version(datagram)
            else:
                message = decode(datagram)
                if (message.seid is None) != (message.type < Type.SESSION_ESTABLISHMENT_REQUEST):
                    raise MalformedError("only messages about a session have a SEID")
                if link:
                    self._from_pod(message, datagram, link, source, self._faces[port])
                    return
                answer = self._from_smf(message, datagram, source)
            if answer:
                port.send(encode(answer), source)
        except MalformedError:
            node.drop(Flaw.MALFORMED)
        except Exception:
            node.drop(Flaw.INTERNAL)
            if node.tally.flaws[Flaw.INTERNAL].bit_count() == 1:
                log.exception("a message from %s could not be handled", source[0])

    def _from_smf(self, message: Message, datagram: bytes, source: Address) -> Message | None:
        self.smf.heard_from(source)
        if not self._finishing:
            self._audit.note_smf()
        if message.type in _SESSION_REQUESTS:
            if not self._finishing:
                self._relay.on_request(message, datagram)
        elif self.node.requests.settle(message, source[0]):
            pass
        elif message.type in (Type.SESSION_REPORT_RESPONSE, Type.NODE_REPORT_RESPONSE):
            self._reports.on_response(message)
        elif message.type == Type.ASSOCIATION_SETUP_REQUEST:
            return self.smf.associate(message, source)
        elif message.type in _UPKEEP:
            return self.smf.answer(message)
        else:
            return self._unsupported(message, self.node.front)
        return None

    def _from_pod(self, message: Message, datagram: bytes, link: Link, source: Address, face: Face) -> None:
        node = self.node
        if link.approach.hear(message, source, face):
            link.doubt()
        if node.requests.settle(message, source[0]):
            return
        if face is node.second:
            # An answer from there would be taken for one from the peer that only knocked.
            if not link.approach.open:
                return
            face, source = link.approach.face, (source[0], link.tenant.port)
        answer = None
        if message.type in _SESSION_RESPONSES:
            self._relay.on_response(message, link)
        elif message.type in (Type.SESSION_REPORT_REQUEST, Type.NODE_REPORT_REQUEST):
            self._reports.on_request(message, datagram, link, source, face)
        elif message.type in _UPKEEP or message.type == Type.ASSOCIATION_SETUP_REQUEST:
            answer = link.answer(message, face)
        elif message.type != Type.ASSOCIATION_SETUP_RESPONSE:
            answer = self._unsupported(message, face)
        if answer:
            face.port.send(encode(answer), source)

    def _from_stranger(self, datagram: bytes, source: Address, port: Port) -> Message | None:
        node, host = self.node, source[0]
        asks = datagram[1:2] == bytes([Type.ASSOCIATION_SETUP_REQUEST]) and port is node.front.port
        if asks:
            listed = any(ip_address(host) in network for network in node.settings.smf_addresses)
            if (listed or self._may_be_smf(host)) and self.smf.vacant:
                request = decode(datagram)
                # A UPF that calls before it is listed in the pool is a pod of the namespace too.
                if request.find(IE.UP_FUNCTION_FEATURES) is None:
                    return self.smf.associate(request, source)
        return self._drop(Flaw.STRANGER)

    def _of_another_version(self, datagram: bytes) -> Message | None:
        self.node.drop(Flaw.VERSION)
        if datagram[1] == Type.VERSION_NOT_SUPPORTED_RESPONSE:
            return None
        numbered_at = 12 if datagram[0] & 1 else 4
        sequence = int.from_bytes(datagram[numbered_at : numbered_at + 3])
        return Message(Type.VERSION_NOT_SUPPORTED_RESPONSE, [], None, sequence)

    def _unsupported(self, message: Message, face: Face) -> Message | None:
        self.node.drop(Flaw.UNEXPECTED if message.type in _LATE else Flaw.UNSUPPORTED)
        if message.type not in _NOT_RELAYED:
            return None
        return message.reply([face.node_id, elements.cause(Cause.NOT_SUPPORTED)])

    def _drop(self, flaw: Flaw) -> Message | None:
        self.node.drop(flaw)
        return None
