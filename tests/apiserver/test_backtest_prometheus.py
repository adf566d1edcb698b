"""`trimtab backtest --prometheus` against a real Prometheus. It needs no API server."""

import json
import re
from datetime import UTC, datetime

import pytest
import requests

from tests.command_line import refusal, trimtab
from tests.prometheus_history import END_S, url  # noqa: F401
from trimtab.history import read_history
from trimtab.outbound import Address

END = datetime.fromtimestamp(END_S, UTC).isoformat()
SCALER = """
kind: UPFScaler
metadata: {name: upf, namespace: core}
spec:
  scaleTargetRef: {name: upf}
  maxReplicas: 100
  sessionsPerPod: 200
  metrics: {profile: open5gs}
  drain: {method: label}
  policy: {algorithm: erlang}
"""


def test_a_range_past_prometheus_limit_is_read_whole(url):  # noqa: F811
    whole = {"query": "vector(1)", "start": END_S - 25_000 * 60, "end": END_S, "step": 60}
    assert "11,000" in requests.get(f"{url}/api/v1/query_range", whole, timeout=30).text
    trace = read_history(Address(url=url), "vector(time())", end_s=END_S, duration_s=25_000 * 60, step_s=60)
    assert trace.values.tolist() == list(range(END_S - 25_000 * 60, END_S + 1, 60))


def test_the_scalers_own_metrics_give_the_arrivals_and_the_holding_time(url, tmp_path):  # noqa: F811
    (tmp_path / "scaler.yaml").write_text(SCALER)
    options = ("--prometheus", url, "--scaler", tmp_path / "scaler.yaml", "--days", 0.125, "--end", END)
    status, out, err = trimtab("backtest", *options)
    assert status == 0, err
    assert float(re.search(r"holding time of (\d+) s", out)[1]) == pytest.approx(300, abs=3)
    floor = json.loads(trimtab("backtest", *options, "--json").out)["floor_pod_hours"]
    assert floor == pytest.approx(3 * 3000 / 200, rel=0.07)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("fivegs_upffunction_upf_sessionnbr", "several series"),
        ("no_such_metric", "has no data"),
        ("vector(0 / 0)", "has no data"),
        ("vector(-1)", "negative"),
        ("sum(", "check the PromQL"),
    ],
)
def test_a_query_that_gives_no_rate_is_refused_with_its_cause(url, query, cause):  # noqa: F811
    assert cause in refusal("backtest", "--prometheus", url, "--query", query, "--days", 1)
