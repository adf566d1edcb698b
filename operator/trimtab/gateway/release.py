"""Ends at the SMF the sessions whose pod is gone, has restarted or has long been silent."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

import httpx

from trimtab.gateway import open5gs
from trimtab.gateway.inquiry import Answer, Inquiry
from trimtab.gateway.journal import Session
from trimtab.gateway.node import Node
from trimtab.gateway.pool import Pool

FindAMFs = Callable[[], Awaitable[list[str]]]

log = logging.getLogger(__name__)


class Release:
    def __init__(self, node: Node, pool: Pool, inquiry: Inquiry, find_amfs: FindAMFs) -> None:
        self._node = node
        self._pool = pool
        self._inquiry = inquiry
        self._find_amfs = find_amfs
        self._kept: dict[int, float] = {}
        """When to try again, for each session that the SMF keeps."""
        node.tasks.spawn(self._keep())

    @property
    def unreleased(self) -> int:
        return len(self._kept)

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(self._node.timing.own.heartbeat_s)
            lost = self._pool.lost_sessions()
            self._kept = {each.seid: self._kept[each.seid] for each in lost if each.seid in self._kept}
            if due := [each for each in lost if self._kept.get(each.seid, 0) < time.monotonic()]:
                await self._release(due)

    async def _release(self, sessions: list[Session]) -> None:
        node, pool = self._node, self._pool
        amfs = (
            await open5gs.listening(await self._find_amfs()) if any(each.handle for each in sessions) else []
        )
        async with open5gs.new_client() as client:
            # A silent pod may come back at any time.
            async for session, answer in self._inquiry.ask_each(filter(pool.is_lost, sessions), deleted=True):
                smf, released = node.state.smf, answer in (Answer.ACCEPTED, Answer.UNKNOWN)
                if answer is Answer.REFUSED and session.handle and smf and amfs:
                    try:
                        released = await open5gs.release(client, session.handle, smf=smf.ip, amfs=amfs)
                    except httpx.HTTPError as error:
                        log.warning("Open5GS does not answer at %s: %r", error.request.url.host, error)
                        amfs = []
                if released:
                    pool.discard(session)
                else:
                    pause_s = 0 if answer is Answer.NONE else 6 * node.timing.memory_s
                    self._kept[session.seid] = time.monotonic() + pause_s
