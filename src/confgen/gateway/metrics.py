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
    "capped": "Requests that the daily cap kept to one call.",
    "abandoned": "Calls that were begun and not waited for.",
    "calls": "Samples and scorers' calls, with those of full runs.",
    "full_calls": "Calls that the answered requests would have taken without confgen.",
    "cost": "Money spent, with that of full runs.",
    "full_cost": "What the answered requests would have cost without confgen.",
    "tested": "Early answers that were checked against their full run.",
    "same": "Checks that found the same answer.",
    "alarms": "Events: a change of model or of traffic, or a crash.",
}
_GAUGES = {
    "saving": "1 once requests may stop early, and 0 while it is learning or in shadow mode.",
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
            | {"saving": bool(one["promise"]), "gamma": self.status["gamma"]}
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
        yield from (reached, info, relayed, *self._of_the_whole())

    def _of_the_whole(self) -> Iterator[Metric]:
        status, cap = self.status, self.status["cap"] or {}
        meaning = "1 for each stage that is failing. `last` says whether requests fail with it."
        failing = GaugeMetricFamily("confgen_stage_failing", meaning, labels=["stage", "last"])
        for one in status["failing"]:
            failing.add_metric([one["stage"], str(one["is_last"]).lower()], 1)
        meaning = "Money saved in all, estimated, also by processes that are gone."
        saved = GaugeMetricFamily("confgen_saved", meaning, labels=["currency"])
        for currency, own in status["totals"]["money"].items():
            saved.add_metric([currency], own["saved"])
        yield from (failing, saved)
        for name, meaning, value in (
            ("store_failing", "1 while nothing can be stored.", bool(status["store_fault"])),
            ("replicas", "Replicas that were heard from of late.", len(status["replicas"])),
            (
                "cap_reached",
                "1 while the daily cap keeps requests to one call.",
                cap.get("reached"),
            ),
            ("extra_cost_today", "Today's net spending beyond one call each.", cap.get("spent")),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"confgen_{name}", meaning, value)


def metrics(status: Mapping[str, Any]) -> bytes:
    return generate_latest(_Collector(status))
