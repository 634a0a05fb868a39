"""Running the `span` command in this process."""

from click.testing import CliRunner

from span.cli.main import cli


def span_command(*arguments, status=0):
    """The command's result, which must have ended with `status` and without a traceback."""
    result = CliRunner().invoke(cli, list(map(str, arguments)), prog_name="span", catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
