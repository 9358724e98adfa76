"""`weald predict`."""

import argparse
from typing import Any

from weald.api.model import load
from weald.cli.fitting import DATA_HELP, check_outputs
from weald.cli.flags import add_settings, given_settings
from weald.data.table import to_table
from weald.data.writers import write_table, writer_for
from weald.settings.reading import NewRows

HELP = "Predict with a saved model: a row out for each row in, in the same order."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a saved model")
    parser.add_argument("data", help=DATA_HELP)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="a .csv, .tsv, .csv.gz, .parquet, .xlsx or .dta file (default: CSV on standard output)",
    )
    parser.add_argument(
        "--keep", nargs="*", metavar="NAME", help="columns to copy to the output; with no names, all of them"
    )
    parser.add_argument("--n-estimators", type=int, metavar="N", help="use only the first N rounds")
    parser.add_argument("--n-jobs", type=int, metavar="N", help="threads to use")
    add_settings(parser, NewRows, "reading the file")


def run(arguments: argparse.Namespace) -> None:
    check_outputs([arguments.output], [arguments.model, arguments.data])
    writer_for(arguments.output)  # An unknown format is refused before the work.
    model = load(arguments.model)
    model.n_jobs = arguments.n_jobs
    table = to_table(arguments.data, NewRows.from_keywords(given_settings(arguments, NewRows)))
    raw = model.predict_raw(table, n_estimators=arguments.n_estimators)
    new: dict[str, Any] = {"prediction": model._predictions(raw)}
    if model.classes is not None:
        new |= {
            f"probability_{label}": p
            for label, p in zip(model.classes, model._probabilities(raw).T, strict=True)
        }
    write_table(arguments.output, new, table, table.names if arguments.keep == [] else arguments.keep or [])
