"""`--prompt` and `--steps`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import click

_Command: TypeAlias = Callable[..., None]


def prompt_options(command: _Command) -> _Command:
    """Adds the two options, and passes `prompt` and `steps`, each None if it was not given."""

    @click.option("--prompt", multiple=True, metavar="TEXT", help="A text for a language model. Several make a batch.")
    @click.option(
        "--steps",
        type=click.IntRange(min=1),
        help="Calls in a row, which carry the state or the cache. A language model writes a token in each (8).",
    )
    @functools.wraps(command)
    def with_options(prompt: Sequence[str], **given: Any) -> None:
        command(prompt=list(prompt) or None, **given)

    return with_options


def steps_as_samples(command: _Command) -> _Command:
    """Adds the two options, and turns them into the command's `inputs` and `data`. It goes below its other options.

    A command that takes no `data` gets the last step.
    """

    @prompt_options
    @functools.wraps(command)
    def with_samples(prompt: Sequence[str] | None, steps: int | None, **given: Any) -> None:
        if prompt is not None or steps is not None:
            from span.decoding.samples import as_samples, last_sample

            settings = given["preprocessing"], given["seed"], given["importing"].keywords
            inputs, data = as_samples(given["model"], given["inputs"], given.get("data"), prompt, steps, *settings)
            if "data" in given and data is not None:
                given |= {"inputs": last_sample(None, None), "data": data}
            else:
                given["inputs"] = last_sample(inputs, data)
        command(**given)

    return with_samples
