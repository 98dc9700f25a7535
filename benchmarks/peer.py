"""Recall control beside MAPIE's, on the same simulated arrays."""

import numpy as np
from mapie.risk_control import MultiLabelClassificationController
from speed import simulated
from tables import markdown, peak_bytes, seconds

import confgen


def sections(docs):
    lines = [
        [
            "examples",
            "confgen",
            "its peak",
            "MAPIE",
            "its peak",
            "times faster",
            "lowest score kept",
        ]
    ]
    for examples in (10**3, 10**4, 10**5, 10**6):
        scores, labels, _ = simulated(examples)
        labels[~labels.any(axis=1), 0] = 1  # MAPIE refuses an example with nothing to recall.
        cuts = {}

        def ours(scores=scores, labels=labels, cuts=cuts):
            samples = confgen.Samples(scores, labels)
            cuts["ours"] = -confgen.calibrate(
                samples, 0.9, select="cover", require="recall"
            ).threshold

        def theirs(scores=scores, labels=labels, cuts=cuts):
            controller = MultiLabelClassificationController(
                predict_function=lambda x: x, risk="recall", method="crc", target_level=0.9
            )
            controller.calibrate(scores, labels)
            cuts["theirs"] = float(np.ravel(controller.best_predict_param)[0])

        took = seconds(ours, 5 if examples > 10**4 else 30)
        line = [f"{examples:,}", f"{took * 1000:,.1f} ms", f"{peak_bytes(ours) / 1e6:,.1f} MB"]
        if examples > 10**5:
            lines.append([*line, "–", "–", "–", f"{cuts['ours']:.5f}"])
            continue
        other, peak = seconds(theirs, 1), peak_bytes(theirs)
        line += [f"{other * 1000:,.0f} ms", f"{peak / 1e6:,.0f} MB", f"{other / took:,.0f}"]
        lines.append([*line, f"{cuts['ours']:.5f} against {cuts['theirs']:.2f}"])
    return {"peer": markdown(lines)}
