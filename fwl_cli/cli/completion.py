"""Shell completion, by Click."""

import os
from pathlib import Path

import click
from click.shell_completion import BashComplete, get_completion_class, shell_complete

from fwl_cli.errors import InputError

_VARIABLE = "_FWL_COMPLETE"
# Where each shell's script goes, from the home folder, and the start-up file that must then read it.
_PLACES = {
    "bash": (".bash_completions/fwl.sh", ".bashrc"),
    "zsh": (".zfunc/_fwl", ".zshrc"),
    "fish": (".config/fish/completions/fwl.fish", None),
}


def complete(root: click.Command, instruction: str) -> None:
    if instruction == "complete_bash":  # as the script that release 0.1 installed asks
        bash = BashComplete(root, {}, "fwl", _VARIABLE)
        print(
            *(each.value for each in bash.get_completions(*bash.get_completion_args()) if each.type == "plain"),
            sep="\n",
        )
    elif shell_complete(root, {}, "fwl", _VARIABLE, instruction):
        raise InputError("This completion script is out of date. Run fwl --install-completion.")


def show(root: click.Command) -> None:
    print(_script(root, _shell()))


def install(root: click.Command) -> None:
    if (shell := _shell()) not in _PLACES:
        raise InputError(
            f"Completion cannot be installed for {shell}. Put what --show-completion prints in its profile."
        )
    name, start_up = _PLACES[shell]
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_script(root, shell), encoding="utf-8")
    if start_up:
        line = os.fsencode(("autoload -Uz compinit; compinit; " if shell == "zsh" else "") + f"source '{path}'")
        with (Path.home() / start_up).open("a+b") as file:
            file.seek(0)
            if line not in file.read():
                file.write(b"\n" + line + b"\n")
    print(f"Completion for {shell} is installed in {path}. It works in new terminals.")


def _shell() -> str:
    import shellingham

    try:
        return str(shellingham.detect_shell()[0]).replace("pwsh", "powershell")
    except shellingham.ShellDetectionFailure:
        return Path(os.environ.get("SHELL", "this shell")).name


def _script(root: click.Command, shell: str) -> str:
    if not (completer := get_completion_class(shell)):
        raise InputError(f"There is no completion for {shell}, only for bash, zsh, fish and PowerShell.")
    return completer(root, {}, "fwl", _VARIABLE).source()
