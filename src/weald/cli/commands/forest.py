"""`weald forest`."""

import argparse

import weald
from weald.cli.fitting import add_learner_arguments, run_learner
from weald.settings.forest import ForestOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_learner_arguments(parser, ForestOptions)


def run(arguments: argparse.Namespace) -> None:
    run_learner(arguments, weald.forest, ForestOptions)
