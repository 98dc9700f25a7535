"""A gateway's status as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

_COUNTERS = {
    "requests": "Requests.",
    "in_full": "Requests that ran in full.",
    "unanswered": "Requests whose calls failed, or whose client left.",
    "calls": "Samples and scorers' calls, with those of full runs.",
    "full_calls": "Calls that the answered requests would have taken without confgen.",
    "cost": "Money spent, with that of full runs.",
    "full_cost": "What the answered requests would have cost without confgen.",
    "tested": "Early answers that were checked against their full run.",
    "same": "Checks that found the same answer.",
    "alarms": "Events: a change of model or of traffic, or a crash.",
}
_GAUGES = {
    "saving": "1 once requests may stop early, and 0 while it is learning.",
    "gamma": "The share of the answers that is promised to be the full run's.",
    "examples": "Full runs by which the plan is chosen.",
    "agreement": "The estimated share of the requests that got their full run's answer.",
    "calls_saved": "Calls saved, net of full runs.",
    "cost_saved": "Money saved, net of full runs.",
}


@dataclass(frozen=True)
class _Collector:
    status: Mapping[str, Any]

    def collect(self) -> Iterator[Metric]:
        processes = [
            one
            | {"saving": one["state"] == "saving", "gamma": self.status["gamma"]}
            | {"alarms": one["events"]}
            for one in self.status["processes"]
        ]
        for kind, names in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, meaning in names.items():
                family = kind(f"confgen_{name}", meaning, labels=["process"])
                for one in processes:
                    if one[name] is not None:
                        family.add_metric([one["id"]], one[name])
                yield family
        labels = ["process", "stage"]
        reached = CounterMetricFamily("confgen_reached", "Requests that got there.", labels=labels)
        labels = ["process", "name", "currency"]
        info = GaugeMetricFamily("confgen_process_info", "What a process is.", labels=labels)
        for one in processes:
            info.add_metric([one["id"], one["name"], one["currency"] or ""], 1)
            for stage, count in one["reached"].items():
                reached.add_metric([one["id"], stage], count)
        meaning = "Requests that were relayed once, outside the promise."
        relayed = CounterMetricFamily("confgen_relayed", meaning, labels=["reason"])
        for reason, count in self.status["relayed"].items():
            relayed.add_metric([reason], count)
        yield from (reached, info, relayed)


def metrics(status: Mapping[str, Any]) -> bytes:
    return generate_latest(_Collector(status))
