"""What tests share: the optional folder of outside data, and running the command."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from weald.cli.main import main

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"


def shared(relative):
    """A path among the outside data and reference results. The test is skipped without them."""
    if not (SHARED / relative).exists():
        pytest.skip(f"needs the outside data in ../shared/{relative}")
    return SHARED / relative


def shared_json(relative):
    return json.loads(shared(relative).read_text())


def run_command(capsys, *words):
    try:
        status = main([str(word) for word in words])
    except SystemExit as stop:
        status = stop.code
    printed = capsys.readouterr()
    return SimpleNamespace(status=status, out=printed.out, err=printed.err)
