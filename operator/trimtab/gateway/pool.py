"""The pods behind the gateway, as they come, go and restart."""

import asyncio
import logging
import time
from collections.abc import Sequence

from trimtab.gateway.journal import Session
from trimtab.gateway.link import Link
from trimtab.gateway.node import Node
from trimtab.gateway.placement import Placement
from trimtab.gateway.settings import Member
from trimtab.gateway.state import POD_SEID, SLOT_SHIFT, Tenant

DUPLICATE_N3 = "DuplicateN3"
_FORMER_SLOTS = 8
# PFD management, enhanced release, SMF sets, bundles and several associations end at the gateway.
_NOT_RELAYED = bytes([0x20, 0x80, 0x60, 0x01])

log = logging.getLogger(__name__)


class Pool:
    def __init__(self, node: Node) -> None:
        self.placement = Placement(node)
        self.links: dict[str, Link] = {}
        self.by_ip: dict[str, Link] = {}
        self.by_slot: dict[int, Link] = {}
        self.heirs: dict[int, Link] = {}
        """The pod in which a slot's process has restarted."""
        self.bereaved: set[Link] = set()
        """Pods that restarted with sessions, of which the SMF has not been told."""
        self._node = node
        self._began_s = time.monotonic()
        for tenant in node.state.tenants.values():
            self._link(tenant)
        self._index()
        node.tasks.spawn(self._keep())

    @property
    def gathering(self) -> bool:
        """The gateway or the SMF has only just started, and open pods are still to associate."""
        early = time.monotonic() - self._began_s < self._node.timing.peer_heartbeat_s
        return early and any(
            link.tenant.member.accepting and not link.associated for link in self.links.values()
        )

    def update(self, members: Sequence[Member]) -> None:
        """`members` are oldest first. A pod that is not among them is known to be dead."""
        state = self._node.state
        # An address that has passed to a newer pod is no longer the older one's.
        wanted = {member.uid: member for member in {each.ip: each for each in members}.values()}
        if wanted == {uid: tenant.member for uid, tenant in state.tenants.items()}:
            return
        for uid, link in list(self.links.items()):
            if uid not in wanted or wanted[uid].ip != link.tenant.member.ip:
                self._mourn(link)
                link.stop()
                self.bereaved.discard(link)
                del self.links[uid], state.tenants[uid]
        for uid, member in wanted.items():
            if uid in state.tenants:
                state.tenants[uid].member = member
            else:
                state.tenants[uid] = Tenant(member=member, slot=state.take_slot())
                self._link(state.tenants[uid])
        self._index()

    def clear(self) -> None:
        """The SMF has forgotten every session."""
        self.bereaved.clear()
        self._began_s = time.monotonic()
        self._node.state.lost.clear()
        # A pod deletes only the sessions of the association whose recovery time has changed.
        strays = [
            (link, seid & POD_SEID)
            for link in self.links.values()
            if link.tenant.called_since_s != 0 and self._node.direct is not self._node.front
            for seid in self._node.journal.held[link.tenant.slot]
        ]
        for link in self.links.values():
            link.start_over()
            self._renew(link.tenant, [])
        self._index()
        for link, pod_seid in strays:
            link.deletions.add(pod_seid)

    def discard(self, session: Session) -> None:
        """The SMF no longer has it."""
        if link := self.by_slot.get(session.seid >> SLOT_SHIFT):
            if self._node.journal.holds(session.seid):
                link.deletions.add(session.seid & POD_SEID)
        else:
            self._node.journal.close(session.seid)

    def is_lost(self, session: Session) -> bool:
        link = self.by_slot.get(session.seid >> SLOT_SHIFT)
        return link is None or link.dead

    def lost_sessions(self) -> list[Session]:
        """Those that are due for release."""
        journal, lost = self._node.journal, self._node.state.lost
        for slot in list(lost):
            if all(each.ownerless for each in journal.sessions(slot)):
                del lost[slot]
                journal.touch()
        slots = [slot for slot, due_s in lost.items() if due_s < time.time()]
        slots += [link.tenant.slot for link in self.links.values() if link.dead]
        return [each for slot in slots for each in journal.sessions(slot) if not each.ownerless]

    def learn_n3(self, link: Link, address: str | None) -> None:
        link.tenant.n3 = address or ""
        self._index()

    def common_features(self) -> bytes | None:
        offers = [link.features for link in self.links.values() if link.associated and not link.trouble]
        if not offers:
            return None
        size = min(map(len, offers))
        common = ~int.from_bytes(_NOT_RELAYED.ljust(size, b"\0")[:size])
        for offer in offers:
            common &= int.from_bytes(offer[:size])
        return common.to_bytes(size)

    def stop(self) -> None:
        for link in self.links.values():
            link.stop()

    def _link(self, tenant: Tenant) -> None:
        self.links[tenant.member.uid] = Link(
            self._node, tenant, on_change=self.placement.note, on_restart=self._restarted
        )

    def _restarted(self, link: Link) -> None:
        tenant = link.tenant
        restoring = self._node.settings.on_pod_restart == "Restore"
        if self._mourn(link, 3 * self._node.timing.memory_s if restoring else 0) or not tenant.counted:
            self.bereaved.add(link)
        link.forget()
        link.trouble = None
        self._renew(tenant, [*tenant.former_slots, tenant.slot][-_FORMER_SLOTS:])
        self._index()

    def _renew(self, tenant: Tenant, former_slots: list[int]) -> None:
        tenant.slot, tenant.former_slots = self._node.state.take_slot(), former_slots
        tenant.counted, tenant.littered = True, False

    def _mourn(self, link: Link, grace_s: float = 0) -> int:
        if lost := len(self._node.journal.held[link.tenant.slot]):
            log.warning("pod %s has lost %d sessions", link.tenant.member.name, lost)
            self._node.state.lost[link.tenant.slot] = int(time.time() + grace_s)
        self._node.tally.lost += lost
        return lost

    async def _keep(self) -> None:
        step_s = self._node.timing.own.heartbeat_s
        while True:
            await asyncio.sleep(step_s)
            # When none answers, the fault may be the gateway's.
            any_answers = any(link.associated for link in self.links.values())
            for link in self.links.values():
                if not link.associated:
                    link.missed_s = link.missed_s + step_s if any_answers else 0
                elif link.tenant.littered and link.tenant.counted and not link.load:
                    link.sweep()

    def _index(self) -> None:
        links = self.links.values()
        self.by_ip = {link.tenant.member.ip: link for link in links}
        self.by_slot = {link.tenant.slot: link for link in links}
        self.heirs = {slot: link for link in links for slot in link.tenant.former_slots}
        # Of the pods that share an N3 address, the one with the sessions keeps it.
        owners: dict[str | None, Link] = {}
        for link in sorted(links, key=lambda link: -len(self._node.journal.held[link.tenant.slot])):
            if link.tenant.n3 and owners.setdefault(link.tenant.n3, link) is not link:
                link.trouble = DUPLICATE_N3
            elif link.trouble == DUPLICATE_N3:
                link.trouble = None
        self.placement.arrange(links)
        self._node.journal.touch()
