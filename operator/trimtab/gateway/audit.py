"""Finds the sessions that a pod has and the SMF has not, which would hold up a drain for ever."""

import asyncio
import time
from collections import deque

from trimtab.gateway.inquiry import Answer, Inquiry
from trimtab.gateway.node import Node
from trimtab.gateway.pool import Pool
from trimtab.gateway.state import SLOT_SHIFT


class Audit:
    """Only the SMF's own word makes a session an orphan."""

    def __init__(self, node: Node, pool: Pool, inquiry: Inquiry) -> None:
        self._node = node
        self._journal = node.journal
        self._pool = pool
        self._inquiry = inquiry
        node.tasks.spawn(self._finish({slot: dict(placed) for slot, placed in node.journal.placed.items()}))
        node.tasks.spawn(self._keep())

    def note_smf(self) -> None:
        """It is heard. After a gap as long as its retransmissions, it may have given up on a request."""
        journal, now_s = self._journal, int(time.time())
        if now_s != journal.heard_s:
            if now_s - journal.heard_s > 2 * self._node.timing.peer_retransmit_s:
                journal.state.doubted_before_s = now_s
                journal.touch()
            journal.hear(now_s)

    async def _finish(self, inherited: dict[int, dict[int, int]]) -> None:
        """What the last process had begun, once the SMF has stopped repeating it."""
        journal = self._journal
        await asyncio.sleep(self._node.timing.memory_s)
        for slot in list(self._pool.by_slot):
            for session in journal.sessions(slot):
                if session.ownerless:
                    self._pool.discard(session)
            await asyncio.sleep(0)
        for slot, placed in inherited.items():
            for smf_seid, sequence in placed.items():
                if journal.placed[slot].get(smf_seid) == sequence:
                    await self._trace(slot, smf_seid, sequence)

    async def _trace(self, slot: int, smf_seid: int, sequence: int) -> None:
        journal, seid = self._journal, await self._inquiry.seid_of(smf_seid)
        link = self._pool.by_slot.get(slot)
        if link and journal.placed[slot].get(smf_seid) == sequence:
            # The last leader may have answered the SMF, and died before its standby had the record.
            if seid >> SLOT_SHIFT == slot and not journal.holds(seid):
                journal.open(seid, smf_seid)
            else:
                link.give_up(smf_seid)

    async def _keep(self) -> None:
        state, timing = self._node.state, self._node.timing
        while True:
            await asyncio.sleep(timing.own.heartbeat_s)
            if 0 < state.doubted_before_s < time.time() - timing.memory_s:
                await self._check(state.doubted_before_s)

    async def _check(self, before_s: int) -> None:
        """Draining pods first."""
        state = self._node.state
        links = sorted(self._pool.links.values(), key=lambda link: link.tenant.member.accepting)
        turns = deque(self._journal.sessions(link.tenant.slot) for link in links)
        while turns and state.doubted_before_s == before_s:
            unanswered = []
            doubted = (each for each in turns.popleft() if each.opened_s < before_s)
            async for session, answer in self._inquiry.ask_each(doubted):
                if answer is Answer.UNKNOWN:
                    self._pool.discard(session)
                elif answer is Answer.NONE:
                    unanswered.append(session)
            if unanswered:
                turns.append(iter(unanswered))
            await asyncio.sleep(0)
        if state.doubted_before_s == before_s:
            state.doubted_before_s = 0
            self._journal.touch()
