"""From SQL as people type it to SQL that Polars parses, and what to say where it does not."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import pairwise

from fwl_cli.errors import InputError

MAX_CHARACTERS = 10_000
MAX_OPERATORS = 300  # Polars' parser takes cubic time in the length of a chain of them

OWN_FUNCTIONS = {"date_trunc": 2, "dayname": 1, "monthname": 1, "isodow": 1}
"""Those that Polars cannot parse, with the number of their arguments. Each travels as coalesce(OWN + name, …)."""
OWN = "\x01"
SHIFTS = ("lag", "lead", "diff")
AGGREGATES = ("avg", "stddev", "median", "min", "max", "quantile")
SUMMARIES = (*AGGREGATES, "std", "winsor", "bins", "spline", "poly")
WHOLE = (*SHIFTS, *SUMMARIES)
"""The functions that look at other rows. They travel as the others do, with the call as typed after the name."""
BASES = {"spline": 100, "poly": 20}
"""The functions that make several columns, and the most that each may."""

NOT_ROW_WISE = (
    "windows, subqueries, column patterns and random numbers are not allowed, and the only aggregates and other "
    f"functions beyond a value's own row are {', '.join(WHOLE)}"
)
DATE_FORM = "write a date as '2020-01-31', and a time as '2020-01-31 14:30:00'"
TOO_DEEP = "it is nested too deeply; build it in steps with --derive"

_TOKEN = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[^\W\d]\w*(?:\.\w+)*"""
    r"|--|/\*|\*\*|//|::|\|\||&&|%in%|<=>|<>|[<>=!]=|=[<>]|!?~\*?|\S"
)
_WORD = re.compile(r"[^\W\d].*")
_INFIX_WORDS = {"and", "or", "xor", "in", "is", "like", "ilike", "between", "as", "when", "then", "else", "end", "not"}
_BEFORE_OPERAND = {"and", "or", "xor", "like", "ilike", "between", "when", "then", "else", "from", "for", "by", "to"}
_CONSTANTS = {"null", "true", "false", "current_date", "current_timestamp"}
_ALIASES = {"weekday": "dayofweek", "dow": "dayofweek", "to_date": "date", "datetrunc": "date_trunc", "ifelse": "if"}
_ALIASES |= {"mean": "avg", "sd": "stddev", "stdev": "stddev", "stddev_samp": "stddev", "quantile_cont": "quantile"}
_FUNCTIONS = (
    "abs ceil floor round sign sqrt exp ln log10 log2 log1p power least greatest coalesce nullif if cast try_cast "
    "lower upper trim length substr left right replace split_part concat starts_with ends_with regexp_like "
    "year quarter month week day dayofweek dayofyear hour minute date_trunc date_diff make_date strftime strptime "
    + " ".join(WHOLE)
)
_OTHER_LANGUAGES = {
    "--": "-- starts a comment, which would hide the rest; write a - (-b) with brackets",
    "/*": "/* starts a comment, which would hide the rest",
    "&&": "write and for &&",
    "!": "write not for !, and <> for 'is not equal to'",
    "%in%": "write x in (1, 2) for %in%",
    "=>": "write >= for =>",
    "=<": "write <= for =<",
    "[": "write a list in round brackets, as in x in (1, 2), and a column by its name alone",
    "$": "write a column by its name alone, in double quotes if it holds a sign",
    ";": "a semicolon has no place in it; join conditions with and",
    "'": "a single quote is never closed; write one inside text as two, as in 'O''Brien'",
    '"': "a double quote is never closed",
    **dict.fromkeys("‘’“”", "it has curly quotes; put text in straight single quotes"),
}
_OTHER_FUNCTIONS = {
    "log": "log means different things in different programs; write ln(x) or log10(x), or ln(x) / ln(b) for a base b",
    **dict.fromkeys(
        ("asinh", "arcsinh"), "write ln(x + sqrt(x^2 + 1)); for an outcome with zeros, see --method poisson"
    ),
    **dict.fromkeys(("is.na", "isna", "isnull", "missing", "isnan"), "write x is null, or x is not null"),
    **dict.fromkeys(("c", "inlist", "isin"), "write a list as x in (1, 2)"),
    **dict.fromkeys(("as.numeric", "float", "int", "real"), "write cast(x as double), or cast(x as integer)"),
    **dict.fromkeys(("factor", "as.factor"), "name the column in --categorical instead"),
    "i": "write the expression without I(), as in x^2",
    "inrange": "write x between a and b",
    "ns": "write spline(x, k)",
}


