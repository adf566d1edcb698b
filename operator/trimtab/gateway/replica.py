"""A gateway pod: it stands by with a copy of the journal, and relays when it holds the lease."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from trimtab.gateway.directory import Directory
from trimtab.gateway.dispatch import Gateway
from trimtab.gateway.doorkeeper import Doorkeeper
from trimtab.gateway.election import Election
from trimtab.gateway.journal import Journal
from trimtab.gateway.pages import serve_pages
from trimtab.gateway.replication import Follower, share
from trimtab.gateway.settings import LABEL, Member, Settings
from trimtab.gateway.state import State
from trimtab.kube.api import Api, ApiError, Conflict, connect
from trimtab.pfcp.tasks import Tasks

LOOK_S = 0.5
RENEW_S = 1
REREAD_S = 3
PATIENCE_S = 2
COPY_MAY_TRAIL_S = 1.5
"""A copy is exact if the leader fed it until about its last renewal, which is seen up to a look late."""

log = logging.getLogger(__name__)


async def run_replica(*, namespace: str, name: str, pod: str, address: str, folder: Path) -> None:
    async with connect() as api:
        replica = Replica(api, namespace=namespace, name=name, pod=pod, address=address, folder=folder)
        async with serve_pages(address, leading=lambda: replica.gateway, ready=lambda: replica.ready):
            await replica.run()


class Replica:
    def __init__(self, api: Api, *, namespace: str, name: str, pod: str, address: str, folder: Path) -> None:
        self.gateway: Gateway | None = None
        self._address = address
        self._journal_path, self._settings_path = folder / "journal", folder / "settings.json"
        self._directory = Directory(api, namespace=namespace, name=name)
        self._election = Election(api, namespace=namespace, name=name, pod=pod, address=address)
        self._follower = Follower(address)
        self._saved: tuple[int, int] | None = None

    @property
    def ready(self) -> bool:
        """A rollout takes the next pod away only once this one could succeed it."""
        return self.gateway is not None or self._follower.connected

    async def run(self) -> None:
        resumed = await self._resume()
        while True:
            settings, journal, members = resumed or await self._stand_by()
            deposed = await self._lead(settings, journal, members)
            if deposed:
                log.warning("another replica has taken over")
                self._journal_path.unlink(missing_ok=True)
            resumed = None if deposed else await self._resume()

    async def _resume(self) -> tuple[Settings, Journal, None] | None:
        """A process that led in this pod carries on, unless the API server says that another has since."""
        journal = Journal.read(self._journal_path)
        if journal is None:
            return None
        election, term = self._election, journal.state.term + 1
        try:
            async with asyncio.timeout(PATIENCE_S):
                await election.look()
                if election.term > journal.state.term or not (election.ours or election.leader is None):
                    raise Conflict(409, "another replica has led since")
                await election.hold(term)
        except (ApiError, TimeoutError) as error:
            if isinstance(error, Conflict) and error.status == 409:
                self._journal_path.unlink()
                return None
            log.warning("carrying on without the API server")
        journal.state.term = term
        return Settings.model_validate_json(self._settings_path.read_bytes()), journal, None

    async def _stand_by(self) -> tuple[Settings, Journal, list[Member]]:
        election, follower = self._election, self._follower
        following = asyncio.create_task(follower.follow(lambda: None if election.ours else election.leader))
        try:
            while True:
                try:
                    await election.look()
                    if election.ours or (election.lapsed and not follower.connected):
                        return await self._take_over()
                except (ApiError, ValueError) as error:
                    log.warning("standing by: %s", str(error).partition("\n")[0])
                    await asyncio.sleep(PATIENCE_S)
                await asyncio.sleep(LOOK_S)
        finally:
            following.cancel()
            self._follower = Follower(self._address)

    async def _take_over(self) -> tuple[Settings, Journal, list[Member]]:
        election, follower = self._election, self._follower
        settings, stored = await self._directory.read()
        copy, term = follower.journal, election.term
        fed = follower.heard_s > election.renewed_s - COPY_MAY_TRAIL_S
        journal = inherit(copy, stored, exact=copy is not None and fed and copy.state.term >= term)
        members = await self._directory.members(settings.pod_selector or "", journal.state)
        term = max(term, journal.state.term) + 1
        await election.hold(term)
        journal.state.term = term
        return settings, journal, members

    async def _lead(self, settings: Settings, journal: Journal, members: list[Member] | None) -> bool:
        """Until it is deposed, which is True, or must start afresh."""
        log.info("leading, in term %d", journal.state.term)
        smfs = Doorkeeper(self._directory, settings.smf_selector)
        replicas = Doorkeeper(self._directory, f"{LABEL}={self._directory.name}", journal.state.standbys)

        def is_standby(address: str) -> bool:
            if (admitted := replicas.admits(address)) and address not in journal.state.standbys:
                journal.state.standbys = [*journal.state.standbys[-3:], address]
                journal.touch()
            return admitted

        # An earlier term's gateway is frozen, with all its sessions.
        gc.unfreeze()
        gc.collect()
        self._keep_settings(settings)
        journal.keep_in(self._journal_path)
        endings: asyncio.Queue[bool] = asyncio.Queue()
        end = endings.put_nowait
        gateway = self.gateway = Gateway(
            settings,
            journal,
            own_address=self._address,
            find_amfs=self._directory.amfs,
            may_be_smf=lambda address: smfs.admits_as_smf(address, journal.state.smf),
            on_pause=lambda: end(False),
        )
        if members is not None:
            gateway.pool.update(members)
        gc.freeze()
        tasks = Tasks()
        tasks.spawn(_repeat(self._attract, REREAD_S))
        tasks.spawn(smfs.keep())
        tasks.spawn(replicas.keep())
        tasks.spawn(_repeat(lambda: self._renew(journal.state.term, end), RENEW_S))
        tasks.spawn(_repeat(lambda: smfs.identify_smf(journal), RENEW_S))
        tasks.spawn(_repeat(lambda: self._follow_pods(gateway), RENEW_S))
        tasks.spawn(_repeat(lambda: self._follow_settings(gateway, smfs, end), REREAD_S))
        try:
            # The standbys are fed until the gateway has closed, which it does even if they never were.
            async with AsyncExitStack() as sharing:
                try:
                    await sharing.enter_async_context(share(journal, self._address, is_standby))
                    return await endings.get()
                except asyncio.CancelledError:
                    await gateway.finish()
                    raise
                finally:
                    self.gateway = None
                    tasks.cancel()
                    gateway.close()
        except asyncio.CancelledError:
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(PATIENCE_S):
                    await self._election.resign()
                    await self._save(journal.state)
            raise

    async def _renew(self, term: int, end: Callable[[bool], None]) -> None:
        election = self._election
        await election.look()
        if election.ours or (election.leader is None and election.term <= term):
            await election.hold(term)
        else:
            end(True)

    async def _attract(self) -> None:
        if self._election.ours:
            await self._directory.attract(self._address)

    async def _follow_pods(self, gateway: Gateway) -> None:
        node = gateway.node
        gateway.pool.update(await self._directory.members(node.settings.pod_selector or "", node.state))
        gateway.node.journal.flush()
        if self._election.ours:
            await self._save(gateway.node.state)

    async def _save(self, state: State) -> None:
        if (version := (state.term, state.revision)) != self._saved:
            await self._directory.save(state)
            self._saved = version

    async def _follow_settings(self, gateway: Gateway, smfs: Doorkeeper, end: Callable[[bool], None]) -> None:
        settings, stored = await self._directory.read()
        if stored is None:
            self._saved = None
        if settings != gateway.node.settings:
            self._keep_settings(settings)
            smfs.selector = settings.smf_selector
            if not gateway.configure(settings):
                end(False)

    def _keep_settings(self, settings: Settings) -> None:
        draft = self._settings_path.with_suffix(".new")
        draft.write_text(settings.model_dump_json())
        draft.replace(self._settings_path)


def inherit(copy: Journal | None, stored: State | None, *, exact: bool) -> Journal:
    """The newest that is known. Without an exact copy, sessions are still routed, but not counted."""
    if copy is None or (stored and (stored.term, stored.revision) > (copy.state.term, copy.state.revision)):
        copy, exact = Journal(stored), False
    if not exact and copy.state.smf:
        for tenant in copy.state.tenants.values():
            tenant.counted = False
    return copy


async def _repeat(step: Callable[[], Awaitable[None]], every_s: float) -> None:
    warned_s = 0.0
    while True:
        try:
            await step()
        except (ApiError, ValueError, OSError) as error:
            if time.monotonic() - warned_s > 30:
                warned_s = time.monotonic()
                log.warning("relaying on what was last read: %s", str(error).partition("\n")[0])
        await asyncio.sleep(every_s)
