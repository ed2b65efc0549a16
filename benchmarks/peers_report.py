"""The tables and the plot of peers.py."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from common import header, row

Trials = list[dict[str, Any]]
OURS = "n2v"
STYLES = {
    OURS: {"color": "#cf222e", "linewidth": 2.5, "marker": "o"},
    "n2v 0.3.3": {"color": "#0969da", "marker": "."},
    "CAREamics N2V": {"color": "#1a7f37", "marker": "."},
    "CAREamics N2V2": {"color": "#9a6700", "marker": "."},
    "BM3D": {"color": "black", "linestyle": "--", "linewidth": 1},
    "Gaussian filter": {"color": "grey", "linestyle": ":", "linewidth": 1.5},
}


def _grouped(trials: Trials) -> dict[str, dict[str, Trials]]:
    cases: dict[str, dict[str, Trials]] = {}
    for trial in trials:
        cases.setdefault(trial["case"], {tool: [] for tool in STYLES})[trial["tool"]].append(trial)
    return {case: {tool: runs for tool, runs in tools.items() if runs} for case, tools in cases.items()}


def _scores(runs: Trials) -> dict[int, list[float]]:
    """For each training time, the PSNR of each seed."""
    scores: dict[int, list[float]] = {}
    for seconds, score in sorted(point for run in runs for point in run["curve"]):
        scores.setdefault(seconds, []).append(score)
    return scores


def tables(trials: Trials) -> None:
    header("case", "tool", "seeds", "at 60 s", "best (at)", "start-up (s)", "megapixels/s", "peak MB")
    for case, tools in _grouped(trials).items():
        for tool, runs in tools.items():
            scores = _scores(runs)
            best = max(scores, key=lambda seconds: max(scores[seconds]))
            if best == 0:
                row(case, tool, "", "", scores[0][0], "", "", "")
                continue
            minute = scores.get(60, [np.nan])
            spread = f" ± {np.ptp(minute) / 2:.2f}" if len(minute) > 1 else ""
            start_up, speed, memory = (np.median([r[k] for r in runs]) for k in ("start_up", "megapixels", "megabytes"))
            at_best = f"{max(scores[best]):.2f} ({best} s)"
            row(
                case,
                tool,
                len(runs),
                f"{np.mean(minute):.2f}{spread}",
                at_best,
                f"{start_up:.1f}",
                speed,
                round(memory),
            )
    header("case", "the peers' best", "they trained for", "every seed of ours passes it at", "we lose to")
    for case, tools in _grouped(trials).items():
        ours, others = _scores(tools.get(OURS, [])), {t: _scores(runs) for t, runs in tools.items() if t != OURS}
        peers = [(max(found), seconds) for s in others.values() for seconds, found in s.items() if seconds]
        if ours and peers:
            passed = next((f"{seconds} s" for seconds, found in ours.items() if min(found) >= max(peers)[0]), "never")
            ahead = [tool for tool, s in others.items() if max(map(max, s.values())) > np.mean(ours[max(ours)])]
            trained = max(seconds for _, seconds in peers)
            row(case, "{:.2f} ({} s)".format(*max(peers)), f"{trained} s", passed, ", ".join(ahead) or "none")


def plot(trials: Trials, path: Path) -> None:
    from matplotlib.figure import Figure

    cases = list(_grouped(trials).items())[:3]
    figure = Figure(figsize=(3.7 * len(cases), 3.9), layout="constrained")
    for (case, tools), panel in zip(cases, figure.subplots(1, len(cases), squeeze=False)[0], strict=True):
        for tool, runs in tools.items():
            scores = _scores(runs)
            if list(scores) == [0]:
                panel.axhline(scores[0][0], label=f"{tool}, tuned on the truth", **STYLES[tool])
                continue
            panel.plot(list(scores), [np.mean(found) for found in scores.values()], label=tool, **STYLES[tool])
            low, high = ([pick(found) for found in scores.values()] for pick in (min, max))
            panel.fill_between(list(scores), low, high, color=STYLES[tool]["color"], alpha=0.2, linewidth=0)
        best = sorted(max(map(max, _scores(runs).values())) for runs in tools.values())
        panel.set(title=case, xlabel="training time (s)", ylim=(best[0] - 3, best[-1] + 0.5))
        panel.set_xscale("symlog", linthresh=2, linscale=0.5)
        panel.set_xlim(-0.4, 800)
        ticks = (0, 2, 10, 60, 240, 600)
        panel.set_xticks(ticks, [str(n) for n in ticks])
    figure.axes[0].set_ylabel("PSNR (dB)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, fontsize=9)
    figure.savefig(path, dpi=100)