class RefusalError(Exception):
    """Why an expression is not allowed. `explained` adds which one."""


@contextmanager
def explained(sql: str, option: str) -> Iterator[None]:
    if len(sql) > MAX_CHARACTERS:
        raise InputError(f"{option} has {len(sql):,} characters, and the limit is {MAX_CHARACTERS:,}.")
    try:
        yield
    except RecursionError:
        raise InputError(f"{option} {quoted(sql)}: {TOO_DEEP}.") from None
    except RefusalError as error:
        # & and | bind more tightly than comparisons, so they cause all kinds of faults.
        signs = [
            f"write {word} for {sign}" for sign, word in (("&", "and"), ("|", "or")) if sign in _TOKEN.findall(sql)
        ]
        raise InputError(f"{option} {quoted(sql)}: {', and '.join(signs) or error}.") from None


def quoted(text: str) -> str:
    return repr(text if len(text) <= 200 else text[:200] + "…")


def as_name(name: str) -> str:
    """A column's name as SQL takes it."""
    return name if name.isidentifier() else '"' + name.replace('"', '""') + '"'


def tokens_of(sql: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(sql))


def standard_sql(sql: str) -> str:
    """With every column in quotes, so that none is taken for a keyword, and with power() for ^ and **."""
    _check(_TOKEN.findall(sql))
    return " ".join(_with_powers(list(_with_quotes(list(_TOKEN.finditer(sql))))))


def calls(sql: str, functions: Collection[str]) -> bool:
    words = _TOKEN.findall(sql.lower())
    return any(after == "(" and _ALIASES.get(word, word) in functions for word, after in pairwise(words))


def parse_fault(sql: str, complaint: str) -> str:
    """The likely fix, where Polars' parser has given up with `complaint`."""
    if name := re.search(r"unsupported function '(.+?)'", complaint):
        from difflib import get_close_matches

        near = get_close_matches(name[1].lower(), _FUNCTIONS.split(), n=1)
        hint = f"did you mean {near[0]}()" if near else "the usual ones are " + ", ".join(_FUNCTIONS.split())
        return f"there is no function {name[1]}(); {hint}"
    if re.search(r"(?i)window|\bover\b|aggregat|wildcard", complaint.partition("\n")[0]):
        return NOT_ROW_WISE
    if name := re.search(r"no function matches.*?`(\w+)|^([A-Z_0-9]{2,}) (?:expects|does not|requires)", complaint):
        return f"{(name[1] or name[2]).lower()}() does not take these arguments; check their number and order"
    if re.search(r"(?i)\b(?:date|timestamp) literal|invalid (?:date|timestamp)", complaint):
        return DATE_FORM
    if re.search(r"(?i)datatype|data type", complaint):
        return "it casts to an unknown type; the usual ones are double, integer, varchar, date and timestamp"
    words = [token.lower() for token in _TOKEN.findall(sql)]
    for present, absent, fix in (
        ("case", "end", "write case when … then … else … end"),
        ("between", "and", "write x between a and b"),
        ("interval", "", "add an interval to a date, as in d + interval '1 month'"),
        ("in", "(", "write the list in brackets, as in x in (1, 2)"),
        (",", "(", "join conditions with and, and write decimals with a point"),
        ("if", "(", "write case when … then … else … end"),
        (":", "", "write a * b for a product"),
    ):
        if present in words and absent not in words:
            return fix
    return (
        "it is not a complete SQL expression; give each operator both its sides, join conditions with and, "
        "put text in single quotes, and put a name that holds a space in double quotes"
    )


def _check(tokens: list[str]) -> None:
    if not tokens:
        raise RefusalError("it is empty")
    words = [token.lower() for token in tokens]
    operators = depth = 0
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if reason := _OTHER_LANGUAGES.get(word) or (after == "(" and _OTHER_FUNCTIONS.get(word)):
            raise RefusalError(reason)
        if word in ("=", "==", "<>", "!=") and after == "null":
            raise RefusalError("nothing equals NULL; write IS NULL or IS NOT NULL")
        if before == ")" and word in ("over", "filter", "within", "ignore", "respect"):
            raise RefusalError(NOT_ROW_WISE)
        # Polars opens the files that a subquery names while it is still parsing.
        if (word == "select" or (word, before) == ("from", "(")) and _starts_operand(after):
            raise RefusalError(NOT_ROW_WISE)
        if (depth := depth + (word == "(") - (word == ")")) < 0:
            raise RefusalError("it closes a bracket that was never opened")
        is_sign = word == "-" and before in ("(", ",")
        operators += word in ("and", "or", "xor", "::", "||", "**", "//", *"-+*/%&|^") and not is_sign
    if depth:
        raise RefusalError("a bracket is never closed")
    if operators > MAX_OPERATORS:
        raise RefusalError(
            f"it has more than {MAX_OPERATORS} operators; use IN (…), or build it in steps with --derive"
        )


