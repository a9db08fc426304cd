"""`rillfold completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands, options, files, streams and metrics.

    \b
    bash   in ~/.bashrc:  eval "$(rillfold completion bash)"
    zsh    in ~/.zshrc:   eval "$(rillfold completion zsh)"
    fish   rillfold completion fish > ~/.config/fish/completions/rillfold.fish
    """
    if completer := get_completion_class(shell):
        root = context.find_root().command
        click.echo(completer(root, {}, "rillfold", "_RILLFOLD_COMPLETE").source())
