"""Any exception, as a fault that can be put to the user."""

import os

from fwl_cli.data.execution.limits import out_of_memory
from fwl_cli.errors import FwlError, InputError


def as_fwl_error(error: BaseException) -> FwlError:
    if isinstance(error, FwlError):
        return error
    if isinstance(error, MemoryError):
        return InputError(out_of_memory())
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return InputError(f"{place}{error.strerror or error}")
    if os.environ.get("FWL_DEBUG"):
        raise error
    first_line = str(error).strip().partition("\n")[0]
    return InputError(
        f"internal error ({type(error).__name__}: {first_line}). "
        "Please report it, with the output of the same command under FWL_DEBUG=1."
    )
