"""`weald tree`."""

import argparse

import weald
from weald.cli.fitting import add_learner_arguments, run_learner
from weald.settings.tree import TreeOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_learner_arguments(parser, TreeOptions)


def run(arguments: argparse.Namespace) -> None:
    run_learner(arguments, weald.tree, TreeOptions)
