"""Under `ulimit -v`, make running out of address space an error like any other.

Polars and BLAS end the process when an allocation fails, and nothing inside it can catch that.
"""

import os
import signal
import sys

from fwl_cli.cli.streams import notify
from fwl_cli.data.execution.limits import address_space, out_of_memory
from fwl_cli.errors import InputError

LEAST = 400 * 2**20  # that the libraries need to load


def guard_address_space() -> None:
    """Call it before any thread starts. With a limit it returns only in a child process, which the parent watches."""
    if not (limit := address_space()):
        return
    if limit >= LEAST:
        import atexit
        import mmap

        ended_well = mmap.mmap(-1, 1)
        watched = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD}
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
        if not (child := os.fork()):
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            os.environ["RUST_BACKTRACE"] = "0"  # Printing one needs memory too, and can hang without it.
            atexit.register(ended_well.write_byte, 1)
            return
        code = _wait(child, watched)
        if ended_well[0] or -code in (*watched, signal.SIGKILL):
            sys.exit(code if code >= 0 else 128 - code)
    notify("error", out_of_memory())
    sys.exit(InputError.exit_code)


def _wait(child: int, signals: set[signal.Signals]) -> int:
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        heard = signal.sigwaitinfo(signals)
        # A terminal's signal, which has no sender, reaches the child by itself.
        if heard.si_signo != signal.SIGCHLD and heard.si_pid:
            os.kill(child, heard.si_signo)
    return os.waitstatus_to_exitcode(ended[1])
