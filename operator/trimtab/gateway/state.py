"""The little that routing needs. It is kept in the journal and in the cluster, and outlives every replica."""

import time
from typing import Literal

from pydantic import Field

from trimtab.gateway.settings import Document, Member
from trimtab.pfcp.messages import PORT

SLOT_SHIFT = 48
"""The SMF's name for a session is the pod's slot above the pod's own SEID, so routing needs no table."""
POD_SEID = (1 << SLOT_SHIFT) - 1
_SLOTS = (1 << 16) - 1


class Tenant(Document):
    """A pod, and the UPF process now in it."""

    member: Member
    slot: int
    """One for each process: a restarted UPF gives out its old SEIDs again."""
    former_slots: list[int] = Field(default_factory=list)
    """Those of its earlier processes, whose sessions can be restored here."""
    stamp: int | None = None
    counted: bool = True
    """The journal has all of its sessions."""
    home: str | None = None
    """The own address of the replica that last served it."""
    called_since_s: int | None = None
    """Since when it has called the stable address. Until then the gateway calls it, from `home`."""
    port: int = PORT
    littered: bool = False
    """It may hold a session whose SEID never reached the gateway."""
    sweeps: int = 0
    """Added to the recovery time that it is shown, so that it alone deletes its sessions."""
    n3: str | None = None
    """Its address for user traffic. None until its first session, and empty if it does not say."""


class SMF(Document):
    ip: str
    stamp: int
    pod: str | None = None
    """The uid of its pod. None until it is looked up, and empty if it has none."""


def _now() -> int:
    return int(time.time())


class State(Document):
    format: Literal[1] = 1
    term: int = 0
    """Rises whenever a process starts to lead."""
    revision: int = 0
    started_for_smf_s: int = Field(default_factory=_now)
    """The recovery time shown to the SMF. A later one makes it restore its sessions."""
    started_for_pods_s: int = Field(default_factory=_now)
    """The recovery time shown to the pods. A later one makes them delete their sessions."""
    smf: SMF | None = None
    features: str | None = None
    """The UP function features that the pods have in common, in hexadecimal."""
    standbys: list[str] = Field(default_factory=list)
    """The addresses that may copy the journal, until the API server can be asked."""
    pods_version: int = 0
    """A list of pods older than this may lack a living one."""
    last_slot: int = 0
    tenants: dict[str, Tenant] = Field(default_factory=dict)
    lost: dict[int, int] = Field(default_factory=dict)
    """The slots of dead processes whose sessions the SMF still has, and when to release those."""
    doubted_before_s: int = 0
    """The SMF is to be asked whether it still has the sessions made before this."""

    def slots(self) -> set[int]:
        return {slot for each in self.tenants.values() for slot in (each.slot, *each.former_slots)}.union(
            self.lost
        )

    def take_slot(self) -> int:
        """In rotation, so that a slot rests for 65,535 pod starts before its SEIDs mean something again."""
        used = self.slots()
        while True:
            self.last_slot = self.last_slot % _SLOTS + 1
            if self.last_slot not in used:
                return self.last_slot


def later_than(started_s: int) -> int:
    return max(_now(), started_s + 1)
