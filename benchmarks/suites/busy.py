"""How much a fit on every core slows when another process keeps one of them busy."""

import subprocess
import sys
from functools import partial

from benchmarks.boosters import BOOSTERS, Work
from benchmarks.harness import print_header, print_row, race, wanted
from benchmarks.suites.boosting import CASES


def run(arguments):
    print_header("seconds when busy (and times when quiet)", *BOOSTERS)
    for case, (load, trees, leaves, learning_rate) in CASES.items():
        if not wanted(case, arguments):
            continue
        X, y, _, _ = load()
        # A fifth of the trees, because some libraries slow a hundredfold.
        work = Work(trees // 5, leaves, max(arguments.threads), learning_rate)
        fits = {name: partial(fit, X, y, work) for name, fit in BOOSTERS.items()}
        BOOSTERS["weald"](X[:5000], y[:5000], work)  # Load the kernels.
        quiet, _ = race(fits, arguments.repeats, long=2)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
            try:
                busy, _ = race(fits, arguments.repeats, long=2)
            finally:
                rival.kill()
        print_row(case, *(f"{busy[name]:.3g} ({busy[name] / quiet[name]:.1f}x)" for name in fits))
