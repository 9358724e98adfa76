"""`weald evaluate`."""

import argparse

from weald.api.model import load
from weald.cli.fitting import DATA_HELP, show
from weald.cli.flags import add_settings, given_settings
from weald.data.table import to_table
from weald.settings.evaluation import EvaluationSettings
from weald.settings.reading import Reading

HELP = "Score a saved model on rows whose outcome is known."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a saved model")
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_settings(parser, EvaluationSettings)
    add_settings(parser, Reading, "reading the file")


def run(arguments: argparse.Namespace) -> None:
    model = load(arguments.model)
    table = to_table(arguments.data, Reading.from_keywords(given_settings(arguments, Reading)))
    show(model.evaluate(table, **given_settings(arguments, EvaluationSettings)), arguments)
