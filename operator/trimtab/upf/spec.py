"""The UPFScaler resource."""

from datetime import datetime, timedelta
from typing import Annotated, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import ConfigDict, Field

from trimtab.gateway.settings import REQUESTS_PER_SECOND, OnPodRestart, WhenFull
from trimtab.schema import (
    BitsPerSecond,
    Column,
    Cores,
    Definition,
    Endpoint,
    Mode,
    Model,
    ObjectName,
    Seconds,
    SecondsOrNone,
    Status,
    checked,
    rule,
)
from trimtab.trainer.fields import ModelChoice, ModelStatus

MOST_REPLICAS = 1000

Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
TimeOfDay = Annotated[str, Field(max_length=5, pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]$")]
LabelName = Annotated[str, Field(max_length=128, pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")]


class ScaleTargetRef(Model):
    model_config = ConfigDict(
        json_schema_extra=checked(
            rule("self == oldSelf", "scaleTargetRef cannot change; make another UPFScaler"),
        )
    )

    api_version: Literal["apps/v1"] = "apps/v1"
    """The workload's API version."""
    kind: Literal["Deployment", "StatefulSet"] = "Deployment"
    """The workload's kind."""
    name: ObjectName
    """The workload's name, in this namespace."""


class SignalSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=checked(rule("has(self.name) != has(self.query)", "give either name or query"))
    )

    name: str | None = Field(None, max_length=256, pattern=r"^[a-zA-Z_:][a-zA-Z0-9_:]*$")
    """The metric's name."""
    labels: dict[LabelName, Annotated[str, Field(max_length=256)]] = Field(
        {},
        max_length=16,
        json_schema_extra=checked(
            rule("self.all(k, k.matches('^[a-zA-Z_][a-zA-Z0-9_]*$'))", "keys must be Prometheus label names")
        ),
    )
    """Only series with these label values count."""
    sum_over: list[LabelName] = Field([], max_length=16)
    """Labels whose series are added up. Any other second series of a pod is a duplicate."""
    query: str | None = Field(None, min_length=1, max_length=4096)
    """PromQL that gives one series for each pod, with its pod label. Needs metrics.prometheus."""


class PrometheusSpec(Endpoint):
    namespace_label: LabelName = "namespace"
    """The label that holds a series' namespace."""
    pod_label: LabelName = "pod"
    """The label that holds a series' pod name."""


class MetricsSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=checked(
            rule(
                "self.profile != 'custom' || (has(self.sessions) && has(self.attempts))",
                "the custom profile needs metrics.sessions and metrics.attempts",
                "profile",
            ),
            *(
                rule(
                    f"has(self.prometheus) || !has(self.{signal}) || !has(self.{signal}.query)",
                    "a query needs metrics.prometheus",
                    signal,
                )
                for signal in ("sessions", "attempts", "rejects")
            ),
        )
    )

    profile: Literal["open5gs", "sdcore", "eupf", "gateway", "custom"]
    """Whose metric names to read."""
    port: int | None = Field(None, ge=1, le=65535)
    """The port that pods are scraped on. The default is the profile's usual one."""
    path: str = Field("/metrics", max_length=256, pattern=r"^/[-A-Za-z0-9_./]*$")
    """The path that pods are scraped on."""
    prometheus: PrometheusSpec | None = None
    """Ask this Prometheus, instead of scraping the pods."""
    max_age: Seconds = Field("90s", validate_default=True)
    """A sample older than this is stale."""
    sessions: SignalSpec | None = None
    """A gauge of the sessions on a pod, in place of the profile's."""
    attempts: SignalSpec | None = None
    """A counter of session set-ups that a pod was asked for, in place of the profile's."""
    rejects: SignalSpec | None = None
    """A counter of set-ups that a pod refused, in place of the profile's."""


class MaintenanceWindow(Model):
    start: TimeOfDay
    """When the window opens, as HH:MM."""
    end: TimeOfDay
    """When it closes, as HH:MM. A time that is not after start is on the next day."""
    days: list[Day] = Field(list(get_args(Day)), min_length=1, max_length=7)
    """The days on which it opens."""
    time_zone: ZoneInfo = Field(
        "UTC",
        validate_default=True,
        json_schema_extra={"maxLength": 64}
        | checked(
            rule(
                "self.matches('^[A-Z]') && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0",
                "must be an IANA time zone, such as Europe/Paris",
            )
        ),
    )
    """An IANA time zone."""

    def contains(self, epoch_s: float) -> bool:
        local = datetime.fromtimestamp(epoch_s, self.time_zone)
        clock = local.strftime("%H:%M")
        started, ended = clock >= self.start, clock >= self.end
        inside = (started and not ended) if self.start < self.end else (started or not ended)
        opened_on = local if started else local - timedelta(days=1)
        return inside and get_args(Day)[opened_on.weekday()] in self.days


class DrainSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=checked(
            rule(
                "(self.method == 'webhook') == has(self.webhook)",
                "drain.webhook goes with method: webhook, and only with it",
                "webhook",
            ),
            rule(
                "!has(self.maintenanceWindow) || self.timeout != 'none'",
                "a maintenance window says when drain.timeout applies, so set that too",
                "maintenanceWindow",
            ),
        )
    )

    method: Literal["gateway", "label", "webhook"]
    """How a pod stops getting new sessions."""
    webhook: Endpoint | None = None
    """Where to say that a pod opens or closes."""
    settle_time: Seconds | None = None
    """How long a closed pod may still be sent sessions. The default is 35s for label, otherwise 10s."""
    stuck_after: Seconds = Field("30m", validate_default=True)
    """A drain is stuck when no session has left the pod for this long."""
    max_concurrent: int | None = Field(None, ge=1, le=MOST_REPLICAS)
    """How many pods may drain at once. The default is a share of the pool."""
    timeout: SecondsOrNone = Field("none", validate_default=True)
    """Remove a pod that has drained for this long, and cut its sessions."""
    maintenance_window: MaintenanceWindow | None = None
    """The only times at which timeout may cut sessions."""

    @property
    def settle_s(self) -> float:
        if self.settle_time is not None:
            return self.settle_time
        # CoreDNS answers are cached for 30 s. A PFCP request is retransmitted for 7.5 s.
        return 35 if self.method == "label" else 10


