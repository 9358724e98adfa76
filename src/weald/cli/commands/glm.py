"""`weald glm`."""

import argparse

from weald.api.glm import glm
from weald.cli.fitting import add_learner_arguments, run_learner
from weald.settings.glm import GlmOptions

HELP = "Fit a linear, logistic, Poisson or multinomial regression, stepwise if asked."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_learner_arguments(parser, GlmOptions)


def run(arguments: argparse.Namespace) -> None:
    run_learner(arguments, glm, GlmOptions)
