"""The peak memory of a boosted fit, and the time that the command takes from start to finish."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time

import psutil

from benchmarks import datasets
from benchmarks.boosters import BOOSTERS, Work
from benchmarks.harness import print_header, print_row, race, wanted

CASES = {
    "synthetic 1M × 28": (datasets.synthetic, 1_000_000),
    "flights": (datasets.real, "flights"),
    "weather_aus": (datasets.real, "weather_aus"),
}


def megabytes_of_a_fit(case, library):
    """The rise in resident memory over a process that holds the data and has loaded the library."""
    load, argument = CASES[case]
    X, y = load(argument)
    BOOSTERS[library](X[:3000], y[:3000], Work(5, 31, 2))
    process = psutil.Process()
    before = peak = process.memory_info().rss
    fit = threading.Thread(target=BOOSTERS[library], args=(X, y, Work(10, 31, 2)))
    fit.start()
    while fit.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.001)
    return round((peak - before) / 1e6)


def run(arguments):
    print_header("megabytes added by a fit", "weald", "LightGBM")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in (case for case in CASES if wanted(case, arguments)):
            print_row(
                case, *(pool.apply(megabytes_of_a_fit, (case, library)) for library in ("weald", "LightGBM"))
            )

    with tempfile.TemporaryDirectory() as empty_cache:
        words = [sys.executable, "-m", "weald", "boost", "example:hitters", "--y", "Salary"]
        environment = os.environ | {"NUMBA_CACHE_DIR": empty_cache}
        command = {"weald": lambda: subprocess.run(words, env=environment, check=True, capture_output=True)}
        print()
        print_header("seconds", "the very first time", "afterwards")
        print_row("`weald boost example:hitters --y Salary`", *(race(command, n)[0]["weald"] for n in (1, 5)))
