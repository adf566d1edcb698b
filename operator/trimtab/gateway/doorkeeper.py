"""Whether an address is that of a selected pod. It asks only when someone knocks, who knocks again."""

import asyncio
import logging
import time
from collections.abc import Iterable

from trimtab.gateway.directory import Directory
from trimtab.gateway.journal import Journal
from trimtab.gateway.state import SMF
from trimtab.kube.api import ApiError

LOOKUP_EVERY_S = 1
BELIEVED_FOR_S = 30

log = logging.getLogger(__name__)


class Doorkeeper:
    def __init__(self, directory: Directory, selector: str | None, known: Iterable[str] = ()) -> None:
        self.selector = selector
        self._directory = directory
        self._uids = dict.fromkeys(known, "")
        """By address."""
        self._staying: set[str] = set()
        """The uids of those that are not being deleted."""
        self._listed_s = time.monotonic()
        self._knocked = asyncio.Event()

    def admits(self, address: str) -> bool:
        fresh = time.monotonic() - self._listed_s < BELIEVED_FOR_S
        if not (fresh and address in self._uids):
            self._knocked.set()
        return fresh and address in self._uids

    def admits_as_smf(self, address: str, present: SMF | None) -> bool:
        """A new SMF ends every session, so silence is not enough: the present one's pod must be going."""
        if not self.admits(address):
            return False
        if present is None or present.pod == self._uids[address]:
            return True
        self._knocked.set()
        return present.pod is not None and present.pod not in self._staying

    async def identify_smf(self, journal: Journal) -> None:
        """By more than its address, which may pass to any other pod."""
        smf = journal.state.smf
        if smf and smf.pod is None:
            await self._list()
            smf.pod = self._uids.get(smf.ip, "")
            journal.touch()

    async def keep(self) -> None:
        while True:
            self._knocked.clear()
            try:
                await self._list()
            except ApiError as error:
                log.warning("cannot list pods, so the last list stands: %s", error)
            self._listed_s = time.monotonic()
            await asyncio.sleep(LOOKUP_EVERY_S)
            await self._knocked.wait()

    async def _list(self) -> None:
        pods = [] if self.selector is None else await self._directory.pods(self.selector)
        self._uids = {body["status"]["podIP"]: body["metadata"]["uid"] for body in pods}
        self._staying = {
            body["metadata"]["uid"] for body in pods if "deletionTimestamp" not in body["metadata"]
        }
