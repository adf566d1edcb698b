"""What a replica reads from and writes to the API server, apart from its lease."""

import logging
from http import HTTPStatus

from trimtab.gateway.open5gs import NGAP_PORT
from trimtab.gateway.settings import LABEL, Member, Settings, second_name
from trimtab.gateway.state import State
from trimtab.kube.api import Api, ApiError, Conflict
from trimtab.kube.kinds import CONFIG_MAP, ENDPOINT_SLICE, POD
from trimtab.kube.objects import Json, labels_of
from trimtab.upf.pods import Pod

log = logging.getLogger(__name__)


class Directory:
    """A gateway's objects have its name."""

    def __init__(self, api: Api, *, namespace: str, name: str) -> None:
        self.namespace = namespace
        self.name = name
        self._api = api

    async def read(self) -> tuple[Settings, State | None]:
        """Raises ValueError for settings or a state that this version cannot read."""
        data = ((await self._api.get(CONFIG_MAP, self.namespace, self.name)) or {}).get("data", {})
        if "settings" not in data:
            raise Conflict(404, f'ConfigMap "{self.name}" has no settings')
        state = State.model_validate_json(data["state"]) if "state" in data else None
        return Settings.model_validate_json(data["settings"]), state

    async def save(self, state: State) -> None:
        await self._api.patch(
            CONFIG_MAP, self.namespace, self.name, {"data": {"state": state.model_dump_json()}}
        )

    async def attract(self, address: str) -> None:
        """Leads the Services to this replica. A readiness probe would take 40 s to notice a lost node."""
        endpoints = [{"addresses": [address], "conditions": {"ready": True}}]
        for name in (self.name, second_name(self.name)):
            found = await self._api.get(ENDPOINT_SLICE, self.namespace, name) or {}
            if found.get("endpoints") != endpoints:
                await self._api.patch(ENDPOINT_SLICE, self.namespace, name, {"endpoints": endpoints})

    async def pods(self, selector: str) -> list[Json]:
        """Those that have an address and have not ended, oldest first."""
        bodies = await self._api.items(POD, self.namespace, labels=selector)
        for body in bodies:
            self._api.saw(POD, body)
        running = [
            body
            for body in bodies
            if "podIP" in body["status"] and body["status"].get("phase") not in ("Failed", "Succeeded")
        ]
        return sorted(running, key=lambda body: body["metadata"]["creationTimestamp"])

    async def amfs(self) -> list[str]:
        """The pods that declare NGAP's port."""
        try:
            bodies = await self.pods("")
        except ApiError as error:
            log.warning("cannot look for an AMF: %s", error)
            return []
        return [body["status"]["podIP"] for body in bodies if NGAP_PORT in _ports(body)]

    async def members(self, selector: str, state: State) -> list[Member]:
        self._api.saw(POD, {"metadata": {"resourceVersion": state.pods_version}})
        try:
            bodies = [body for body in await self.pods(selector) if LABEL not in labels_of(body)]
        except ApiError as error:
            # After etcd is restored from a backup, no list is that new.
            if error.status == HTTPStatus.GATEWAY_TIMEOUT:
                state.pods_version = 0
            raise
        state.pods_version = max((int(body["metadata"]["resourceVersion"]) for body in bodies), default=0)
        return [_member(body) for body in bodies]


def _ports(body: Json) -> set[int]:
    return {port["containerPort"] for each in body["spec"]["containers"] for port in each.get("ports", ())}


def _member(body: Json) -> Member:
    pod = Pod.of(body)
    ready = pod.ready and "deletionTimestamp" not in body["metadata"]
    return Member(uid=pod.uid, name=pod.name, ip=str(pod.ip), accepting=not pod.closed, ready=ready)
