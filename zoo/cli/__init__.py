"""The ``dgl-gt`` command. Each subcommand imports what it needs when it runs, so that ``--help`` is quick."""

import os
import signal
import sys

import typer

from zoo.cli import commands
from zoo.cli.mistakes import message_for_user
from zoo.cli.sweep import figures, sweep
from zoo.cli.tune import tune

app = typer.Typer(
    help="Graph transformers that train on a small sample of a graph and run on the whole graph.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(commands.list_names)
for command in (commands.doctor, commands.info, commands.train, commands.evaluate, commands.predict):
    app.command()(command)
for command in (commands.explain, tune, sweep, figures):
    app.command()(command)


def main() -> None:
    """Run the command. What a user can mend ends in one message and the exit status 1, and a bug in a traceback."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for torch's own large tensors
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except Exception as error:
        if (message := message_for_user(error)) is None:
            raise
        sys.exit(f"Error: {message}")
