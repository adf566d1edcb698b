"""The gateway's speed, latency and memory with 100,000 sessions held, and what a SIGKILL under load costs.

`trimtab gateway` runs on one core. This process plays the SMF and 550 UPFs on the other, over loopback, with
Open5GS's captured messages. docs/gateway.md explains the figures.
"""

import argparse
import gc
import itertools
import json
import os
import random
import select
import socket
import sys
import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np

from tests.unit.gateway.process import GatewayProcess
from tests.unit.pfcp import capture

GATEWAY, SMF, PORT = "127.77.0.1", "127.77.0.2", 8805
PODS = [f"127.77.{1 + number // 250}.{1 + number % 250}" for number in range(550)]
SESSIONS_PER_POD = 200
RETRANSMIT_S, TRANSMISSIONS = 2.5, 3
ESTABLISH, DELETE = 50, 54


def bound(address):
    bound = socket.socket(type=socket.SOCK_DGRAM)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
    bound.bind((address, PORT))
    bound.setblocking(False)
    return bound


def upkeep(request):
    canned = {1: capture.HEARTBEAT_ANSWERED, 5: capture.SETUP_ACCEPTED}.get(request[1])
    return canned and canned[:4] + request[4:8] + canned[8:]


class UPF:
    def __init__(self, address):
        self.socket = bound(address)
        self.sessions = set()
        self._seids = itertools.count(1)
        self._answered = {}
        self._accepted = capture.ESTABLISHED.replace(
            socket.inet_aton("127.0.0.22"), socket.inet_aton(address)
        )

    def receive(self, request, source):
        kind, numbering = request[1], request[12:16]
        if kind < ESTABLISH:
            response = upkeep(request)
        elif (response := self._answered.get((source, numbering))) is None:
            if kind == ESTABLISH:
                self.sessions.add(seid := next(self._seids))
                head = self._accepted[:4] + request[30:38] + numbering
                response = head + self._accepted[16:35] + seid.to_bytes(8) + self._accepted[43:]
            else:
                seid = int.from_bytes(request[4:12])
                canned = capture.DELETED if seid in self.sessions else capture.NOT_FOUND
                self.sessions.discard(seid)
                response = canned[:1] + bytes([DELETE + 1]) + canned[2:12] + numbering + canned[16:]
            self._answered[source, numbering] = response
        if response:
            self.socket.sendto(response, source)


class Core:
    """An SMF that repeats its requests as Open5GS does, and the UPFs."""

    def __init__(self):
        self.socket = bound(SMF)
        self.upfs = [UPF(address) for address in PODS]
        self.associated = False
        self.sessions, self.round_trips_s, self.failed = [], [], 0
        self._open, self._timers = {}, deque()
        self._numbers = itertools.count(1)
        self._rng = random.Random(0)
        self._parts = {part.socket.fileno(): part for part in (self, *self.upfs)}
        self._poll = select.epoll()
        for descriptor in self._parts:
            self._poll.register(descriptor, select.EPOLLIN)

    def receive(self, response, source):
        kind = response[1]
        self.associated |= kind == 6
        if kind == 1:
            self.socket.sendto(
                capture.HEARTBEAT[:1] + b"\x02" + response[2:8] + capture.HEARTBEAT[8:], source
            )
        elif kind > ESTABLISH and (asked := self._open.pop(response[12:16], None)):
            accepted = response[29 if kind == ESTABLISH + 1 else 20] == 1
            self.failed += not accepted
            if accepted and kind == ESTABLISH + 1:
                self.round_trips_s.append(time.perf_counter() - asked[0])
                self.sessions.append((asked[2], response[35:43]))

    def serve(self, wait_s):
        for descriptor, _ in self._poll.poll(wait_s):
            part = self._parts[descriptor]
            with suppress(BlockingIOError):
                part.receive(*part.socket.recvfrom(2048))
                while part is self:
                    self.receive(*self.socket.recvfrom(2048))
        now_s = time.perf_counter()
        while self._timers and self._timers[0][0] < now_s:
            _, numbering, sent = self._timers.popleft()
            if numbering in self._open and sent < TRANSMISSIONS:
                self._transmit(numbering, sent + 1)
            elif self._open.pop(numbering, None):
                self.failed += 1

    def run(self, *, per_s, seconds, targets=(GATEWAY,), meanwhile=None):
        """Returns the round trips of evenly paced set-ups. With each, a random session is deleted."""
        self.round_trips_s, began_s = [], time.perf_counter()
        for number in range(round(per_s * seconds)):
            self.serve(0)
            while time.perf_counter() < began_s + number / per_s:
                self.serve(0)
            self._ask(capture.ESTABLISH, bytes(8), targets[number % len(targets)])
            if self.sessions:
                place = self._rng.randrange(len(self.sessions))
                self.sessions[place], self.sessions[-1] = self.sessions[-1], self.sessions[place]
                self.delete_one()
            if meanwhile and number == round(per_s):
                meanwhile()
        self.finish()
        return np.array(self.round_trips_s) * 1000

    def fill(self, sessions):
        while len(self.sessions) < sessions:
            self._ask(capture.ESTABLISH, bytes(8), GATEWAY)
            self.finish(most_open=50)
        self.finish()

    def delete_one(self):
        target, seid = self.sessions.pop()
        self._ask(capture.DELETE, seid, target)

    def finish(self, most_open=0):
        while len(self._open) > most_open:
            self.serve(0.001)

    def delete_all(self):
        """Returns how many sessions were no longer there, and how many nobody knew of."""
        self.failed = 0
        while self.sessions:
            self.delete_one()
            self.finish(most_open=50)
        self.finish()
        return self.failed, sum(len(upf.sessions) for upf in self.upfs)

    def _ask(self, canned, seid, target):
        number = next(self._numbers)
        numbering = (number << 8).to_bytes(4)
        body = canned[16:30] + number.to_bytes(8) + canned[38:] if canned[1] == ESTABLISH else b""
        self._open[numbering] = time.perf_counter(), canned[:4] + seid + numbering + body, target
        self._transmit(numbering, 1)

    def _transmit(self, numbering, sent):
        _, datagram, target = self._open[numbering]
        self.socket.sendto(datagram, (target, PORT))
        self._timers.append((time.perf_counter() + RETRANSMIT_S, numbering, sent))


