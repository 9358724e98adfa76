"""The `weald` command: choosing a subcommand, and turning errors into messages."""

import argparse
import importlib
import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence

from weald import __version__
from weald.api.large import on_cluster
from weald.cli import commands
from weald.errors import WealdError, suggestion

_BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141
_ON_A_CLUSTER = ("boost", "forest", "propensity", "compare", "tune", "predict")


def main(words: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            _run(list(sys.argv[1:] if words is None else words))
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
        return _PIPE_CLOSED
    except (WealdError, OSError, MemoryError) as error:
        print(f"weald: error: {error or 'out of memory'}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("weald: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0


def _run(words: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="weald", description="Tree-based statistical learning.")
    parser.add_argument("--version", action="version", version=f"weald {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    flags: list[str] = []
    for name in [words[0]] if words and words[0] in names else names:
        command = importlib.import_module(f"{commands.__name__}.{name}")
        subparser = subparsers.add_parser(
            name, help=command.HELP, description=command.HELP, allow_abbrev=False
        )
        command.add_arguments(subparser)
        if name in _ON_A_CLUSTER:
            _add_cluster_arguments(subparser)
        subparser.set_defaults(run=command.run)
        flags += subparser._option_string_actions
    arguments, unknown = parser.parse_known_args(words or ["--help"])
    if unknown:
        raise WealdError(f"{unknown[0]!r} is not an option here.{suggestion(unknown[0], flags)}")
    with on_cluster(getattr(arguments, "scheduler", None), getattr(arguments, "workers", None)):
        arguments.run(arguments)


def _add_cluster_arguments(parser: argparse.ArgumentParser) -> None:
    either = parser.add_argument_group("a Dask cluster").add_mutually_exclusive_group()
    either.add_argument("--scheduler", metavar="ADDRESS", help="work on the cluster of this scheduler")
    either.add_argument("--workers", type=int, metavar="N", help="start N workers here, on loopback only")
