"""Open5GS's SMF and UPFs, with a gNB and a data network that are UDP sockets."""

import asyncio
import json
import os
import subprocess
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import yaml
from scapy.contrib.gtp import GTP_U_Header, GTPPDUSessionContainer
from scapy.layers.inet import IP, UDP

from tests.unit.gateway.open5gs.neighbours import GNB, SCP, SMF, Neighbours
from tests.unit.gateway.rig import STABLE, Socket

VARIABLE = "TRIMTAB_OPEN5GS"
SERVER = "192.0.2.1"
GTP_U_PORT, ECHO_PORT = 2152, 7000
_SESSION = [{"subnet": "10.45.0.0/16", "gateway": "10.45.0.1"}]


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _tun(address):
    return f"tun{address.rpartition('.')[2]}"


class Core:
    def __init__(self, folder):
        ip("link set lo up", f"address add {SERVER}/32 dev lo")
        self.neighbours = Neighbours()
        self._folder = folder
        self._processes = {}
        self._tuns = set()
        self._downlink = asyncio.Queue()
        self._gnb = Socket(GNB, lambda *received: self._downlink.put_nowait(received), GTP_U_PORT)
        self.server = Socket(SERVER, lambda *received: self.server.sendto(*received), ECHO_PORT)

    def start_smf(self, upfs=(STABLE,)):
        here = {"server": [{"address": SMF}]}
        sbi = {"server": [{"address": SMF, "port": 7777}], "client": {"scp": [{"uri": f"http://{SCP}:7777"}]}}
        pfcp = here | {"client": {"upf": [{"address": each} for each in upfs]}}
        self._start("smf", SMF, sbi=sbi, pfcp=pfcp, gtpc=here, session=_SESSION, dns=[SERVER], mtu=1400)

    def start_upf(self, address, *, calls=False):
        if (tun := _tun(address)) not in self._tuns:
            self._tuns.add(tun)
            ip(f"tuntap add name {tun} mode tun", f"link set {tun} up")
        pfcp = {"server": [{"address": address}]} | (
            {"client": {"smf": [{"address": STABLE}]}} if calls else {}
        )
        self._start("upf", address, pfcp=pfcp, session=[_SESSION[0] | {"dev": tun}])

    def _start(self, kind, address, **settings):
        usual = {
            "gtpu": {"server": [{"address": address}]},
            "metrics": {"server": [{"address": address, "port": 9090}]},
        }
        self.run(
            kind,
            address,
            {"logger": {"level": "warn"}, "global": {"max": {"ue": 1024}}, kind: usual | settings},
        )

    def run(self, kind, address, whole):
        path = self._folder / f"{address}.yaml"
        # By way of JSON, since Open5GS reads no YAML anchors.
        path.write_text(yaml.safe_dump(yaml.safe_load(json.dumps(whole))))
        self._processes[address] = subprocess.Popen(
            [Path(os.environ[VARIABLE], f"open5gs-{kind}d"), "-c", path]
        )

    def kill(self, address):
        process = self._processes.pop(address)
        crashed = process.poll()
        process.kill()
        process.wait()
        assert crashed is None, f"Open5GS at {address} ended with {crashed}"

    def gauge(self, address, name="fivegs_upffunction_upf_sessionnbr"):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://{address}:9090/metrics", timeout=30) as response:
                return int(response.read().decode().partition(f"\n{name} ")[2].split()[0])
        except OSError:
            return None

    async def attach(self, count, tun=None):
        ues = [await self.neighbours.attach() for _ in range(count)]
        ip(*(f"route replace {ue.address}/32 dev {tun or _tun(ue.upf)}" for ue in ues))
        return ues

    async def assert_traffic_passes(self, ues):
        """Up through each UE's own UPF to the server, and back down."""
        assert ues
        for ue in ues:
            payload = os.urandom(16)
            packet = IP(src=ue.address, dst=SERVER) / UDP(sport=ECHO_PORT, dport=ECHO_PORT) / payload
            header = GTP_U_Header(teid=ue.teid) / GTPPDUSessionContainer(type=1, QFI=1)
            self._gnb.sendto(bytes(header / packet), (ue.upf, GTP_U_PORT))
            datagram = b""
            while not datagram.endswith(payload):
                datagram, (source, _) = await asyncio.wait_for(self._downlink.get(), 10)
            assert (source, GTP_U_Header(datagram).teid) == (ue.upf, ue.number)

    async def assert_paged(self, ue):
        """Data for an idle UE is a report from its UPF, which the SMF passes on to the AMF."""
        await self.neighbours.idle(ue)
        self.server.sendto(b"wake up", (ue.address, ECHO_PORT))
        await asyncio.wait_for(ue.transfers.get(), 30)
        await self.neighbours.connect(ue)

    async def stop(self):
        self._gnb.stop()
        self.server.stop()
        with ExitStack() as stack:
            for address in self._processes:
                stack.callback(self.kill, address)
        await self.neighbours.stop()