class SMFSpec(Model):
    pod_labels: dict[
        Annotated[str, Field(pattern=r"^[-A-Za-z0-9_./]+$")],
        Annotated[str, Field(max_length=63, pattern=r"^[-A-Za-z0-9_.]*$")],
    ] = Field({}, max_length=16)
    """The labels of the SMF's pod, in this namespace."""
    addresses: list[
        Annotated[
            str,
            Field(
                max_length=64,
                json_schema_extra=checked(
                    rule(
                        "isIP(self) || (isCIDR(self) && cidr(self) == cidr(self).masked())",
                        "must be an address, or a network such as 10.1.0.0/24",
                    )
                ),
            ),
        ]
    ] = Field([], max_length=32)
    """Addresses or networks that an SMF elsewhere may have."""


class GatewaySpec(Model):
    replicas: int = Field(2, ge=1, le=5)
    """One relays, and the others stand by."""
    smf: SMFSpec = Field(default_factory=SMFSpec)
    """Who may associate as the SMF. The default is the first pod of this namespace that asks, and no other
    until that pod is gone."""
    when_full: WhenFull = "Overflow"
    """What happens to a new session when every pod has sessionsPerPod."""
    requests_per_second: int = Field(REQUESTS_PER_SECOND, ge=1, le=1_000_000)
    """The most session requests that one pod is sent. Open5GS's UPF aborts above about 730."""
    on_pod_restart: OnPodRestart | None = None
    """Restore needs an SMF that restores sessions. The default is Restore with the open5gs profile."""


class PolicySpec(ModelChoice):
    algorithm: Literal["ppo", "qlearning", "erlang"] = "ppo"
    """What sizes the pool: a trained policy, or the erlang rule."""
    outage_hold: Seconds = Field("15m", validate_default=True)
    """How long the pool keeps its size after its sessions collapse."""


class UPFScalerSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=checked(
            rule("self.minReplicas <= self.maxReplicas", "must not be below minReplicas", "maxReplicas"),
            rule(
                "self.metrics.profile != 'gateway' || self.drain.method == 'gateway'",
                "the gateway profile needs drain.method: gateway",
                "metrics",
            ),
        )
    )

    scale_target_ref: ScaleTargetRef
    """The UPF's Deployment or StatefulSet."""
    min_replicas: int = Field(2, ge=1, le=MOST_REPLICAS)
    """The fewest pods that accept sessions."""
    max_replicas: int = Field(ge=1, le=MOST_REPLICAS)
    """The most pods that accept sessions. A pod that is being replaced comes on top."""
    sessions_per_pod: int = Field(ge=1, le=10_000_000)
    """The sessions that one pod should carry at most."""
    cpu_per_pod: Cores | None = None
    """The CPU that one pod should use at most, such as 1500m."""
    throughput_per_pod: BitsPerSecond | None = None
    """The bits a second that one pod should forward at most, such as 2G."""
    max_blocking_rate: float = Field(0.01, gt=0, le=0.5)
    """The share of new sessions that may find no room."""
    mode: Mode = "Active"
    """Observe reports decisions and changes nothing."""
    metrics: MetricsSpec
    """Where the load is read."""
    drain: DrainSpec
    """How a pod is emptied before it goes."""
    gateway: GatewaySpec | None = None
    """The PFCP gateway of drain.method: gateway."""
    policy: PolicySpec = Field(default_factory=PolicySpec)
    """How the pool is sized."""


class Load(Model):
    sessions: int | None = None
    """Sessions on all pods."""
    arrivals_per_second: float | None = None
    """New sessions a second."""
    holding_time_seconds: float | None = None
    """How long a session lasts, as measured."""
    boot_seconds: float | None = None
    """How long a pod takes from creation to taking sessions, as measured."""
    blocking_rate: float | None = None
    """The share of recent sessions that were refused, or admitted above sessionsPerPod."""
    shadow_desired: int | None = None
    """The pods that the model in status.model.shadow would ask for."""
    forecast_sessions: int | None = None
    """The sessions expected by the time a new pod would be ready."""
    summary: str | None = None
    """Why the pool has its size, in a sentence."""


class UPFScalerStatus(Status):
    desired: int | None = None
    """Booting plus accepting pods wanted."""
    replicas: int | None = None
    """The workload's replica count: desired, plus pods on their way out."""
    accepting: int | None = None
    """Pods that take new sessions."""
    booting: int | None = None
    """Pods that are starting."""
    draining: int | None = None
    """Pods that are closed, and go when they are empty."""
    reason: str | None = None
    """What decided the size."""
    algorithm: str | None = None
    """The policy in use. It is erlang when the model asked for cannot be loaded."""
    model: ModelStatus | None = None
    """Which model is live, and why."""
    outage_since: str | None = Field(None, json_schema_extra={"format": "date-time"})
    """When the sessions collapsed, while the pool holds for them to come back."""
    load: Load | None = None
    """The figures behind the decision, refreshed with any other change or once a minute."""


UPF_SCALER = Definition(
    kind="UPFScaler",
    plural="upfscalers",
    short_name="upfs",
    description="Sizes a pool of UPF pods to its sessions, and drains a pod before it goes.",
    spec=UPFScalerSpec,
    status=UPFScalerStatus,
    columns=(
        Column(name="Target", path=".spec.scaleTargetRef.name"),
        Column(name="Mode", path=".spec.mode"),
        Column(name="Sessions", path=".status.load.sessions", type="integer"),
        Column(name="Desired", path=".status.desired", type="integer"),
        Column(name="Accepting", path=".status.accepting", type="integer"),
        Column(name="Draining", path=".status.draining", type="integer"),
        Column(name="Reason", path=".status.reason"),
        Column(name="Model", path=".status.model.live", wide=True),
        Column(name="Why", path=".status.load.summary", wide=True),
    ),
)
