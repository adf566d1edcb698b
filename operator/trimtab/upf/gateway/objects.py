"""The objects of a pool's gateway. They have no owner: deleting a UPFScaler must not stop its SMF."""

import hashlib
import re
from typing import NamedTuple

from trimtab.gateway.settings import (
    HTTP_PORT,
    JOURNAL_PORT,
    LABEL,
    SECOND_TARGET_PORT,
    SERVICE_TARGET_PORT,
    Settings,
    second_name,
)
from trimtab.kube import kinds
from trimtab.kube.kinds import Kind
from trimtab.kube.objects import MANAGED_BY, Json, selector_text
from trimtab.pfcp.messages import PORT
from trimtab.upf.spec import GatewaySpec, UPFScalerSpec

_RBAC = "rbac.authorization.k8s.io"
_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
_ROLE = Kind(f"{_RBAC}/v1", "Role", "roles")
_BINDING = Kind(f"{_RBAC}/v1", "RoleBinding", "rolebindings")
_PFCP: Json = {"name": "pfcp", "protocol": "UDP"}
_STATE_FOLDER = "/var/lib/trimtab"


class Image(NamedTuple):
    name: str
    pull_secrets: list[Json]


def name_of(scaler_name: str) -> str:
    """It must do for a Service, and leave room for a pod's suffix."""
    if re.fullmatch(r"[a-z][-a-z0-9]{0,36}", scaler_name):
        return f"{scaler_name}-gateway"
    digest = hashlib.sha256(scaler_name.encode()).hexdigest()[:8]
    return f"upf-{scaler_name[:24].replace('.', '-')}-{digest}-gateway"


def settings_of(
    spec: UPFScalerSpec, *, address: str, pod_selector: str, second_address: str | None = None
) -> Settings:
    gateway = spec.gateway or GatewaySpec()
    smf = gateway.smf
    by_pod = smf.pod_labels or not smf.addresses
    return Settings.model_validate(
        {
            "address": address,
            "secondAddress": second_address,
            "sessionsPerPod": spec.sessions_per_pod,
            "requestsPerSecond": gateway.requests_per_second,
            "whenFull": gateway.when_full,
            "onPodRestart": gateway.on_pod_restart
            or ("Restore" if spec.metrics.profile == "open5gs" else "Release"),
            "smfAddresses": smf.addresses,
            "smfSelector": selector_text({"matchLabels": smf.pod_labels}) if by_pod else None,
            "podSelector": pod_selector,
        }
    )


def _metadata(name: str, own_name: str = "", **labels: str) -> Json:
    return {"metadata": {"name": own_name or name, "labels": MANAGED_BY | {LABEL: name} | labels}}


def _targets(name: str) -> dict[str, int]:
    return {name: SERVICE_TARGET_PORT, second_name(name): SECOND_TARGET_PORT}


def services(name: str) -> list[Json]:
    """They have no selector: the replica that relays writes its own address into their EndpointSlices."""
    return [
        _metadata(name, service) | {"spec": {"ports": [_PFCP | {"port": PORT, "targetPort": target}]}}
        for service, target in _targets(name).items()
    ]


def _slice(name: str, service: str, target: int, address: str) -> Json:
    labels = {"kubernetes.io/service-name": service, "endpointslice.kubernetes.io/managed-by": "trimtab.io"}
    family = "IPv6" if ":" in address else "IPv4"
    return _metadata(name, service, **labels) | {"addressType": family, "ports": [_PFCP | {"port": target}]}


def behind_service(name: str, settings: Settings, spec: GatewaySpec, image: Image) -> list[tuple[Kind, Json]]:
    own = [
        {"apiGroups": [group], "resources": [kind.plural], "resourceNames": names, "verbs": ["get", "patch"]}
        for kind, names in (
            (kinds.CONFIG_MAP, [name]),
            (kinds.LEASE, [name]),
            (kinds.ENDPOINT_SLICE, [*_targets(name)]),
        )
        for group in kind.coordinates[:1]
    ]
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name}],
    }
    metadata, selector = _metadata(name), {"matchLabels": {LABEL: name}}
    return [
        (_ACCOUNT, metadata),
        (_ROLE, metadata | {"rules": [*own, {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]}),
        (_BINDING, metadata | binding),
        (kinds.CONFIG_MAP, metadata | {"data": {"settings": settings.model_dump_json()}}),
        (kinds.LEASE, metadata),
        *((kinds.ENDPOINT_SLICE, _slice(name, *each, settings.address)) for each in _targets(name).items()),
        (kinds.BUDGET, metadata | {"spec": {"maxUnavailable": 1, "selector": selector}}),
        (kinds.DEPLOYMENT, metadata | {"spec": _deployment(name, spec, image, selector)}),
    ]


def _deployment(name: str, spec: GatewaySpec, image: Image, selector: Json) -> Json:
    fields = {"POD_NAME": "metadata.name", "POD_NAMESPACE": "metadata.namespace", "POD_IP": "status.podIP"}
    health = {"httpGet": {"path": "/healthz", "port": "metrics"}, "timeoutSeconds": 5}
    container = {
        "name": "gateway",
        "image": image.name,
        "args": ["gateway", f"--name={name}", f"--state={_STATE_FOLDER}"],
        "env": [
            *({"name": key, "valueFrom": {"fieldRef": {"fieldPath": path}}} for key, path in fields.items()),
            {"name": "OPENBLAS_NUM_THREADS", "value": "1"},
        ],
        "ports": [
            {"name": "metrics", "containerPort": HTTP_PORT},
            {"name": "journal", "containerPort": JOURNAL_PORT},
        ],
        "startupProbe": health | {"periodSeconds": 1, "failureThreshold": 300},
        "livenessProbe": health | {"periodSeconds": 10, "failureThreshold": 6},
        "readinessProbe": health | {"httpGet": {"path": "/readyz", "port": "metrics"}, "periodSeconds": 2},
        "resources": {"requests": {"cpu": "100m", "memory": "192Mi"}, "limits": {"memory": "768Mi"}},
        "volumeMounts": [{"name": "state", "mountPath": _STATE_FOLDER}],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    apart = {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}
    pod = {
        "serviceAccountName": name,
        "imagePullSecrets": image.pull_secrets,
        "terminationGracePeriodSeconds": 15,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        # Counted within one revision, or a rollout could leave both new pods on one node.
        "topologySpreadConstraints": [
            apart
            | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "matchLabelKeys": ["pod-template-hash"]}
        ],
        "affinity": {
            "podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]
            }
        },
        "containers": [container],
        # Each session is written before it is relayed, and a busy disk would hold all of them up.
        "volumes": [{"name": "state", "emptyDir": {"medium": "Memory"}}],
    }
    return {
        "replicas": spec.replicas,
        "selector": selector,
        "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": {
            "metadata": {"labels": {LABEL: name, "app.kubernetes.io/name": "trimtab-gateway"}},
            "spec": pod,
        },
    }
