"""A stand-in UPF: `python -m trimtab.standins.upf --address IP`. docs/standins.md lists its controls."""

import argparse
import asyncio
import itertools
import random
import socket
import time
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import IPv4Address

from trimtab.pfcp import elements
from trimtab.pfcp.elements import IE, Cause
from trimtab.pfcp.endpoint import Address, Endpoint, Timers
from trimtab.pfcp.messages import PORT, Message, MessageType, encode_elements
from trimtab.standins import exposition, web
from trimtab.standins.exposition import Fault

HTTP_PORT = 9090
GTP_U_PORT = 2152
OPEN5GS_SESSION_LIMIT = 4096
_ALLOCATES_TUNNELS = (IE.UP_FUNCTION_FEATURES, b"\x10\x00")  # FTUP
_DOWNLINK_DATA = (IE.REPORT_TYPE, b"\x01")
_STRAIN_PERIOD_S = 0.1
_FILLER = bytes(1250)


@dataclass(eq=False)
class Association:
    node_id: bytes
    addresses: list[Address]
    """As in Open5GS: the Node ID's and the sender's, which are sent to in turn."""
    recovery_time_stamp: int
    alive: bool = True
    sent: int = 0


@dataclass
class Session:
    smf_seid: int
    smf: Association


class UPF:
    def __init__(
        self,
        address: str,
        *,
        session_limit: int,
        timers: Timers,
        n3: str | None = None,
        smf: str | None = None,
    ) -> None:
        self._address = address
        self._n3 = IPv4Address(n3 or address).packed
        self._smf = smf
        self._called: Association | None = None
        self._sessions: dict[int, Session] = {}
        self._session_limit = session_limit
        self._timers = timers
        self._node_id = elements.node_id(address)
        self._started = elements.recovery_time_stamp(time.time())
        self._endpoint = Endpoint(self._answer, timers, self._route)
        self._associations: list[Association] = []
        # Time stamps count whole seconds. After a faster restart, only the SEIDs tell old sessions from new.
        self._seids = itertools.count(random.getrandbits(40) + 1)
        self._attempts = self._rejects = 0
        self._ready = True
        self._fault = Fault.NONE
        self._strain: asyncio.Task[None] | None = None

    @property
    def sessions(self) -> int:
        return len(self._sessions)

    async def start(self) -> None:
        await self._endpoint.bind((self._address, PORT))
        routes: dict[str, web.Handler] = {
            "GET /metrics": self.metrics,
            "GET /ready": self.readiness,
            "POST /ready": self.set_ready,
            "POST /spoil": self.spoil,
            "POST /reset": self.reset_counters,
            "POST /strain": self.strain,
            "POST /report": self.report,
        }
        self._server = await web.serve(routes, self._address, HTTP_PORT)
        self._heartbeats = asyncio.create_task(self._send_heartbeats())

    def stop(self) -> None:
        self.strain()
        self._heartbeats.cancel()
        self._server.close()
        self._endpoint.close()

    async def metrics(self) -> web.Text:
        while self._fault is Fault.HUNG:  # noqa: ASYNC110 - rare, and simpler than an event to keep in step
            await asyncio.sleep(1)
        if self._fault is Fault.UNREACHABLE:
            raise ConnectionResetError
        page = exposition.render(
            sessions=self.sessions,
            attempts=self._attempts,
            rejects=self._rejects,
            peers=sum(association.alive for association in self._associations),
            fault=self._fault,
        )
        return web.Text(page)

    def readiness(self) -> web.Text:
        return web.Text("", HTTPStatus.OK if self._ready else HTTPStatus.SERVICE_UNAVAILABLE)

    def set_ready(self, *, ready: bool) -> None:
        self._ready = ready

    def spoil(self, *, fault: str) -> None:
        self._fault = Fault(fault)

    def reset_counters(self) -> None:
        self._attempts = self._rejects = 0

    async def report(self) -> int:
        """Reports downlink data for every session, and returns how many reports were accepted."""
        responses = await asyncio.gather(
            *(
                self._endpoint.request(
                    Message(MessageType.SESSION_REPORT_REQUEST, [_DOWNLINK_DATA], session.smf_seid),
                    session.smf.addresses[0],
                )
                for session in self._sessions.values()
            )
        )
        return sum(map(elements.is_accepted, responses))

    def strain(self, *, cores: float = 0, bits_per_s: float = 0) -> None:
        """Burn CPU and send filler to the SMF, so that the container's own counters move."""
        if not 0 <= cores <= 1 or not 0 <= bits_per_s <= 1e8:
            raise ValueError("cores must be from 0 to 1, and bits_per_s from 0 to 1e8")
        if self._strain:
            self._strain.cancel()
        self._strain = asyncio.create_task(self._work(cores, bits_per_s)) if cores or bits_per_s else None

    async def _work(self, cores: float, bits_per_s: float) -> None:
        datagrams = round(bits_per_s * _STRAIN_PERIOD_S / 8 / len(_FILLER))
        with socket.socket(type=socket.SOCK_DGRAM) as user_plane:
            while True:
                period_ends_s = time.monotonic() + _STRAIN_PERIOD_S
                burn_until_s = time.process_time() + cores * _STRAIN_PERIOD_S
                for smf in self._associations[-1:] * datagrams:
                    user_plane.sendto(_FILLER, (smf.addresses[0][0], GTP_U_PORT))
                while time.process_time() < burn_until_s:
                    pass
                await asyncio.sleep(period_ends_s - time.monotonic())

    async def _send_heartbeats(self) -> None:
        while True:
            if self._smf and not (self._called and self._called.alive):
                await self._call(self._smf)
            await asyncio.sleep(self._timers.heartbeat_s)
            await asyncio.gather(*(self._check(each) for each in self._associations if each.alive))

    async def _check(self, smf: Association) -> None:
        # As in Open5GS, losing the SMF ends the association and keeps its sessions.
        heartbeat = Message(MessageType.HEARTBEAT_REQUEST, [self._started])
        if await self._endpoint.request(heartbeat, smf.addresses[0]) is None:
            smf.alive = False

    async def _call(self, host: str) -> None:
        setup = Message(
            MessageType.ASSOCIATION_SETUP_REQUEST, [self._node_id, self._started, _ALLOCATES_TUNNELS]
        )
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, PORT, family=socket.AF_INET)
        except socket.gaierror:
            return
        smf = (str(found[0][4][0]), PORT)
        response = await self._endpoint.request(setup, smf)
        if response and elements.is_accepted(response):
            self._called = self._associate(response, smf)

    def _find(self, message: Message, source: Address) -> Association | None:
        node_id = message.find(IE.NODE_ID)
        named = (each for each in self._associations if node_id in (None, each.node_id))
        return next((each for each in named if source in each.addresses), None)

    def _route(self, request: Message, peer: Address) -> Address:
        if (smf := self._find(request, peer)) is None:
            return peer
        smf.sent += 1
        return smf.addresses[(smf.sent - 1) % len(smf.addresses)]

    def _answer(self, request: Message, smf: Address) -> Message | None:
        association = self._find(request, smf)
        if request.type == MessageType.HEARTBEAT_REQUEST:
            if association:
                self._forget_sessions_after_restart(request, association)
            return request.reply([self._started])
        if request.type == MessageType.ASSOCIATION_SETUP_REQUEST:
            self._associate(request, smf)
            return request.reply(
                [self._node_id, elements.cause(Cause.ACCEPTED), self._started, _ALLOCATES_TUNNELS]
            )
        if association is None or not association.alive:
            return None
        if request.type == MessageType.SESSION_ESTABLISHMENT_REQUEST:
            return self._establish(request, association)
        # As in Open5GS, any associated peer may change any session.
        if request.type == MessageType.SESSION_MODIFICATION_REQUEST:
            return _confirm(request, self._sessions.get(request.seid or 0))
        if request.type == MessageType.SESSION_DELETION_REQUEST:
            return _confirm(request, self._sessions.pop(request.seid or 0, None))
        return None

    def _associate(self, message: Message, source: Address) -> Association:
        if (smf := self._find(message, source)) is None:
            node_id = message.require(IE.NODE_ID)
            named = [(str(IPv4Address(node_id[1:])), PORT)] if len(node_id) == 5 and not node_id[0] else []
            addresses = list(dict.fromkeys([*named, source]))
            smf = Association(node_id, addresses, elements.recovery_time_stamp_of(message))
            self._associations.append(smf)
        smf.alive = True
        self._forget_sessions_after_restart(message, smf)
        return smf

    def _establish(self, request: Message, smf: Association) -> Message:
        smf_seid = elements.sender_seid_of(request)
        self._attempts += 1
        if self.sessions >= self._session_limit:
            # A full Open5GS answers just so: this cause, SEID 0 and no Node ID.
            self._rejects += 1
            return request.reply([elements.cause(Cause.MANDATORY_IE_MISSING)], seid=0)
        seid = next(self._seids)
        self._sessions[seid] = Session(smf_seid, smf)
        f_teid = b"\x01" + seid.to_bytes(8)[4:] + self._n3
        created = IE.CREATED_PDR, encode_elements([(IE.PDR_ID, (1).to_bytes(2)), (IE.F_TEID, f_teid)])
        accepted = [self._node_id, elements.cause(Cause.ACCEPTED), elements.f_seid(seid, self._address)]
        return request.reply([*accepted, created], seid=smf_seid)

    def _forget_sessions_after_restart(self, message: Message, smf: Association) -> None:
        stamp = elements.recovery_time_stamp_of(message)
        if stamp > smf.recovery_time_stamp:
            for seid in [seid for seid, session in self._sessions.items() if session.smf is smf]:
                del self._sessions[seid]
        smf.recovery_time_stamp = stamp


def _confirm(request: Message, session: Session | None) -> Message:
    if session is None:
        return request.reply([elements.cause(Cause.SESSION_NOT_FOUND)], seid=0)
    return request.reply([elements.cause(Cause.ACCEPTED)], seid=session.smf_seid)


async def main() -> None:
    parser = argparse.ArgumentParser(description="A stand-in UPF with Open5GS's metrics.")
    parser.add_argument("--address", required=True, help="the IPv4 address to listen on")
    parser.add_argument("--session-limit", type=int, default=OPEN5GS_SESSION_LIMIT, help="reject above this")
    parser.add_argument("--wait-for-sessions", action="store_true", help="on SIGTERM, stay until empty")
    parser.add_argument("--n3", help="the address to give for user traffic, in place of its own")
    parser.add_argument("--smf", help="start the association, with this name or address")
    options = parser.parse_args()
    upf = UPF(
        options.address, session_limit=options.session_limit, timers=Timers(), n3=options.n3, smf=options.smf
    )
    await upf.start()
    await web.until_terminated()
    while options.wait_for_sessions and upf.sessions:  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    upf.stop()


if __name__ == "__main__":
    asyncio.run(main())