def cpu_s(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def waited_ms(pid):
    """For its core, while another process had it."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e6


def peak_mib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def measure(core, gateway, *, held, per_s, seconds):
    def pin():
        os.sched_setaffinity(gateway.process.pid, {cores[0]})

    def kill():
        gateway.kill()
        gateway.start()
        pin()

    cores = sorted(os.sched_getaffinity(0))
    pin()
    os.sched_setaffinity(0, {cores[-1]})
    while not core.associated or len(gateway.associated()) < len(PODS):
        core.socket.sendto(capture.SETUP, (GATEWAY, PORT))
        until_s = time.perf_counter() + 1
        while time.perf_counter() < until_s:
            core.serve(0.01)
    print("filling", file=sys.stderr, flush=True)
    core.fill(held)
    print("measuring", file=sys.stderr, flush=True)
    kept, core.sessions = core.sessions, []
    direct_ms = core.run(per_s=per_s, seconds=1, targets=PODS)
    while core.sessions:
        core.delete_one()
    core.finish()
    core.sessions, core.failed = kept, 0
    before_s, began_s, holding = cpu_s(gateway.process.pid), time.perf_counter(), len(core.sessions)
    pids = gateway.process.pid, os.getpid()
    waits_ms = -np.array([waited_ms(pid) for pid in pids])
    relayed_ms = core.run(per_s=per_s, seconds=seconds)
    waits_ms += [waited_ms(pid) for pid in pids]
    used_s, took_s = cpu_s(gateway.process.pid) - before_s, time.perf_counter() - began_s
    figures = {
        "sessions_held": holding,
        "setups_per_s": len(relayed_ms) / took_s,
        "setups_failed": core.failed,
        "share_of_a_core": used_s / took_s,
        "setups_per_cpu_s": len(relayed_ms) / used_s,
        "added_median_ms": np.median(relayed_ms) - np.median(direct_ms),
        "added_p99_ms": np.percentile(relayed_ms, 99) - np.median(direct_ms),
        "added_most_ms": relayed_ms.max() - np.median(direct_ms),
        "gateway_preempted_ms": waits_ms[0],
        "load_preempted_ms": waits_ms[1],
        "peak_mib": peak_mib(gateway.process.pid),
    }
    print("killing", file=sys.stderr, flush=True)
    core.failed = 0
    core.run(per_s=per_s / 5, seconds=6, meanwhile=kill)
    figures["requests_failed_in_kill"] = core.failed
    print("auditing", file=sys.stderr, flush=True)
    figures["miscounted"] = abs(sum(pod["sessions"] for pod in gateway.pods().values()) - len(core.sessions))
    figures["sessions_lost"], figures["orphans"] = core.delete_all()
    return {name: round(float(value), 2) for name, value in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held", type=int, default=100_000)
    parser.add_argument("--per-s", type=float, default=5000)
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args()
    gc.disable()
    core = Core()
    # In memory, as in a pod.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        settings = {"sessionsPerPod": SESSIONS_PER_POD, "smfAddresses": [SMF], "accepting": PODS}
        gateway = GatewayProcess(Path(folder), GATEWAY, **settings)
        try:
            print(json.dumps(measure(core, gateway, **vars(options)), indent=2))
        finally:
            gateway.kill()


if __name__ == "__main__":
    main()
