"""The HTTP/2 side of a mock network function."""

import asyncio
import json

from hypercorn.asyncio import serve
from hypercorn.config import Config

from trimtab.gateway.open5gs import SBI_PORT

_N2 = {"ngapIeType": "PDU_RES_REL_CMD", "ngapData": {"contentId": "ngap-sm"}}
# What Open5GS 2.8.0's SMF sends the AMF for PDU session 1 when it loses the UPF.
RELEASE_COMMAND = [
    {
        "pduSessionId": 1,
        "n1MessageContainer": {"n1MessageClass": "SM", "n1MessageContent": {"contentId": "5gnas-sm"}},
        "n2InfoContainer": {"n2InformationClass": "SM", "smInfo": {"pduSessionId": 1, "n2InfoContent": _N2}},
    },
    (b"Content-Id: 5gnas-sm\r\nContent-Type: application/vnd.3gpp.5gnas", bytes.fromhex("2e0100d327")),
    (b"Content-Id: ngap-sm\r\nContent-Type: application/vnd.3gpp.ngap", b"\x10"),
]


def parts_of(body):
    boundary = body.partition(b"\r\n")[0]
    document, *binaries = (tuple(part[2:-2].split(b"\r\n\r\n", 1)) for part in body.split(boundary)[1:-1])
    return [json.loads(document[1]), *binaries]


class Server:
    """`answer` takes the method, the path and the body, and returns the status, the headers and the body."""

    def __init__(self, address, answer):
        self._answer = answer
        self._stopped = asyncio.Event()
        config = Config()
        config.bind, config.graceful_timeout = [f"{address}:{SBI_PORT}"], 0
        config.keep_alive_max_requests, config.keep_alive_timeout = 10**9, 600
        self._serving = asyncio.create_task(serve(self._app, config, shutdown_trigger=self._stopped.wait))

    async def stop(self):
        self._stopped.set()
        await self._serving

    async def _app(self, scope, receive, send):
        if scope["type"] != "http":
            return
        body, more = b"", True
        while more:
            event = await receive()
            body, more = body + event.get("body", b""), event.get("more_body")
        status, headers, answer = self._answer(scope["method"], scope["path"], body)
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": encoded})
        await send({"type": "http.response.body", "body": answer})
