"""Run benchmark suites and print their tables as Markdown."""

import argparse
import importlib
import pkgutil

from benchmarks import suites
from benchmarks.harness import describe_machine

names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(names)} (default: all)")
parser.add_argument(
    "--only", nargs="+", default=[], metavar="CASE", help="only cases whose names contain these"
)
parser.add_argument("--repeats", type=int, default=3, help="timings of each contender; the fastest counts")
parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="for the suites that vary them")
parser.add_argument("--search", action="store_true", help="look again for each library's fastest settings")
arguments = parser.parse_args()

print(describe_machine())
for name in arguments.suites or names:
    if name not in names:
        parser.error(f"there is no suite {name!r}")
    print(f"\n## {name}\n")
    importlib.import_module(f"{suites.__name__}.{name}").run(arguments)
