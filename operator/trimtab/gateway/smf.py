"""The association with the SMF."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

from trimtab.gateway.node import Flaw, Node
from trimtab.gateway.pool import Pool
from trimtab.gateway.state import SMF, later_than
from trimtab.pfcp import elements
from trimtab.pfcp.elements import IE, Cause
from trimtab.pfcp.endpoint import Address
from trimtab.pfcp.messages import MalformedError, Message, MessageType

log = logging.getLogger(__name__)


class SMFAssociation:
    def __init__(self, node: Node, pool: Pool, on_restart: Callable[[], None]) -> None:
        self._node = node
        self._pool = pool
        self._on_restart = on_restart
        self._peer: Address | None = None
        self._began_s = time.monotonic()
        self._heard_s = -math.inf
        self._recounting = False
        self._restoring_s = math.inf
        node.tasks.spawn(self._keep())

    @property
    def reachable(self) -> bool:
        """A Service gives its address to what the gateway sends only within a flow that the SMF began."""
        return time.monotonic() - self._heard_s < 2 * self._node.timing.peer_heartbeat_s

    @property
    def vacant(self) -> bool:
        """Another address may become the SMF. That ends every session, so this one must be surely gone."""
        timing = self._node.timing
        last_s = self._heard_s if self._peer else self._began_s + timing.peer_heartbeat_s
        return self._node.state.smf is None or time.monotonic() - last_s > timing.memory_s

    def heard_from(self, source: Address) -> None:
        self._peer, self._heard_s = source, time.monotonic()

    def send(self, datagram: bytes) -> None:
        if self._peer:
            self._node.front.port.send(datagram, self._peer)

    async def ask(self, request: Message) -> Message | None:
        smf = self._node.state.smf

        def send(datagram: bytes) -> None:
            # A restarted SMF has other sessions under the same SEIDs.
            if self.reachable and smf is self._node.state.smf:
                self.send(datagram)

        response = await self._node.requests.ask(request, smf.ip if smf else "", send)
        return response if smf is self._node.state.smf else None

    def note_restoration(self) -> None:
        self._restoring_s = time.monotonic()

    def associate(self, request: Message, source: Address) -> Message | None:
        node, state = self._node, self._node.state
        smf = SMF(ip=source[0], stamp=elements.recovery_time_stamp_of(request))
        features = self._pool.common_features() or bytes.fromhex(state.features or "")
        if not features:
            # Open5GS takes a refusal for an association without features, so it gets no answer.
            node.drop(Flaw.NO_PEER)
            return None
        self._adopt(smf)
        self.heard_from(source)
        self.note_restoration()
        state.features = features.hex()
        node.journal.touch()
        accepted = [node.front.node_id, elements.cause(Cause.ACCEPTED)]
        return request.reply([*accepted, self._started(), (IE.UP_FUNCTION_FEATURES, features)])

    def answer(self, request: Message) -> Message:
        """To a heartbeat, or to the update or release of the association."""
        if request.type == MessageType.HEARTBEAT_REQUEST:
            self._note_stamp(request)
            return request.reply([self._started()])
        if request.type == MessageType.ASSOCIATION_RELEASE_REQUEST:
            self._adopt(None)
        return request.reply([self._node.front.node_id, elements.cause(Cause.ACCEPTED)])

    def _started(self) -> tuple[int, bytes]:
        self._node.journal.flush()
        return elements.recovery_time_stamp(self._node.state.started_for_smf_s)

    def _note_stamp(self, message: Message) -> None:
        stamp = elements.recovery_time_stamp_of(message)
        # An older stamp is a late datagram.
        if (smf := self._node.state.smf) and 0 < (stamp - smf.stamp) % 2**32 < 2**31:
            self._adopt(SMF(ip=smf.ip, stamp=stamp))

    def _adopt(self, smf: SMF | None) -> None:
        state = self._node.state
        before = state.smf
        if (before and (before.ip, before.stamp)) == (smf and (smf.ip, smf.stamp)):
            return
        state.smf = smf
        log.info("the SMF is %s", smf.ip if smf else "gone")
        self._node.journal.touch()
        if before is not None:
            log.warning("the SMF at %s has restarted or left, so the pods delete its sessions", before.ip)
            state.started_for_pods_s = later_than(state.started_for_pods_s)
            self._pool.clear()
            self._node.journal.flush()
            self._on_restart()

    async def _keep(self) -> None:
        node = self._node
        while True:
            await asyncio.sleep(node.timing.own.heartbeat_s)
            if not (self.reachable and node.state.smf):
                continue
            if node.settings.on_pod_restart == "Restore":
                self._seek_restoration()
            response = await self.ask(Message(MessageType.HEARTBEAT_REQUEST, [self._started()]))
            with suppress(MalformedError):
                if response:
                    self._note_stamp(response)

    def _seek_restoration(self) -> None:
        """A later recovery time makes the SMF repeat every session: the lost ones, and the uncounted."""
        node, pool = self._node, self._pool
        uncounted = [tenant for tenant in node.state.tenants.values() if not tenant.counted]
        if self._recounting and time.monotonic() - self._restoring_s > node.timing.memory_s:
            for tenant in uncounted:
                tenant.counted = True
            uncounted, self._recounting = [], False
            node.journal.touch()
        back = {link for link in pool.bereaved if link.associated}
        if not back and (self._recounting or not uncounted):
            return
        if uncounted and not self._recounting:
            for tenant in uncounted:
                for session in node.journal.sessions(tenant.slot):
                    node.journal.close(session.seid)
            self._recounting = True
        log.info("asking the SMF to restore its sessions")
        pool.bereaved -= back
        self._restoring_s = math.inf
        node.state.started_for_smf_s = later_than(node.state.started_for_smf_s)
        node.journal.touch()
