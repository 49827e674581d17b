"""The class of every command: lists with spaces, quick conversion of values, and help in sections."""

from collections.abc import Mapping, Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption

from fwl_cli.cli.conversion import convert_directly
from fwl_cli.errors import InputError

LIST_MARK = "..."
"""A repeatable option whose metavar ends so, as `COL...` does, takes several values after one flag."""


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        convert_directly(self.get_params(ctx))
        options = {flag: p for p in self.get_params(ctx) if isinstance(p, TyperOption) for flag in p.opts}
        try:
            args = _arrange(args, options, [p for p in self.get_params(ctx) if not isinstance(p, TyperOption)])
        except InputError:
            if not ctx.resilient_parsing:  # Completion sees unfinished lines.
                raise
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """The arguments first, since a list among the options would take them."""
        arguments = [p for p in self.get_params(ctx) if not isinstance(p, TyperOption)]
        return [*(_metavar(p) if p.required else f"[{_metavar(p)}]" for p in arguments), "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, ctx, formatter)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        convert_directly(self.get_params(ctx))
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, ctx, formatter)


def _arrange(args: list[str], options: Mapping[str, TyperOption], arguments: Sequence[Any]) -> list[str]:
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


def _count_arguments(loose: Sequence[tuple[str, str]], arguments: Sequence[Any]) -> None:
    """Typer would refuse these too, but without saying why they happen."""
    if not loose and arguments and arguments[0].required:
        raise InputError(f"{_metavar(arguments[0])} is missing. It comes before the options.")
    if any(word.startswith("-") and word != "-" for _, word in loose):
        return  # -oPATH or a mistyped -y is for the parser to judge.
    if len(loose) > len(arguments) and all(argument.nargs == 1 for argument in arguments):
        flag, word = loose[len(arguments)]
        fact = f"{flag} takes one value, so {word!r} is left over" if flag else f"{word!r} is one argument too many"
        raise InputError(f"{fact}. Put quotes round a value with spaces, or a glob.")


def _runs(args: list[str], options: Mapping[str, TyperOption]) -> list[tuple[str, list[str]]]:
    """Each flag with the words that follow it. `-99`, `-` and `-inf` are words."""
    runs: list[tuple[str, list[str]]] = [("", [])]
    for arg in args:
        if arg in options or (arg.startswith("--") and arg[2:3].isalpha()):
            runs.append((arg, []))
        else:
            runs[-1][1].append(arg)
    return runs


def _write_help(command: TyperCommand | TyperGroup, ctx: Any, formatter: Any) -> None:
    """The docstring, its `Examples:` as they are written, then the options under their `rich_help_panel`."""
    description, _, examples = (command.help or "").partition("Examples:\n")
    command.format_usage(ctx, formatter)
    formatter.write_paragraph()
    formatter.write_text(description.strip())
    if examples:
        formatter.write(f"\nExamples:\n{examples.rstrip()}\n")
    if isinstance(command, TyperGroup):
        command.format_commands(ctx, formatter)
    sections: dict[str, list[tuple[str, str]]] = {}
    for param in command.get_params(ctx):
        title, row = _help_row(param)
        sections.setdefault(title, []).append(row)
    for title, rows in sections.items():
        with formatter.section(title):
            formatter.write_dl(rows, col_max=24)


def _metavar(param: Any) -> str:
    return str(param.metavar or param.name.upper())


def _help_row(param: Any) -> tuple[str, tuple[str, str]]:
    value = _metavar(param)
    if not isinstance(param, TyperOption):
        return "Arguments", (value, param.help or "")
    flags = ", ".join(sorted(param.opts, key=len))
    text = param.help or ""
    if param.required:
        text += " Required."
    elif param.default and not param.is_flag:
        text += f" Default: {param.default}."
    return param.rich_help_panel or "Options", (flags if param.is_flag else f"{flags} {value}", text)
