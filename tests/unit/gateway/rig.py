"""A gateway on loopback, between stand-ins or between peers that a test scripts."""

import asyncio
import os
import socket
import time
from dataclasses import replace
from functools import partial

from tests.unit.pfcp import capture
from trimtab.gateway.dispatch import Gateway
from trimtab.gateway.journal import Journal
from trimtab.gateway.pages import view_of
from trimtab.gateway.settings import SECOND_TARGET_PORT, SERVICE_TARGET_PORT, Member, Settings, Timing
from trimtab.pfcp.elements import sender_seid_of
from trimtab.pfcp.endpoint import Timers
from trimtab.pfcp.messages import PORT, MessageType, decode, encode
from trimtab.standins.sessions import Signalling
from trimtab.standins.upf import UPF

# The ports are fixed, so each test process takes loopback addresses of its own.
_NET = f"127.{os.getpid() // 256 % 250 + 1}.{os.getpid() % 256}"
STABLE, SMF, OTHER, FIRST, SECOND, A, B, C, SIDE = (f"{_NET}.{host}" for host in range(11, 20))
QUICK = Timers(heartbeat_s=0.1, retransmit_s=0.3)
TIMING = Timing(own=QUICK, memory_s=30, peer_retransmit_s=30, peer_heartbeat_s=30, refusal_s=30)
IMPATIENT = replace(TIMING, peer_heartbeat_s=0.5)
FORGETFUL = replace(TIMING, memory_s=1, peer_heartbeat_s=0.5)


async def next_second():
    """Recovery time stamps count whole seconds."""
    await asyncio.sleep(1.01 - time.time() % 1)


async def until(check, timeout_s=30):
    async with asyncio.timeout(timeout_s):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class Socket:
    def __init__(self, address, receive, port=PORT):
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind((address, port))
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, lambda: receive(*self._socket.recvfrom(65535)))
        self.sendto = self._socket.sendto

    def stop(self):
        self._loop.remove_reader(self._socket)
        self._socket.close()


class Scripted:
    """Keeps up its association with Open5GS's own messages, and leaves all else to the test."""

    def __init__(self, address):
        self.inbox = asyncio.Queue()
        self.canned = {
            MessageType.ASSOCIATION_SETUP_REQUEST: capture.SETUP_ACCEPTED,
            MessageType.HEARTBEAT_REQUEST: capture.HEARTBEAT_ANSWERED,
        }
        self.socket = Socket(address, self._receive)
        self.stop = self.socket.stop

    def send(self, message, **changes):
        message = decode(message) if isinstance(message, bytes) else message
        self.socket.sendto(encode(replace(message, **changes)), (STABLE, PORT))

    def answer(self, request, response, **changes):
        self.send(response, sequence=request.sequence, **changes)

    async def next(self):
        return await asyncio.wait_for(self.inbox.get(), 30)

    def _receive(self, datagram, source):
        assert source == (STABLE, PORT)
        message = decode(datagram)
        if message.type in self.canned:
            self.answer(message, self.canned[message.type])
        else:
            self.inbox.put_nowait(message)


async def establish(smf, upf):
    """Between scripted peers. Returns the gateway's SEID."""
    smf.send(capture.ESTABLISH)
    upf.answer(await upf.next(), capture.ESTABLISHED)
    return sender_seid_of(await smf.next())


class Services:
    """Like kube-proxy: it leads both addresses to one replica, within flows that a client began."""

    def __init__(self):
        self.leader = None
        self._flows = {}
        self._fronts = {
            target: Socket(address, partial(self._forward, target))
            for address, target in ((STABLE, SERVICE_TARGET_PORT), (SIDE, SECOND_TARGET_PORT))
        }

    def _forward(self, target, datagram, client):
        def back(reply, source):
            if source == (self.leader, target):
                self._fronts[target].sendto(reply, client)

        key = client, target, self.leader
        if key not in self._flows:
            self._flows[key] = Socket(client[0], back, port=0)
        self._flows[key].sendto(datagram, (self.leader, target))

    def stop(self):
        for each in (*self._fronts.values(), *self._flows.values()):
            each.stop()


class Rig:
    def __init__(self, folder):
        self.path = folder / "journal"
        self.gateway = self.service = None
        self.parts = {}
        self.pool = {}
        self.amfs = []

    async def find_amfs(self):
        return self.amfs

    def start_gateway(self, *, own=None, timing=TIMING, journal=None, **settings):
        """It carries on from the journal's file. `own` puts it behind a Service."""
        usual = {"address": STABLE, "second_address": SIDE, "sessions_per_pod": 3, "smf_addresses": [SMF]}
        journal = journal or Journal.read(self.path) or Journal()
        journal.keep_in(self.path)
        self.gateway = Gateway(
            Settings(**usual | settings), journal, find_amfs=self.find_amfs, own_address=own, timing=timing
        )
        if own:
            self.service = self.parts[STABLE] = self.service or Services()
            self.service.leader = own
        self.enlist()

    def restart_gateway(self, **settings):
        self.stop_gateway()
        self.start_gateway(**settings)

    def stop_gateway(self):
        self.gateway.close()
        self.gateway = None

    def enlist(self, *ips, accepting=True):
        self.pool |= dict.fromkeys(ips, accepting)
        self.gateway.pool.update(
            [Member(uid=ip, name=ip, ip=ip, accepting=on) for ip, on in self.pool.items()]
        )

    def remove(self, ip):
        del self.pool[ip]
        self.enlist()

    async def associated(self):
        await until(lambda: all(pod.associated for pod in self.view().pods.values()))

    async def start_upf(self, ip, session_limit=1000, **options):
        self.parts[ip] = UPF(ip, session_limit=session_limit, timers=QUICK, **options)
        await self.parts[ip].start()

    async def start_smf(self, ip=SMF):
        self.smf = self.parts[ip] = Signalling(ip, QUICK, patient=True)
        await self.smf.start()
        self.smf.want({STABLE})
        await until(lambda: self.smf.peers[STABLE].associated)

    async def with_standins(self, *ips, upf=(), **settings):
        self.start_gateway(**settings)
        for ip in ips:
            await self.start_upf(ip, **dict(upf))
        self.enlist(*ips)
        await self.associated()
        await self.start_smf()

    async def with_scripts(self, *ips, **settings):
        """Returns the SMF and the pods."""
        self.parts |= {ip: Scripted(ip) for ip in (SMF, *ips)}
        self.start_gateway(**settings)
        self.enlist(*ips)
        await self.associated()
        self.parts[SMF].send(capture.SETUP)
        self.association = await self.parts[SMF].next()
        return [self.parts[ip] for ip in (SMF, *ips)]

    async def kill(self, ip):
        self.parts.pop(ip).stop()
        await asyncio.sleep(0.01)

    async def open(self, count):
        return [await self.smf.establish(self.smf.peers[STABLE]) for _ in range(count)]

    async def cut(self):
        await self.smf.audit()
        return self.smf.ended["cut"]

    def view(self):
        return view_of(self.gateway)

    def held(self):
        """By the pods' own count."""
        return [self.parts[ip].sessions for ip in self.pool]

    def counted(self):
        return [pod.sessions for pod in self.view().pods.values()]

    @property
    def tally(self):
        return self.gateway.node.tally

    def stop(self):
        if self.gateway:
            self.stop_gateway()
        for part in self.parts.values():
            part.stop()
