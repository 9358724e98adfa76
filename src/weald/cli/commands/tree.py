"""`weald tree`."""

import argparse

import weald
from weald.cli.fitting import add_learner_arguments, run_learner
from weald.settings.tree import TreeOptions

HELP = "Grow a classification or regression tree, and prune it by cross-validation."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_learner_arguments(parser, TreeOptions)


def run(arguments: argparse.Namespace) -> None:
    run_learner(arguments, weald.tree, TreeOptions)
