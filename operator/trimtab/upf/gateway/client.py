"""Reads the leading replica of a gateway."""

import asyncio
import time

from pydantic import ValidationError

from trimtab.gateway.election import address_of
from trimtab.gateway.settings import HTTP_PORT
from trimtab.gateway.view import View
from trimtab.kube.controller import Cluster
from trimtab.kube.kinds import LEASE
from trimtab.outbound import Address, Unanswered, fetch
from trimtab.upf.pods import Pod

TIMEOUT_S = 2
CONFIRM_WITHIN_S = 3
ASK_EVERY_S = 0.25


class Absent(Unanswered):
    """No gateway has been made."""


class Client:
    def __init__(self, cluster: Cluster, namespace: str, name: str) -> None:
        self._cluster = cluster
        self._place = namespace, name
        self._asking: asyncio.Task[View] | None = None

    async def read(self) -> View:
        # The lease is read every time: a deposed replica may not know it yet, and has stale counts.
        lease = await self._cluster.api.get(LEASE, *self._place)
        if lease is None:
            raise Absent("it has not been made")
        if (address := address_of(lease)) is None:
            raise Unanswered("no replica leads")
        host = f"[{address}]" if ":" in address else address
        page = await fetch(
            self._cluster.http, Address(url=f"http://{host}:{HTTP_PORT}/pool"), timeout_s=TIMEOUT_S
        )
        try:
            return View.model_validate_json(page)
        except ValidationError:
            raise Unanswered("its page is in another format") from None

    async def tell(self, pod: Pod) -> None:
        """The gateway reads the pod's own marks, so there is only its confirmation to wait for."""
        until_s = time.monotonic() + CONFIRM_WITHIN_S
        while True:
            if self._asking is None or self._asking.done():
                self._asking = asyncio.create_task(self.read())
            try:
                seen = (await asyncio.shield(self._asking)).pods.get(pod.uid)
            except Unanswered as error:
                raise Unanswered(f"the gateway cannot be read: {error}") from None
            if seen and seen.accepting != pod.closed:
                return
            if time.monotonic() > until_s:
                raise Unanswered("the gateway has not seen the change")
            await asyncio.sleep(ASK_EVERY_S)
