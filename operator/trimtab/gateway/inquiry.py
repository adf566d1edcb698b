"""Asks the SMF about a session, with a report that carries nothing (the type UISR)."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from enum import Enum, auto
from itertools import islice

from trimtab.gateway.journal import Session
from trimtab.gateway.node import Node
from trimtab.gateway.smf import SMFAssociation
from trimtab.gateway.state import SLOT_SHIFT
from trimtab.pfcp.elements import IE, Cause
from trimtab.pfcp.messages import Element, Message, MessageType

BATCH = 20
PAUSE_S = 0.2
"""Like its UPF, Open5GS's SMF aborts when it runs out of timers."""
_EMPTY = IE.REPORT_TYPE, b"\x40"
_DELETED = IE.REPORT_FLAGS, b"\x01"


class Answer(Enum):
    NONE = auto()
    UNKNOWN = auto()
    """It has no such session."""
    ACCEPTED = auto()
    REFUSED = auto()
    """It has the session, and ignores the report, as Open5GS does."""


class Inquiry:
    def __init__(self, node: Node, smf: SMFAssociation) -> None:
        self._node = node
        self._smf = smf

    async def ask(self, session: Session, *, deleted: bool = False) -> Answer:
        """With `deleted`, it says that the UPF has deleted the session (TS 29.244, clause 5.18.2)."""
        response = await self._report(session.smf_seid, [_EMPTY, _DELETED] if deleted else [_EMPTY])
        if response is None:
            return Answer.NONE
        cause, named = (response.find(IE.CAUSE) or b"\0")[0], response.seid or 0
        # The SMF uses its SEIDs again, and then names the newer session.
        newer = named != session.seid and named >> SLOT_SHIFT in self._node.state.slots()
        if cause == Cause.SESSION_NOT_FOUND or newer:
            return Answer.UNKNOWN
        return Answer.ACCEPTED if cause == Cause.ACCEPTED else Answer.REFUSED

    async def seid_of(self, smf_seid: int) -> int:
        """The gateway's SEID for that session of the SMF's, or zero. It waits for an answer."""
        while (response := await self._report(smf_seid, [_EMPTY])) is None:
            pass
        return response.seid or 0

    async def ask_each(
        self, sessions: Iterable[Session], *, deleted: bool = False
    ) -> AsyncIterator[tuple[Session, Answer]]:
        """But for those that end or change before their turn."""

        def stands(session: Session) -> bool:
            return not session.ownerless and self._node.journal.session(session.seid) == session

        standing = filter(stands, sessions)
        while batch := list(islice(standing, BATCH)):
            answers = await asyncio.gather(*(self.ask(each, deleted=deleted) for each in batch))
            for session, answer in zip(batch, answers, strict=True):
                if stands(session):
                    yield session, answer
            await asyncio.sleep(PAUSE_S)

    async def _report(self, smf_seid: int, found: list[Element]) -> Message | None:
        return await self._smf.ask(Message(MessageType.SESSION_REPORT_REQUEST, found, smf_seid))
