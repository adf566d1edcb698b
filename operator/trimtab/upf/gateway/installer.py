"""Makes a pool's gateway, and keeps it as the UPFScaler says."""

import hashlib
import json
import math
import os
import time
from http import HTTPStatus

from trimtab.gateway.settings import LABEL
from trimtab.kube.api import Api, ApiError
from trimtab.kube.kinds import POD, SERVICE, Kind
from trimtab.kube.objects import Json, annotations_of, labels_of
from trimtab.kube.report import Problem
from trimtab.upf.gateway import objects
from trimtab.upf.gateway.objects import Image
from trimtab.upf.spec import GatewaySpec, UPFScalerSpec

IMAGE_VARIABLE = "TRIMTAB_GATEWAY_IMAGE"
APPLIED = "trimtab.io/applied"
RECHECK_S = 120


class _Hindered(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.problem = Problem(reason, message)


class Installer:
    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api = api
        self._namespace = namespace
        self._name = name
        self._installed: tuple[UPFScalerSpec, str] | None = None
        self._checked_s = -math.inf

    def doubt(self) -> None:
        self._installed = None

    async def install(self, spec: UPFScalerSpec, pod_selector: str) -> Problem | None:
        if self._installed == (spec, pod_selector) and time.monotonic() - self._checked_s < RECHECK_S:
            return None
        try:
            image = await self._image()
            services = [await self._apply(SERVICE, body) for body in objects.services(self._name)]
            first, second = (service["spec"]["clusterIP"] for service in services)
            settings = objects.settings_of(
                spec, address=first, second_address=second, pod_selector=pod_selector
            )
            for kind, body in objects.behind_service(
                self._name, settings, spec.gateway or GatewaySpec(), image
            ):
                await self._apply(kind, body)
        except _Hindered as hindered:
            return hindered.problem
        except ApiError as error:
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY):
                raise
            return Problem("GatewayRefused", f"The API server refuses a part of the gateway: {error}")
        self._installed, self._checked_s = (spec, pod_selector), time.monotonic()
        return None

    async def _image(self) -> Image:
        """The operator's own. An image named in a resource would let its author run anything."""
        if name := os.environ.get(IMAGE_VARIABLE):
            return Image(name, [])
        if own := await self._own_pod():
            container = min(own["spec"]["containers"], key=lambda each: each["name"] != "operator")
            return Image(container["image"], own["spec"].get("imagePullSecrets", []))
        raise _Hindered(
            "NoGatewayImage",
            f"The operator cannot read its own pod; set {IMAGE_VARIABLE} in its environment to its image",
        )

    async def _own_pod(self) -> Json | None:
        if not {"POD_ID", "POD_NAMESPACE"} <= os.environ.keys():
            return None
        fields = f"metadata.name={os.environ['POD_ID']}"
        try:
            return next(iter(await self._api.items(POD, os.environ["POD_NAMESPACE"], fields=fields)), None)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            return None

    async def _apply(self, kind: Kind, body: Json) -> Json:
        digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:16]
        name = body["metadata"]["name"]
        found = await self._api.get(kind, self._namespace, name)
        if found and labels_of(found).get(LABEL) != self._name:
            raise _Hindered(
                "GatewayNameTaken",
                f'{kind.name} "{name}" is not trimtab\'s; rename it or the UPFScaler',
            )
        if found and annotations_of(found).get(APPLIED) == digest:
            return found
        metadata = body["metadata"] | {"annotations": {APPLIED: digest}}
        return await self._api.apply(kind, self._namespace, body | {"metadata": metadata})
