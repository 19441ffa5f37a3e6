"""The `feedline` command. Each subcommand is one function, in the module of its name."""

import functools
import io
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from feedline import FeedlineError, __version__
from feedline.cli import cache, check, convert, demo, head, inspect, profile, terminal, verify, warm

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def main(args: Sequence[str] | None = None) -> None:
    """Run a command, and exit: with 0 for success, 1 for a problem found, 2 for a wrong call."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(args, prog_name="feedline")


def _print_version(wanted: bool) -> None:
    if wanted:
        terminal.say(f"feedline {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Look into data files, convert them, and check and profile the pipelines that read them."""


def _reporting(command: Callable[..., None]) -> Callable[..., None]:
    """`command`, with its errors printed as messages and turned into an exit status."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except BrokenPipeError:  # As under `| head`. Typer ends quietly.
            raise
        except (FeedlineError, OSError) as error:
            terminal.complain(error)
            raise typer.Exit(2 if isinstance(error, terminal.WrongCall) else 1) from None

    return run


for _command in (
    demo.demo,
    inspect.inspect,
    head.head,
    verify.verify,
    convert.convert,
    check.check,
    profile.profile,
    warm.warm,
    cache.cache,
):
    app.command()(_reporting(_command))
