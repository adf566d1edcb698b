"""The AMF, UDM, PCF and NRF that a real SMF needs, as one HTTP/2 server in the SCP's place."""

import asyncio
import json
from ipaddress import IPv4Address

from tests.unit.gateway.sbi import Server

SCP, SMF, GNB = "127.0.0.200", "127.0.0.4", "127.0.0.50"
PLMN = {"mcc": "001", "mnc": "01"}
_SUBSCRIPTION = {
    "singleNssai": {"sst": 1},
    "dnnConfigurations": {
        "internet": {
            "pduSessionTypes": {"defaultSessionType": "IPV4"},
            "sscModes": {"defaultSscMode": "SSC_MODE_1"},
            "5gQosProfile": {
                "5qi": 9,
                "arp": {"priorityLevel": 8, "preemptCap": "NOT_PREEMPT", "preemptVuln": "NOT_PREEMPTABLE"},
            },
            "sessionAmbr": {"uplink": "1 Gbps", "downlink": "1 Gbps"},
        }
    },
}
_ESTABLISH_IPV4 = bytes.fromhex("2e0101c1ffff91a1")
_RELEASE_COMPLETE = bytes.fromhex("2e0100d4")


class UE:
    def __init__(self, number):
        self.number = number
        self.supi = f"imsi-00101{number:010}"
        self.transfers = asyncio.Queue()
        self.released = False
        """The SMF has told the AMF that the session is over."""

    def read_acceptance(self, transfer):
        """The UE's address from the NAS message, and the uplink tunnel from the NGAP one."""
        self.address = str(IPv4Address(transfer.partition(b"\x29\x05\x01")[2][:4]))
        tunnel = transfer.partition(b"\x00\x8b\x00\x0a\x01\xf0")[2]
        self.upf, self.teid = str(IPv4Address(tunnel[:4])), int.from_bytes(tunnel[4:8])


class Neighbours:
    def __init__(self):
        self._ues = {}
        self.stop = Server(SCP, self._answer).stop

    async def attach(self):
        ue = UE(len(self._ues) + 1)
        self._ues[ue.supi] = ue
        place = {"tai": {"plmnId": PLMN, "tac": "000001"}, "ncgi": {"plmnId": PLMN, "nrCellId": "000000010"}}
        context = {
            "supi": ue.supi,
            "pduSessionId": 1,
            "dnn": "internet",
            "sNssai": {"sst": 1},
            "servingNfId": "00000000-0000-4000-8000-000000000001",
            "guami": {"plmnId": PLMN, "amfId": "020040"},
            "servingNetwork": PLMN,
            "anType": "3GPP_ACCESS",
            "ratType": "NR",
            "ueLocation": {"nrLocation": place},
            "smContextStatusUri": f"http://{SCP}:7777/namf-callback/v1/{ue.supi}/sm-context-status/1",
            "n1SmMsg": {"contentId": "5gnas-sm"},
        }
        ue.url = await _post(f"http://{SMF}:7777/nsmf-pdusession/v1/sm-contexts", context, _ESTABLISH_IPV4)
        ue.read_acceptance(await asyncio.wait_for(ue.transfers.get(), 30))
        await self.connect(ue)
        return ue

    async def connect(self, ue):
        """The gNB's tunnel, as a PDUSessionResourceSetupResponseTransfer. Its TEID is the UE's number."""
        tunnel = b"\x00\x03\xe0" + IPv4Address(GNB).packed + ue.number.to_bytes(4) + b"\x00\x01"
        update = {"n2SmInfo": {"contentId": "ngap-sm"}, "n2SmInfoType": "PDU_RES_SETUP_RSP"}
        await _post(f"{ue.url}/modify", update, tunnel)

    async def idle(self, ue):
        await _post(f"{ue.url}/modify", {"upCnxState": "DEACTIVATED"})

    async def detach(self, ue):
        await _post(f"{ue.url}/release", {})

    async def obey_release(self, ue):
        """As the gNB and the UE answer a release command, which it returns."""
        command = await asyncio.wait_for(ue.transfers.get(), 60)
        update = {"n2SmInfo": {"contentId": "ngap-sm"}, "n2SmInfoType": "PDU_RES_REL_RSP"}
        await _post(f"{ue.url}/modify", update, b"\x00")
        await _post(f"{ue.url}/modify", {"n1SmMsg": {"contentId": "5gnas-sm"}}, _RELEASE_COMPLETE)
        return command

    def _answer(self, method, path, body):
        status, answer = self._decide(method, path, body)
        if answer is None:
            return status, {}, b""
        headers = {"content-type": "application/json", "location": f"http://{SCP}:7777{path}/1"}
        return status, headers, json.dumps(answer).encode()

    def _decide(self, method, path, body):
        if "/sm-context-status/" in path:
            self._ues[path.split("/")[-3]].released = True
            return 204, None
        if path.endswith("/n1-n2-messages"):
            self._ues[path.split("/")[-2]].transfers.put_nowait(body)
            return 200, {"cause": "N1_N2_TRANSFER_INITIATED"}
        if path.endswith("/sm-data"):
            return 200, [_SUBSCRIPTION]
        if path.endswith("/sm-policies"):
            return 201, {"suppFeat": "4000000"}
        if path.startswith("/nnrf-nfm/v1/subscriptions"):
            return 201, json.loads(body) | {"subscriptionId": "1"}
        if method == "PUT" or path.endswith("subscriptions"):
            return 201, json.loads(body)
        return (200, {"_links": {"item": [], "self": {"href": path}}}) if method == "GET" else (204, None)


async def _post(url, document, binary=None):
    """Returns the response's location."""
    media_type, body = "application/json", json.dumps(document).encode()
    if binary:
        name, kind = ("5gnas-sm", "5gnas") if "n1SmMsg" in document else ("ngap-sm", "ngap")
        second = f"\r\n--part\r\nContent-Id: {name}\r\nContent-Type: application/vnd.3gpp.{kind}\r\n\r\n"
        body = b"--part\r\nContent-Type: application/json\r\n\r\n" + body + second.encode() + binary
        media_type, body = 'multipart/related; boundary="part"', body + b"\r\n--part--\r\n"
    curl = await asyncio.create_subprocess_exec(
        *("curl", "--silent", "--show-error", "--fail", "--http2-prior-knowledge", "--noproxy", "*"),
        *("--max-time", "15", "--header", f"Content-Type: {media_type}", "--data-binary", "@-"),
        *("--user-agent", "AMF", "--output", "/dev/null", "--write-out", "%header{location}", url),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    location, _ = await curl.communicate(body)
    assert curl.returncode == 0, url
    return location.decode()
