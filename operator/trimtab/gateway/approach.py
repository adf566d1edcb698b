"""How a replica gets to speak to one pod from the stable address.

A Service lends its address to what the gateway sends only within a flow that the other side began. Open5GS
can be made to begin one: it keeps a peer's Node ID and the source of its messages as that peer's addresses,
for good, and sends to each in turn. So the replica knocks from its own address in the name of a second
Service, and then through the second Service in the name of the first. The peer that results has only
addresses that outlive the replica.

A UPF that answers every knock at its source is called from the replica's own address, unless it calls first.
"""

import time

from trimtab.gateway.node import Face, Node
from trimtab.gateway.state import Tenant
from trimtab.pfcp.endpoint import Address
from trimtab.pfcp.messages import PORT, Message, MessageType, encode

KNOCKS = 3


class Approach:
    def __init__(self, node: Node, tenant: Tenant) -> None:
        self._node = node
        self._tenant = tenant
        self._began_s = time.monotonic()
        self._behind_second: Address | None = None
        self._answers = 0 if node.second else KNOCKS
        """To the last knocks, at their source."""

    @property
    def face(self) -> Face:
        return self._node.direct if self._tenant.called_since_s is None else self._node.front

    @property
    def open(self) -> bool:
        node, tenant = self._node, self._tenant
        if tenant.called_since_s is not None:
            return tenant.home == node.direct.source
        if node.direct is node.front:
            return True
        # A new pod may be about to call, unless it is known that the pods of this pool do not.
        late = time.monotonic() - self._began_s > node.timing.peer_heartbeat_s
        known = (each.home and each.called_since_s is None for each in node.state.tenants.values())
        return self._plain and (late or any(known))

    @property
    def _plain(self) -> bool:
        return self._answers >= KNOCKS and self._behind_second is None

    def send(self, datagram: bytes) -> None:
        if self._tenant.home == self._node.direct.source or self.face is self._node.direct:
            self.face.port.send(datagram, (self._tenant.member.ip, self._tenant.port))

    def knock(self) -> None:
        node = self._node
        if node.second is None or (self.face is node.direct and self._plain):
            return
        self._answers = 0
        for _ in range(KNOCKS):
            node.direct.port.send(self._setup(node.second), (self._tenant.member.ip, PORT))
            if self._behind_second:
                node.second.port.send(self._setup(node.front), self._behind_second)

    def hear(self, message: Message, source: Address, face: Face) -> bool:
        """Whether that has opened a way."""
        node, tenant = self._node, self._tenant
        if face is node.direct:
            self._answers += message.type == MessageType.ASSOCIATION_SETUP_RESPONSE
            return self._answers == KNOCKS and tenant.home != node.direct.source and self.open
        if face is node.second:
            before, self._behind_second = self._behind_second, source
            return before is None and not self.open
        if tenant.called_since_s is None:
            tenant.called_since_s = 0 if tenant.home is None else int(time.time()) + 1
        elif (tenant.home, tenant.port) == (node.direct.source, source[1]):
            return False
        tenant.home, tenant.port = node.direct.source, source[1]
        node.journal.touch()
        return True

    def _setup(self, named: Face) -> bytes:
        found = [named.node_id, self._node.stamp_for(self._tenant)]
        return encode(Message(MessageType.ASSOCIATION_SETUP_REQUEST, found, None, next(self._node.sequences)))