def _starts_operand(word: str) -> bool:
    return bool(re.match(r"""[\w'"`(.]""", word)) and word not in _INFIX_WORDS


def _with_quotes(matches: list[re.Match[str]]) -> Iterator[str]:
    """A word is a column wherever an operand is due, unless it starts a larger one."""
    tokens = [match[0] for match in matches]
    words = [token.lower() for token in tokens]
    operand_due, own = True, ""
    for at, (token, word) in enumerate(zip(tokens, words, strict=True)):
        after = words[at + 1] if at + 1 < len(words) else ""
        if not _WORD.fullmatch(token):
            yield f"( '{OWN}{own}' ," if own else token
            operand_due, own = token[0] not in "'\"`)0123456789." and token != "::", ""
        elif not operand_due:
            yield f'"{token}"' if word == "select" else token
            operand_due = word in _BEFORE_OPERAND
        elif _is_prefix(words, at):
            yield token
        elif after == "(" and word != "select":
            name = _ALIASES.get(word, word)
            own = name if name in OWN_FUNCTIONS else ""
            if name in WHOLE:
                call = matches[at].string[matches[at].start() : matches[_operand_end(tokens, at + 1, 1)].end()]
                own = name + OWN + call.replace("'", "''")
            yield "coalesce" if own else name
        else:
            is_field = words[max(at - 2, 0) : at] == ["extract", "("]
            yield token if word in _CONSTANTS or is_field else f'"{token}"'
            operand_due = False


def _is_prefix(words: list[str], at: int) -> bool:
    word, after = words[at], words[at + 1] if at + 1 < len(words) else ""
    if word == "case":
        return after == "when" or (_starts_operand(after) and "when" in words[at:])
    if word == "when":
        return words[max(at - 1, 0) : at] == ["case"]
    if word == "not":
        return _starts_operand(after) or after in ("not", "-", "end")
    if word in ("both", "leading", "trailing"):
        return words[max(at - 2, 0) : at] == ["trim", "("] and after != ")"
    return word in ("date", "time", "timestamp", "interval") and (after[:1] == "'" or after[:1].isdigit())


def _with_powers(tokens: list[str]) -> list[str]:
    """As in mathematics, -x^2 is -(x^2)."""
    while (at := next((at for at, token in enumerate(tokens) if token in ("^", "**")), None)) is not None:
        sign = tokens[at + 1 : at + 2] in (["-"], ["+"])
        start, stop = _operand_end(tokens, at - 1, -1), _operand_end(tokens, at + 1 + sign, 1) + 1
        if tokens[stop : stop + 1] in (["^"], ["**"]):
            raise RefusalError("a ^ b ^ c could mean two things; write (a ^ b) ^ c or a ^ (b ^ c)")
        tokens[start:stop] = ["power", "(", *tokens[start:at], ",", *tokens[at + 1 : stop], ")"]
    return tokens


def _operand_end(tokens: list[str], at: int, step: int) -> int:
    """The far end of the name, number, call or bracket that has one end at `at`, going by `step`."""

    def is_function(place: int) -> bool:
        word = tokens[place].lower() if 0 <= place < len(tokens) - 1 and tokens[place + 1] == "(" else ""
        return bool(_WORD.fullmatch(word)) and word not in _INFIX_WORDS | _BEFORE_OPERAND | {"case"}

    if step < 0 and at > 1 and tokens[at - 1] == "::":
        return _operand_end(tokens, at - 2, step)
    at += step > 0 and is_function(at)
    if not 0 <= at < len(tokens) or not (tokens[at][0] in '"`.0123456789' or tokens[at][0] == "()"[step < 0]):
        raise RefusalError("put each side of ^ in brackets, or write power(x, 2)")
    depth = 0
    while depth := depth + (tokens[at][0] == "(") - (tokens[at] == ")"):
        at += step
    if step > 0 and tokens[at + 1 : at + 2] == ["::"]:
        return at + 2
    return at - (step < 0 and is_function(at - 1))
