"""The `ferrule` command. Each subcommand is a module here, imported only when it runs."""

import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from ferrule import __version__
from ferrule.errors import ConfigError, FerruleError, LimitReached, SessionNotFound

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_PAUSED = 3
EXIT_LIMIT = 4
EXIT_INTERRUPTED = 130

# The summaries stand here so that --help loads nothing else.
COMMANDS = {
    "run": "Answer one prompt.",
    "chat": "Talk with an agent that works in this folder.",
    "resume": "Go on with a paused or interrupted session.",
    "batch": "Answer a prompt for each row of a file, and score the results.",
    "eval": "Test agents, prompts or models on cases, and compare them.",
    "sessions": "List, show, export, copy, fork, rewind and delete sessions.",
    "serve": "Serve agents and workflows over HTTP.",
    "mcp": "Serve tools or an agent over MCP, and sign in to MCP servers.",
    "workflow": "Run and check workflow files.",
    "worker": "Run agents and workflows from a Temporal task queue.",
    "studio": "Edit workflows, chat and read sessions in a browser.",
    "models": "List the providers, or check a model.",
}


class _Ferrule(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"ferrule.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        from ferrule.cli.printing import remark

        for stream in (sys.stdout, sys.stderr):
            # Windows writes to a file or a pipe in a legacy code page, which would lose most of the world's text.
            if isinstance(stream, io.TextIOWrapper) and not (
                stream.isatty() or os.environ.get("PYTHONIOENCODING")
            ):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # A console in a legacy encoding.
        try:
            if sys.stdout is None:
                raise ConfigError("Standard output is closed. Send it to /dev/null instead.")
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as a command in a pipeline should.
        except OSError as error:
            remark(f"Error: {error}. Check the working folder and the free space.")
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python fails again when it flushes at exit.
            sys.exit(EXIT_FAILED)
        except FerruleError as error:
            remark(f"Error: {error}")
            sys.exit(exit_code(error))
        except KeyboardInterrupt:
            remark("\nInterrupted.")
            sys.exit(EXIT_INTERRUPTED)


def exit_code(error: FerruleError) -> int:
    if isinstance(error, LimitReached):
        return EXIT_LIMIT
    return EXIT_USAGE if isinstance(error, ConfigError | SessionNotFound) else EXIT_FAILED


@click.group(cls=_Ferrule, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="ferrule")
def main() -> None:
    """LLM agents that use tools. With no API key, they run on an embedded model."""
