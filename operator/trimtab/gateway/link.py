"""The association with one pod."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import suppress

from trimtab.gateway.approach import Approach
from trimtab.gateway.deletions import Deletions
from trimtab.gateway.node import Face, Node
from trimtab.gateway.state import Tenant
from trimtab.gateway.throttle import Throttle
from trimtab.pfcp import elements
from trimtab.pfcp.elements import IE, Cause
from trimtab.pfcp.messages import MalformedError, Message, MessageType

_FTUP = 0x10

log = logging.getLogger(__name__)


class Link:
    def __init__(
        self,
        node: Node,
        tenant: Tenant,
        *,
        on_change: Callable[["Link"], None],
        on_restart: Callable[["Link"], None],
    ) -> None:
        self.tenant = tenant
        self.associated = False
        self.features = b""
        self.trouble: str | None = None
        """Why it gets no sessions, though it is associated."""
        self.attempts = self.rejects = 0
        self.refused_until_s = self.responded_s = 0.0
        self.missed_s = 0.0
        """For how long it has been silent while another pod answered."""
        self.approach = Approach(node, tenant)
        self.throttle = Throttle(
            self.approach.send,
            per_s=node.settings.requests_per_second,
            patience_s=0.75 * node.timing.memory_s,
        )
        self._node = node
        self._on_change = on_change
        self._on_restart = on_restart
        self._wake = asyncio.Event()
        self.deletions = Deletions(
            node, tenant, self.throttle, on_silence=self.doubt, on_change=lambda: on_change(self)
        )
        self._keeping = node.tasks.spawn(self._keep())

    @property
    def dead(self) -> bool:
        return self.missed_s > self._node.timing.dead_s

    @property
    def load(self) -> int:
        journal, slot = self._node.journal, self.tenant.slot
        if self.dead:
            # It may never confirm a deletion, and that must not keep it from being removed.
            return sum(not each.ownerless for each in journal.sessions(slot))
        return len(journal.held[slot]) + len(journal.placed[slot])

    @property
    def open(self) -> bool:
        member = self.tenant.member
        return self.associated and member.accepting and member.ready and not self.trouble

    def stop(self) -> None:
        self._keeping.cancel()
        self.forget()

    def forget(self) -> None:
        """Drops what was meant for the sessions that it had."""
        self.deletions.cancel()
        self.throttle.backlog.clear()
        self._set_associated(False)

    def start_over(self) -> None:
        self.stop()
        self._keeping = self._node.tasks.spawn(self._keep())

    def doubt(self) -> None:
        """A UPF that has dropped the association still answers heartbeats, so set it up again."""
        self._set_associated(False)
        self._wake.set()

    def give_up(self, smf_seid: int) -> None:
        """On an establishment. If the pod made a session, its SEID is unknown, and only a sweep ends it."""
        if not self.tenant.littered:
            self.tenant.littered = True
            self._node.journal.touch()
        self._node.journal.settle(self.tenant.slot, smf_seid)
        self._on_change(self)

    def sweep(self) -> None:
        """Has the pod delete all that it holds, as after a restart of the SMF."""
        self.tenant.sweeps, self.tenant.littered = self.tenant.sweeps + 1, False
        self._node.journal.touch()
        self._node.journal.flush()
        self.start_over()

    def answer(self, request: Message, face: Face) -> Message:
        """To a heartbeat, or to the set-up, update or release of the association."""
        started = self._node.stamp_for(self.tenant)
        accepted = [face.node_id, elements.cause(Cause.ACCEPTED)]
        if request.type == MessageType.HEARTBEAT_REQUEST:
            self._note_stamp(request)
            return request.reply([started])
        if request.type == MessageType.ASSOCIATION_SETUP_REQUEST:
            self._note_stamp(request)
            accepted.append(started)
        if request.type != MessageType.ASSOCIATION_UPDATE_REQUEST:
            self.doubt()
        return request.reply(accepted)

    def _set_associated(self, associated: bool) -> None:
        if associated != self.associated:
            self.associated, self.missed_s = associated, 0
            self.throttle.flow(associated)
            self._on_change(self)

    async def _keep(self) -> None:
        timers = self._node.timing.own
        answered_s = time.monotonic()
        while True:
            self._wake.clear()
            # After a pause of this process, the pod may have given up on it.
            if time.monotonic() - max(answered_s, self.responded_s) > timers.heartbeat_s + timers.give_up_s:
                self._set_associated(False)
            asked_s = time.monotonic()
            try:
                alive = self.approach.open and await self._greet()
            except MalformedError:
                alive = False
            # Under overload a heartbeat is lost as readily as anything else.
            alive = alive or (self.associated and self.responded_s > asked_s)
            if alive and not self._wake.is_set():
                self._set_associated(True)
                answered_s = asked_s
            elif not alive:
                self._set_associated(False)
                self.approach.knock()
            with suppress(TimeoutError):
                async with asyncio.timeout(timers.heartbeat_s * (random.uniform(0.8, 1) if alive else 0.25)):
                    await self._wake.wait()

    async def _greet(self) -> bool:
        """Open5GS reads the recovery time from heartbeats alone, so one follows each set-up."""
        node = self._node
        started = node.stamp_for(self.tenant)
        if not self.associated:
            setup = Message(MessageType.ASSOCIATION_SETUP_REQUEST, [self.approach.face.node_id, started])
            response = await node.requests.ask(setup, self.tenant.member.ip, self.approach.send)
            if response is None or not elements.is_accepted(response):
                return False
            self._note_stamp(response)
            self._wake.clear()
            if self.tenant.home != node.direct.source:
                self.tenant.home = node.direct.source
                node.journal.touch()
            self.features = response.find(IE.UP_FUNCTION_FEATURES) or b"\0\0"
            # Otherwise the SMF would choose the tunnels, at the gateway's address.
            if not self.features[0] & _FTUP:
                self.trouble = "NoFTUP"
        heartbeat = Message(MessageType.HEARTBEAT_REQUEST, [started])
        response = await node.requests.ask(heartbeat, self.tenant.member.ip, self.approach.send)
        if response is not None:
            self._note_stamp(response)
        return response is not None

    def _note_stamp(self, message: Message) -> None:
        before, stamp = self.tenant.stamp, elements.recovery_time_stamp_of(message)
        if stamp == before:
            return
        self.tenant.stamp = stamp
        self._node.journal.touch()
        if before is not None:
            log.warning("the UPF in pod %s has restarted", self.tenant.member.name)
            self._on_restart(self)
            self.doubt()
