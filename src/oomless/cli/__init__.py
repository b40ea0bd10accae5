"""The `oomless` command. One small module holds each subcommand, and is imported only when it is needed."""

from __future__ import annotations

import importlib
from typing import Any

import click

from ..errors import UserError, disk_full, is_disk_full

_COMMANDS = ("check", "compare", "run", "fit", "explain", "gpus")
_USAGE_ERROR, _INTERRUPTED = 2, 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f".{cmd_name}", __name__).command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (UserError, OSError) as raised:
            from ..report.text import plain

            if isinstance(raised, OSError) and not is_disk_full(raised):
                raise
            error = raised if isinstance(raised, UserError) else disk_full(raised, None)
            click.echo(plain(f"oomless: {error.cause}\n{error.next_step}"), err=True)
            ctx.exit(_USAGE_ERROR)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="oomless")
def main() -> None:
    """Predict, explain and fix memory failures and hangs in PyTorch training, with no edit to the script.

    \b
    Will it fit?       oomless check --gpu rtx3090 -- python train.py
    On which GPU?      oomless compare --gpu l4 --gpu a100 --gpu h100 -- python train.py
    Why did it fail?   oomless run -- python train.py
                       oomless explain train.log
    Make it fit.       oomless fit --gpu rtx3090 -- python train.py

    \b
    Shell completion:  eval "$(_OOMLESS_COMPLETE=bash_source oomless)"    (or zsh_source, fish_source)
    """
