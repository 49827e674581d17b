"""The class of every command: lists with spaces, and help in sections."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import click

from fwl_cli.analyses.settings import Option
from fwl_cli.errors import InputError

LIST_MARK = "..."
"""A repeatable option whose metavar ends so, as `COL...` does, takes several values after one flag."""


class Argument(click.Argument):
    def __init__(self, name: str, option: Option, **settings: Any) -> None:
        super().__init__([name], metavar=option.metavar, **settings)
        self.help, self.section = option.help, option.section


class Flagged(click.Option):
    def __init__(self, name: str, option: Option, **settings: Any) -> None:
        flags = filter(None, ["--" + name.replace("_", "-"), option.short])
        super().__init__([*flags, name], metavar=option.metavar, help=option.help, **settings)
        self.section = option.section


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {flag: p for p in self.get_params(ctx) if isinstance(p, click.Option) for flag in p.opts}
        try:
            args = _arrange(args, options, [p for p in self.params if isinstance(p, Argument)])
        except InputError:
            if not ctx.resilient_parsing:  # Completion sees unfinished lines.
                raise
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        """The arguments first, since a list among the options would take them."""
        arguments = [p for p in self.params if isinstance(p, Argument)]
        return [*(str(p.metavar) if p.required else f"[{p.metavar}]" for p in arguments), "[OPTIONS]"]

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_help(self, ctx, formatter)


def _arrange(args: list[str], options: Mapping[str, click.Option], arguments: Sequence[Argument]) -> list[str]:
    """Rewrite `--y a b` as `--y a --y b`, and refuse what the parser would silently misread."""
    end = args.index("--") if "--" in args else len(args)
    arranged: list[str] = []
    loose: list[tuple[str, str]] = []  # Each word that no option takes, with the flag before it.
    chosen: dict[str | None, str] = {}
    for head, words in _runs(args[:end], options):
        flag, equals, attached = head.partition("=")
        option = options.get(flag)
        if head and option is None:
            return args  # The parser refuses it, and suggests the nearest option.
        if option is None or option.is_flag:
            arranged += [head, *words] if head else words
            loose += [("", word) for word in words]
            continue
        values = [attached, *words] if equals else words
        if not values:
            raise InputError(f"{flag} needs a value.")
        if not option.multiple and chosen.setdefault(option.name, values[0]) != values[0]:
            raise InputError(f"{flag} is given twice, as {chosen[option.name]!r} and {values[0]!r}. Keep one.")
        count = len(values) if option.multiple and (option.metavar or "").endswith(LIST_MARK) else 1
        arranged += [word for value in values[:count] for word in (flag, value)] + values[count:]
        loose += [(flag, word) for word in values[count:]]
    if not {"-h", "--help"} & set(arranged):
        _count_arguments(loose + [("", word) for word in args[end + 1 :]], arguments)
    return arranged + args[end:]


def _count_arguments(loose: Sequence[tuple[str, str]], arguments: Sequence[Argument]) -> None:
    """Click would refuse these too, but without saying why they happen."""
    if not loose and arguments and arguments[0].required:
        raise InputError(f"{arguments[0].metavar} is missing. It comes before the options.")
    if any(word.startswith("-") and word != "-" for _, word in loose):
        return  # -oPATH or a mistyped -y is for the parser to judge.
    if len(loose) > len(arguments) and all(argument.nargs == 1 for argument in arguments):
        flag, word = loose[len(arguments)]
        fact = f"{flag} takes one value, so {word!r} is left over" if flag else f"{word!r} is one argument too many"
        raise InputError(f"{fact}. Put quotes round a value with spaces, or a glob.")


def _runs(args: list[str], options: Mapping[str, click.Option]) -> list[tuple[str, list[str]]]:
    """Each flag with the words that follow it. `-99`, `-` and `-inf` are words."""
    runs: list[tuple[str, list[str]]] = [("", [])]
    for arg in args:
        if arg in options or (arg.startswith("--") and arg[2:3].isalpha()):
            runs.append((arg, []))
        else:
            runs[-1][1].append(arg)
    return runs


def write_help(command: click.Command, ctx: click.Context, formatter: click.HelpFormatter) -> None:
    """The docstring, its `Examples:` as they are written, then the options in their sections."""
    description, _, examples = inspect.cleandoc(command.help or "").partition("Examples:\n")
    command.format_usage(ctx, formatter)
    formatter.write_paragraph()
    formatter.write_text(description.strip())
    if examples:
        formatter.write(f"\nExamples:\n{examples.rstrip()}\n")
    if isinstance(command, click.Group):
        command.format_commands(ctx, formatter)
    sections: dict[str, list[tuple[str, str]]] = {}
    for param in command.get_params(ctx):
        if not getattr(param, "hidden", False):
            sections.setdefault(getattr(param, "section", "Options"), []).append(_help_row(param))
    for title, rows in sections.items():
        with formatter.section(title):
            formatter.write_dl(rows, col_max=24)


def _help_row(param: Any) -> tuple[str, str]:
    if isinstance(param, Argument):
        return str(param.metavar), param.help or ""
    flags = ", ".join(sorted(param.opts, key=len))
    if param.is_flag:
        return flags, param.help
    note = (
        " Required."
        if param.required
        else f" Default: {param.default}."
        if param.default not in (None, "", "-", 0, ())
        else ""
    )
    return f"{flags} {param.metavar}", param.help + note
