"""The `demur` command. Commands import what they need only when they run, so that `--help` is quick."""

import logging
import sys

import typer
from pydantic import ValidationError

from demur.cli import calibrate, compile, evaluate, history, import_, predict, rank, serve, train, verdicts
from demur.errors import DemurError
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


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        print(level + self.format(record), file=sys.stderr)  # looked up each time, as progress bars replace it


def main(args: list[str] | None = None) -> None:
    log, handler = logging.getLogger("demur"), _ToStandardError()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        app(args, prog_name="demur")
    except (DemurError, OSError, ValidationError) as error:
        log.error("%s", explain(error) if isinstance(error, ValidationError) else error)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
