"""Timing contenders side by side, and printing the results."""

import os
import platform
import time
from importlib import metadata

PACKAGES = (
    "weald numba lightgbm xgboost-cpu scikit-learn hessboost catboost chimeraboost ydf scikit-learn-intelex"
)


def race(contenders, repeats, long=20.0):
    """Each callable's fastest wall time and last result. They take turns, so drift hits all alike.

    A run of over `long` seconds is not repeated. Warm up anything that compiles before calling this.
    """
    seconds, results = {}, {}
    for _ in range(repeats):
        for name, contender in contenders.items():
            if seconds.get(name, 0) < long:
                start = time.perf_counter()
                results[name] = contender()
                seconds[name] = min(seconds.get(name, float("inf")), time.perf_counter() - start)
    return seconds, results


def with_ratios(seconds):
    """Table cells for weald's time, which comes first, and for each peer's with its ratio to that."""
    ours, *peers = seconds.values()
    return [f"{ours:.3g}", *(f"{peer:.3g} ({peer / ours:.1f}x)" for peer in peers)]


def wanted(case, arguments):
    return not arguments.only or any(word in case for word in arguments.only)


def print_header(*cells):
    print_row(*cells)
    print("|---|" + "--:|" * (len(cells) - 1))


def print_row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def describe_machine():
    from llvmlite import binding

    installed = {
        package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()
    }
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES.split() if name in installed)
    processor = f"{binding.get_host_cpu_name()}, {os.cpu_count()} cores"
    return f"{processor}; {platform.system()}; Python {platform.python_version()}; {versions}"
