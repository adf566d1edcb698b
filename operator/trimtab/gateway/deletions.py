"""Deletes one pod's ownerless sessions, one at a time, when the SMF's requests leave room."""

import asyncio
from collections.abc import Callable

from trimtab.gateway.node import Node
from trimtab.gateway.state import POD_SEID, SLOT_SHIFT, Tenant
from trimtab.gateway.throttle import Throttle
from trimtab.pfcp.messages import Message, MessageType
from trimtab.pfcp.tasks import Tasks


class Deletions:
    def __init__(
        self,
        node: Node,
        tenant: Tenant,
        throttle: Throttle,
        *,
        on_silence: Callable[[], None],
        on_change: Callable[[], None],
    ) -> None:
        self._node = node
        self._tenant = tenant
        self._throttle = throttle
        self._on_silence = on_silence
        self._on_change = on_change
        self._turn = asyncio.Lock()
        self._tasks = Tasks()
        self.cancel = self._tasks.cancel

    def add(self, pod_seid: int) -> None:
        """It stays in the journal until the pod has confirmed, so the next leader can finish."""
        journal, seid = self._node.journal, self._seid(pod_seid)
        if seid and not journal.holds(seid):
            journal.open(seid, 0)
        journal.disown(seid)
        self._tasks.spawn(self._delete(pod_seid))
        self._on_change()

    def _seid(self, pod_seid: int) -> int:
        return self._tenant.slot << SLOT_SHIFT | pod_seid if pod_seid <= POD_SEID else 0

    async def _delete(self, pod_seid: int) -> None:
        node, seid = self._node, self._seid(pod_seid)
        request = Message(MessageType.SESSION_DELETION_REQUEST, [], pod_seid)

        def wanted() -> bool:
            """The pod may have given its SEID to a new session meanwhile."""
            session = node.journal.session(seid)
            return session.ownerless if session else not seid

        def send(datagram: bytes) -> None:
            if wanted():
                self._throttle.offer(datagram)

        async with self._turn:
            while wanted():
                if not self._throttle.idle:
                    await asyncio.sleep(0.05)
                elif await node.requests.ask(request, self._tenant.member.ip, send):
                    break
                else:
                    self._on_silence()
        if wanted():
            node.journal.close(seid)
        self._on_change()
