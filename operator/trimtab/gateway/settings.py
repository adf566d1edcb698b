"""What a gateway is told: how to behave, and which pods it has."""

from dataclasses import dataclass
from ipaddress import ip_address
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, IPvAnyNetwork
from pydantic.alias_generators import to_camel

from trimtab.pfcp.endpoint import Timers

HTTP_PORT = 9090
JOURNAL_PORT = 9091
SERVICE_TARGET_PORT = 8806
"""Apart from 8805, so that what came through the Service is told from what came straight to the pod."""
SECOND_TARGET_PORT = 8807
LABEL = "trimtab.io/gateway"
REQUESTS_PER_SECOND = 500

IP = Annotated[str, AfterValidator(lambda text: str(ip_address(text)))]
WhenFull = Literal["Overflow", "Reject"]
OnPodRestart = Literal["Restore", "Release"]


def second_name(name: str) -> str:
    """Of the second Service and its EndpointSlice."""
    return f"{name}-2"


class Document(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class Settings(Document):
    model_config = ConfigDict(extra="forbid")

    address: IP
    """The stable address."""
    second_address: IP | None = None
    """In a cluster, that of a second Service, through which a pod is made to call the first."""
    sessions_per_pod: int = Field(ge=1)
    requests_per_second: int = Field(REQUESTS_PER_SECOND, ge=1)
    when_full: WhenFull = "Overflow"
    on_pod_restart: OnPodRestart = "Release"
    smf_addresses: list[IPvAnyNetwork] = []
    smf_selector: str | None = None
    """The pods that may be the SMF, in a cluster. Empty selects all of the namespace, and None no pod."""
    pod_selector: str | None = None


class Member(Document):
    """A pod of the pool."""

    model_config = ConfigDict(extra="forbid")

    uid: str
    name: str
    ip: IP
    accepting: bool = True
    ready: bool = True


@dataclass(frozen=True, kw_only=True)
class Timing:
    own: Timers = Timers(heartbeat_s=2, retransmit_s=1)  # noqa: RUF009 - frozen
    memory_s: float = 10
    """How long a peer may go on repeating a request. Open5GS gives up after 7.5 s."""
    peer_retransmit_s: float = 2.4
    """A peer that has not repeated a request for longer than this may have given it up."""
    peer_heartbeat_s: float = 12
    """The longest that a peer with nothing to ask stays silent."""
    dead_s: float = 30
    """How long a pod may be silent while another answers. Open5GS's SMF gives a UPF up to 18.5 s."""
    refusal_s: float = 2
    """How long a pod that refused a session is the last choice."""
