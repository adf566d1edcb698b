"""The few information elements whose values matter here (TS 29.244, clause 8.2)."""

from enum import IntEnum
from ipaddress import ip_address

from trimtab.pfcp.messages import Element, MalformedError, Message, decode_elements

_NTP_TO_UNIX_S = 2_208_988_800


class IE(IntEnum):
    CREATE_PDR = 1
    PDI = 2
    CREATE_FAR = 3
    CREATED_PDR = 8
    UPDATE_FAR = 10
    CAUSE = 19
    SOURCE_INTERFACE = 20
    F_TEID = 21
    PRECEDENCE = 29
    REPORT_TYPE = 39
    OFFENDING_IE = 40
    UP_FUNCTION_FEATURES = 43
    APPLY_ACTION = 44
    PDR_ID = 56
    F_SEID = 57
    NODE_ID = 60
    RECOVERY_TIME_STAMP = 96
    FAR_ID = 108
    USER_ID = 141
    REPORT_FLAGS = 161
    ESTABLISHMENT_FLAGS = 186
    S_NSSAI = 257


class Cause(IntEnum):
    ACCEPTED = 1
    SESSION_NOT_FOUND = 65
    MANDATORY_IE_MISSING = 66
    MANDATORY_IE_INCORRECT = 69
    NO_ASSOCIATION = 72
    CONGESTION = 74
    NO_RESOURCES = 75
    NOT_SUPPORTED = 76


def cause(value: int) -> Element:
    return IE.CAUSE, bytes([value])


def node_id(address: str) -> Element:
    ip = ip_address(address)
    return IE.NODE_ID, (b"\x00" if ip.version == 4 else b"\x01") + ip.packed


def f_seid(seid: int, address: str) -> Element:
    ip = ip_address(address)
    return IE.F_SEID, (b"\x02" if ip.version == 4 else b"\x01") + seid.to_bytes(8) + ip.packed


def recovery_time_stamp(started_unix_s: float) -> Element:
    # The field is NTP's 32 bits of seconds, which wrap in 2036.
    return IE.RECOVERY_TIME_STAMP, ((int(started_unix_s) + _NTP_TO_UNIX_S) % 2**32).to_bytes(4)


def is_accepted(response: Message | None) -> bool:
    return response is not None and cause_of(response) == Cause.ACCEPTED


def is_restoration(request: Message) -> bool:
    """An establishment that repeats a session after its UPF restarted (TS 23.527, clause 4.3)."""
    return bool(request.seid) or _first_flag(request, IE.ESTABLISHMENT_FLAGS)


def ends_session(report: Message) -> bool:
    """The UPF has deleted the session by itself (the flag PSDBU)."""
    return _first_flag(report, IE.REPORT_FLAGS)


def tunnel_address_of(response: Message) -> str | None:
    """Where the UPF wants the session's user traffic: the address of the first F-TEID that it chose."""
    for element_type, value in response.elements:
        if element_type == IE.CREATED_PDR and (f_teid := dict(decode_elements(value)).get(IE.F_TEID)):
            size = 4 if f_teid[0] & 1 else 16
            if len(f_teid) < 5 + size:
                raise MalformedError("an F-TEID is cut short")
            return str(ip_address(f_teid[5 : 5 + size]))
    return None


def _first_flag(message: Message, element_type: IE) -> bool:
    return bool(int.from_bytes((message.find(element_type) or b"")[:1]) & 1)


def cause_of(message: Message) -> int:
    return _integer(message, IE.CAUSE, start=0, end=1)


def sender_seid_of(message: Message) -> int:
    """The sender's name for the session, from its F-SEID. The header holds the receiver's."""
    return _integer(message, IE.F_SEID, start=1, end=9)


def recovery_time_stamp_of(message: Message) -> int:
    return _integer(message, IE.RECOVERY_TIME_STAMP, start=0, end=4)


def _integer(message: Message, element_type: IE, *, start: int, end: int) -> int:
    # Later releases may lengthen an IE, so extra octets are no fault.
    value = message.require(element_type)
    if len(value) < end:
        raise MalformedError(f"{element_type.name} has {len(value)} octets, and needs {end}")
    return int.from_bytes(value[start:end])
