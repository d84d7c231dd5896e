"""The `demur` command. Commands import what they need only when they run, so that `--help` is quick."""

import logging
import re
import sys
from itertools import pairwise

import typer
from pydantic import ValidationError

from demur.cli import (
    backup,
    calibrate,
    compile,
    evaluate,
    examples,
    history,
    import_,
    predict,
    rank,
    serve,
    train,
    verdicts,
)
from demur.errors import DemurError
from demur.review.location import is_connection_string
from demur.values import explain

app = typer.Typer(
    help="Serve an image classifier that says how unsure it is, and abstains when a person should look.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(serve.serve)
app.command("import")(import_.import_checkpoint)
app.command()(train.train)
app.command("compile")(compile.compile_model)
app.command()(calibrate.calibrate)
app.command()(history.history)
app.command()(history.rollback)
app.command()(evaluate.evaluate)
app.command()(predict.predict)
app.command()(rank.rank)
app.command()(verdicts.verdicts)
app.command()(backup.backup)
app.command()(backup.restore)
app.command()(examples.examples)


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        print(level + self.format(record), file=sys.stderr)  # looked up each time, as progress bars replace it


def _keep_passwords_out_of_errors(args: list[str]) -> None:
    """An error about an argument quotes it. And a shell makes two of `host=db password=secret`."""
    if args and is_connection_string(args[0]):
        raise DemurError("Give a command first, such as `demur serve --database`.")
    if any(is_connection_string(first) and re.match(r"\w+=", second) for first, second in pairwise(args)):
        raise DemurError("Put the connection string in quotes, as one argument.")


def main(args: list[str] | None = None) -> None:
    log, handler = logging.getLogger("demur"), _ToStandardError()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        _keep_passwords_out_of_errors(sys.argv[1:] if args is None else args)
        app(args, prog_name="demur")
    except (DemurError, OSError, ValidationError) as error:
        log.error("%s", explain(error) if isinstance(error, ValidationError) else error)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
