"""`weald glm`."""

import argparse

import weald
from weald.cli.fitting import add_learner_arguments, run_learner
from weald.settings.glm import GlmOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_learner_arguments(parser, GlmOptions)


def run(arguments: argparse.Namespace) -> None:
    run_learner(arguments, weald.glm, GlmOptions)
