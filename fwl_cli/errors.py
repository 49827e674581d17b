"""One error class for each exit code. A message states the fact, where it is, and the option that fixes it."""


class FwlError(Exception):
    """A fault that the user can act on. Its text is plain, never markup."""

    exit_code: int


class InputError(FwlError):
    """Bad usage or unreadable input."""

    exit_code = 2


class NotEstimableError(FwlError):
    """The data are readable, but do not determine the model."""

    exit_code = 3


def missing_extra(purpose: str, extra: str) -> InputError:
    return InputError(f"{purpose} needs the {extra} extra: pip install 'fwl-cli[{extra}]'")
