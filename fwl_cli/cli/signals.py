"""Make Ctrl-C, SIGTERM and SIGHUP unwind the main thread, so that temporary files go."""

import os
import signal
import sys
import threading
import time
from typing import NoReturn

_NUDGE_SECONDS = 0.05


class Terminated(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def unwind_on_signals() -> None:
    if sys.platform == "win32":
        return
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Under `nohup`, SIGHUP stays ignored.
            signal.signal(number, _terminate)
    signal.signal(signal.SIGURG, lambda *_: None)
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told, warn_on_full_buffer=False)
    threading.Thread(target=_nudge, args=(heard, threading.get_ident()), daemon=True).start()


def _terminate(number: int, _frame: object) -> NoReturn:
    raise Terminated(number)


def _nudge(heard: int, main_thread: int) -> None:
    """After a signal, keep interrupting the main thread with a harmless one.

    Python runs a handler only once the main thread leaves a blocking read or write. That may be never: Polars has
    such calls restart after SIGINT, and any signal can land on another thread or just before the call.
    """
    os.read(heard, 1)
    while True:
        time.sleep(_NUDGE_SECONDS)
        signal.pthread_kill(main_thread, signal.SIGURG)
