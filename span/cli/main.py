"""The entry point. Exit status 0: fine. 1: a finding. 2: bad usage or bad input."""

import copy
import importlib
import os
import pkgutil
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import click

import span
from span.cli import commands
from span.cli.destinations import check_destinations
from span.cli.output import BAD_INPUT, FINDING
from span.cli.process import INTERRUPTED, prepare_streams, stop_on_interrupt
from span.support.quoting import printable

_BROKEN_PIPE = 141


class _Commands(click.Group):
    """Imports a subcommand when it is asked for, and turns errors into a message and a status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return _guarded(importlib.import_module(f"{commands.__name__}.{cmd_name}").command)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                with warnings.catch_warnings():
                    warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
                    return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except span.SpanError as error:
            _fail(str(error), FINDING if isinstance(error, span.UnsupportedOpError) else BAD_INPUT)
        except MemoryError:
            _fail("there is not enough memory for this model at these shapes", BAD_INPUT)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except OSError as error:
            # Python flushes again on its way out, which must not fail a second time.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.__stdout__.fileno() if sys.__stdout__ else 1)
            if isinstance(error, BrokenPipeError):
                # A pipe that -o named: the work is unfinished, so it must not pass for a success.
                sys.exit(_BROKEN_PIPE)
            _fail(f"{error.filename or 'cannot write the output'}: {error.strerror or error}", BAD_INPUT)


def _guarded(command: click.Command) -> click.Command:
    def callback(**given: Any) -> Any:
        check_destinations(click.get_current_context())
        return command.callback and command.callback(**given)

    guarded = copy.copy(command)
    guarded.callback = callback
    return guarded


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"{click.style('error:', fg='red', bold=True)} {message}", err=True)
    sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(span.__version__, prog_name="modelspan")
def cli() -> None:
    """Import a PyTorch, TensorFlow, TFLite, ONNX or JAX model, and see which part of it each expression is.

    Exit status 0: fine. 1: a finding, such as a mismatch or unsupported ops. 2: bad usage or bad input.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    # Together these two keep TensorFlow's start-up log off the terminal.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    prepare_streams()
    stop_on_interrupt()
    try:
        cli(arguments, prog_name="span")
    except Exception as error:
        # Python's own status for an exception is 1, which would read as a finding.
        if os.environ.get("MODELSPAN_TRACEBACK"):
            traceback.print_exc()
        reason = printable(" ".join(f"{type(error).__name__}: {error}".split()))
        _fail(f"{reason}\nModelspan did not expect this. MODELSPAN_TRACEBACK=1 shows where it happened.", BAD_INPUT)
