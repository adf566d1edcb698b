"""Releases one session of Open5GS, whose SMF cannot be told to over PFCP.

The SMF is asked as the UE would ask, and its release command is taken to the AMF with the cause that makes
the UE set the session up again. That is the command which the SMF itself sends when it loses a UPF. Its other
ways, the AMF's release and the PCF's termination, tell the UE nothing and leave the AMF a stale context.
"""

import asyncio
import email
import json
import logging
import re
from contextlib import suppress
from typing import cast

import httpx

from trimtab.pfcp.elements import IE
from trimtab.pfcp.messages import Message

SBI_PORT = 7777
NGAP_PORT = 38412
TIMEOUT_S = 10

# Forwarding to the control plane, through a tunnel whose TEID is also the session's smContextRef.
_TO_THE_SMF = re.compile(rb"\x00\x2a\x00\x01\x03\x00\x54\x00..\x00(....)", re.DOTALL)
_ROAMING = b"\x00\xa0\x00\x01\x15"  # the interface N9, for roaming
_RELEASE_REQUEST = b"\x2e\x00\x00\xd1"  # TS 24.501, clause 8.3.12, in no transaction of the UE's
_RELEASE_COMMAND = b"\xd3"
_REACTIVATION_REQUESTED = b"\x27"
_N1, _N2 = "5gnas-sm", "ngap-sm"
_MEDIA_TYPES = {_N1: "application/vnd.3gpp.5gnas", _N2: "application/vnd.3gpp.ngap"}

log = logging.getLogger(__name__)


def handle_of(establishment: Message, datagram: bytes) -> int:
    """The smContextRef above the IMSI's eight octets. Zero for another SMF's, a 4G or a roaming session."""
    user = establishment.find(IE.USER_ID) or b"\0"
    found = user[0] & 1 and establishment.find(IE.S_NSSAI) and _TO_THE_SMF.search(datagram)
    if not found or _ROAMING in datagram:
        return 0
    imsi = user[2 : 2 + int.from_bytes(user[1:2])]
    return int.from_bytes(found[1] + imsi[:8].ljust(8, b"\xff"))


async def listening(hosts: list[str]) -> list[str]:
    """A release that is begun at the SMF cannot be taken back, so it needs an AMF that can finish it."""
    found = []
    for host in hosts:
        with suppress(OSError):
            _, writer = await asyncio.wait_for(asyncio.open_connection(host, SBI_PORT), TIMEOUT_S)
            writer.close()
            found.append(host)
    return found


def new_client() -> httpx.AsyncClient:
    # It speaks no TLS, and loading the authorities would hold up the relaying.
    return httpx.AsyncClient(http1=False, http2=True, verify=False, trust_env=False, timeout=TIMEOUT_S)


async def release(client: httpx.AsyncClient, handle: int, *, smf: str, amfs: list[str]) -> bool:
    """Whether the SMF has let it go. Raises httpx.HTTPError when the SMF or an AMF does not answer."""
    path = f"/nsmf-pdusession/v1/sm-contexts/{handle >> 64}/modify"
    response = await _post(client, smf, path, {"n1SmMsg": {"contentId": _N1}}, {_N1: _RELEASE_REQUEST})
    head = f"Content-Type: {response.headers.get('Content-Type')}\r\n\r\n".encode()
    message = email.message_from_bytes(head + response.content)
    parts = {part["Content-Id"]: cast(bytes, part.get_payload(decode=True)) for part in message.walk()}
    command = parts.get(_N1) or b""
    if command[3:4] != _RELEASE_COMMAND or _N2 not in parts:
        return False
    named = {"pduSessionId": command[1]}
    content = {"ngapIeType": "PDU_RES_REL_CMD", "ngapData": {"contentId": _N2}}
    transfer = named | {
        "n1MessageContainer": {"n1MessageClass": "SM", "n1MessageContent": {"contentId": _N1}},
        "n2InfoContainer": {"n2InformationClass": "SM", "smInfo": named | {"n2InfoContent": content}},
    }
    # Each octet has two digits, the later one first.
    imsi = handle.to_bytes(12, "little")[:8].hex()[::-1].rstrip("f")
    path = f"/namf-comm/v1/ue-contexts/imsi-{imsi}/n1-n2-messages"
    binaries = {_N1: command[:4] + _REACTIVATION_REQUESTED, _N2: parts[_N2]}
    for amf in amfs:
        if (await _post(client, amf, path, transfer, binaries)).is_success:
            break
    else:
        log.warning("no AMF knows the UE of the SMF's context %d, so it is not told", handle >> 64)
    return True


async def _post(
    client: httpx.AsyncClient, host: str, path: str, document: object, binaries: dict[str, bytes]
) -> httpx.Response:
    parts = [b"Content-Type: application/json\r\n\r\n" + json.dumps(document).encode()]
    for name, binary in binaries.items():
        parts.append(f"Content-Id: {name}\r\nContent-Type: {_MEDIA_TYPES[name]}\r\n\r\n".encode() + binary)
    return await client.post(
        httpx.URL(scheme="http", host=host, port=SBI_PORT, path=path),
        content=b"".join(b"--part\r\n" + part + b"\r\n" for part in parts) + b"--part--\r\n",
        headers={"Content-Type": 'multipart/related; boundary="part"'},
    )
