"""The API server, in plain JSON. The client's typed models would cost ten times the time and memory."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any

import aiohttp
from kubernetes.aio import client, config

from trimtab.kube.kinds import Kind
from trimtab.kube.objects import Json
from trimtab_models.errors import InputError

FIELD_MANAGER = "trimtab"
TIMEOUT_S = 10
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class ApiError(Exception):
    """The request failed. `status` is 0 when there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Conflict(ApiError):
    """The object has changed or gone since it was read."""


def in_cluster() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ


@asynccontextmanager
async def connect(*, proxied: bool = True) -> AsyncIterator["Api"]:
    """Logs in with the pod's service account, whose token is reloaded as it rotates, or on KUBECONFIG.

    `proxied` follows HTTPS_PROXY. aiohttp looks it up in a thread for each request, which is slow.
    """
    settings = client.Configuration()
    settings.client_session_kwargs = {"trust_env": proxied}
    try:
        if in_cluster():
            config.load_incluster_config(client_configuration=settings)
        else:
            await config.load_kube_config(client_configuration=settings)
    # The client trips over an empty file with a TypeError.
    except (config.ConfigException, TypeError) as error:
        raise InputError(f"no cluster to connect to; set KUBECONFIG ({error})") from None
    async with client.ApiClient(settings) as connection:
        yield Api(connection)


class Api:
    def __init__(
        self, connection: Any, may_write: Callable[[], bool] = lambda: True, *, at_once: int = 16
    ) -> None:
        self._connection = connection
        self._may_write = may_write
        self._turn = asyncio.Semaphore(at_once)
        self._newest: dict[Kind, int] = {}

    def fenced(self, may_write: Callable[[], bool]) -> "Api":
        """A client whose writes are refused unless `may_write()` holds. It has a queue of its own."""
        return Api(self._connection, may_write)

    def aside(self) -> "Api":
        """The same client with a short queue of its own, for requests that must not hold up the others."""
        return Api(self._connection, self._may_write, at_once=8)

    def saw(self, kind: Kind, body: Mapping[str, Any]) -> None:
        """Later lists of this kind will be at least as new as this object."""
        if version := body.get("metadata", {}).get("resourceVersion"):
            self._newest[kind] = max(self._newest.get(kind, 0), int(version))

    async def get(
        self, kind: Kind, namespace: str | None, name: str, subresource: str | None = None
    ) -> Json | None:
        try:
            return await self._send("GET", kind.path(namespace, name, subresource))
        except Conflict:
            return None

    async def listing(
        self,
        kind: Kind,
        namespace: str | None,
        *,
        labels: str | None = None,
        fields: str | None = None,
        metadata_only: bool = False,
        latest: bool = False,
    ) -> Json:
        """Served from the API server's cache, unless `latest`: etcd would scan a namespace for each list."""
        query = {"labelSelector": labels, "fieldSelector": fields}
        if not latest:
            query |= {
                "resourceVersion": str(self._newest.get(kind, 0)),
                "resourceVersionMatch": "NotOlderThan",
            }
        headers = {"Accept": _METADATA_ONLY} if metadata_only else {}
        try:
            return await self._send("GET", kind.path(namespace), query=query, headers=headers)
        except ApiError as error:
            if error.status == HTTPStatus.GATEWAY_TIMEOUT:
                # A restored etcd, or the answer to a deletion, may be ahead of the cache for good.
                self._newest.pop(kind, None)
            raise

    async def items(
        self, kind: Kind, namespace: str | None, *, labels: str | None = None, fields: str | None = None
    ) -> list[Json]:
        return (await self.listing(kind, namespace, labels=labels, fields=fields))["items"] or []

    async def create(self, kind: Kind, namespace: str | None, body: Json) -> Json:
        whole = {"apiVersion": kind.api_version, "kind": kind.name} | body
        return await self._write(kind, "POST", kind.path(namespace), whole, "application/json")

    async def patch(
        self,
        kind: Kind,
        namespace: str | None,
        name: str,
        change: Json | list[Json],
        subresource: str | None = None,
        *,
        strategic: bool = False,
    ) -> Json:
        """A merge patch, or a JSON patch for a list. A resourceVersion or uid in it fences the write."""
        style = "json" if isinstance(change, list) else "strategic-merge" if strategic else "merge"
        path = kind.path(namespace, name, subresource)
        return await self._write(kind, "PATCH", path, change, f"application/{style}-patch+json")

    async def apply(self, kind: Kind, namespace: str | None, body: Json) -> Json:
        """Server-side apply, for objects that trimtab owns."""
        path = kind.path(namespace, body["metadata"]["name"])
        whole = {"apiVersion": kind.api_version, "kind": kind.name} | body
        return await self._write(kind, "PATCH", path, whole, "application/apply-patch+yaml", force="true")

    async def delete(self, kind: Kind, namespace: str | None, name: str, *, uid: str) -> None:
        """Deletes that very object, if it is still there."""
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        try:
            await self._write(kind, "DELETE", kind.path(namespace, name), options, "application/json")
        except Conflict:
            return

    async def _write(
        self, kind: Kind, method: str, path: str, body: object, content_type: str, **query: str
    ) -> Json:
        answer = await self._send(
            method,
            path,
            query={"fieldManager": FIELD_MANAGER} | query,
            headers={"Content-Type": content_type},
            body=body,
        )
        self.saw(kind, answer)
        return answer

    async def _send(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str | None] | None = None,
        headers: Mapping[str, str] | None = None,
        body: object = None,
    ) -> Json:
        async with self._turn:
            _, url, signed, _, _ = await self._connection.param_serialize(
                method,
                path,
                query_params=[(name, value) for name, value in (query or {}).items() if value],
                header_params={"Accept": "application/json", **(headers or {})},
                auth_settings=["BearerToken"],
            )
            if method != "GET" and not self._may_write():
                raise ApiError(0, "this replica does not hold the lease")
            try:
                async with asyncio.timeout(TIMEOUT_S):
                    response = await self._connection.call_api(method, url, signed, body)
                    text = await response.read()
            except (aiohttp.ClientError, OSError) as error:
                raise ApiError(0, f"the API server did not answer ({type(error).__name__})") from None
        if response.status >= HTTPStatus.BAD_REQUEST:
            gone = response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
            raise (Conflict if gone else ApiError)(response.status, _complaint(response.status, text))
        answer: Json = json.loads(text)
        return answer


def _complaint(status: int, text: bytes) -> str:
    try:
        return str(json.loads(text)["message"])[:500]
    except (ValueError, LookupError, TypeError):
        return f"the API server answered HTTP {status}"
