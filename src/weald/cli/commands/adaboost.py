"""`weald adaboost`."""

import argparse

import weald
from weald.cli.fitting import add_learner_arguments, run_learner
from weald.settings.adaboost import AdaBoostOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_learner_arguments(parser, AdaBoostOptions)


def run(arguments: argparse.Namespace) -> None:
    run_learner(arguments, weald.adaboost, AdaBoostOptions)
