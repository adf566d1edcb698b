"""Which of the operator's pods wrote what, by the API server's own audit log."""

import json
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.programs import run

POLICY = Path(__file__).with_name("audit-policy.yaml")
_POD = "authentication.kubernetes.io/pod-name"


def _entries(cluster):
    # The last line may be half written.
    return [json.loads(line) for line in run(*cluster.read_audit_log).stdout.split("\n")[:-1]]


def _writes(cluster):
    """Those accepted, in the order that they arrived: the entry, its pod, and the Lease's holder."""
    holder = None
    accepted = (each for each in _entries(cluster) if each["responseStatus"]["code"] < 300)
    for entry in sorted(accepted, key=lambda each: each["requestReceivedTimestamp"]):
        target, (pod,) = entry["objectRef"], entry["user"]["extra"].get(_POD, ["a token of no pod"])
        if (target["resource"], target.get("name")) == ("leases", "trimtab-operator"):
            holder = pod
        else:
            yield entry, pod, holder


def writers(cluster):
    return {pod for _, pod, _ in _writes(cluster)}


@contextmanager
def one_writer(cluster):
    """Fails if a pod writes anything after another has taken the Lease."""
    earlier = {entry["auditID"] for entry in _entries(cluster)}
    yield
    usurped = [
        f"{pod}, not {holder}: {entry['verb']} {entry['requestURI']}"
        for entry, pod, holder in _writes(cluster)
        if pod != holder and entry["auditID"] not in earlier
    ]
    assert not usurped, usurped
