"""Test loss with every library at its defaults.

The peers take over half an hour. If WEALD_PEER_RESULTS names a file, their results are kept there and reused.
"""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import defaults
from benchmarks.harness import print_header, print_row, wanted

PEERS = {"catboost": defaults.catboost, "chimeraboost": defaults.chimeraboost, "lightgbm": defaults.lightgbm}
OURS = {"default": defaults.weald_with(), "fast": defaults.weald_with(effort="fast")}
RIVALS = [("default", "catboost"), ("default", "chimeraboost"), ("default", "lightgbm"), ("fast", "lightgbm")]


def peer_result(library, name):
    store = os.environ.get("WEALD_PEER_RESULTS")
    lines = Path(store).read_text().splitlines() if store and Path(store).exists() else []
    for result in map(json.loads, lines):
        if (result.pop("library"), result.pop("set")) == (library, name):
            return result
    if library == "chimeraboost":  # It compiles kernels too.
        defaults.score(PEERS[library], defaults.splits(name)[0])
    result = defaults.mean_score(PEERS[library], name)
    if store:
        with Path(store).open("a") as file:
            print(json.dumps({"library": library, "set": name} | result), file=file)
    return result


def run(arguments):
    warnings.simplefilter("ignore")
    defaults.score(OURS["fast"], defaults.splits("spam")[0])  # Load the kernels.
    defaults.score(OURS["default"], defaults.splits("heart")[0])
    groups = {}
    for title, names in (("Tuned on", defaults.TUNED_ON), ("Kept aside", defaults.KEPT_ASIDE)):
        print_header(title, "loss", "seconds", *(f"{ours} against {peer}" for ours, peer in RIVALS))
        groups[title] = [_row(name) for name in names.split() if wanted(name, arguments)]
        print()
    groups["All"] = [results for group in groups.values() for results in group]
    print_header("sets", "comparison", "lower loss on", "median loss", "speed, geometric mean", "faster on")
    for title, group in groups.items():
        for ours, peer in RIVALS if group else ():
            losses, speeds = np.array([_ratios(results, ours, peer) for results in group]).T
            print_row(
                title,
                f"{ours} against {peer}",
                f"{np.sum(losses < 1)} of {len(group)}",
                f"{np.median(losses) - 1:+.1%}",
                f"{np.exp(np.mean(np.log(speeds))):.2g}x",
                f"{np.sum(speeds > 1)} of {len(group)}",
            )
    print()
    _print_calibration(groups["All"])


def _row(name):
    results = {label: defaults.mean_score(build, name) for label, build in OURS.items()}
    results |= {library: peer_result(library, name) for library in PEERS}
    ratios = [_ratios(results, ours, peer) for ours, peer in RIVALS]
    own = results["default"]
    print_row(
        name,
        f"{own['loss']:.5g}",
        own["seconds"],
        *(f"{loss - 1:+.1%}, {speed:.2g}x" for loss, speed in ratios),
    )
    return results


def _ratios(results, ours, peer):
    return results[ours]["loss"] / results[peer]["loss"], results[peer]["seconds"] / results[ours]["seconds"]


def _print_calibration(sets):
    print_header("confidence minus accuracy", "mean", "mean size")
    for library in ("default", *PEERS):
        gaps = pd.Series([results[library].get("overconfidence") for results in sets], dtype=float)
        print_row(library, f"{gaps.mean():+.1%}", f"{gaps.abs().mean():.1%}")
    coverage = pd.Series([results["default"].get("coverage") for results in sets], dtype=float).dropna()
    print(
        f"\n90% intervals covered {coverage.mean():.1%} over {len(coverage)} sets "
        f"({coverage.min():.1%} to {coverage.max():.1%})."
    )
