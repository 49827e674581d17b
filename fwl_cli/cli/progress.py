"""A progress bar on standard error, for a run that keeps a person waiting."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fwl_cli.records.request import Progress
from fwl_cli.report.formats.escape import plain

DELAY = 0.5  # seconds
_REFRESH = 0.1


class _Bar(threading.Thread):
    """Draws from its own thread, so that it appears on time even while one batch takes long."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.finished = threading.Event()
        self.state = ("reading", 0, 0)  # A pipe or an archive is copied before any pass reports.

    def report(self, stage: str, done: int, total: int) -> None:
        self.state = (stage, done, total)

    def run(self) -> None:
        if self.finished.wait(DELAY):
            return
        from rich import progress
        from rich.console import Console

        label = progress.TextColumn("{task.description}", markup=False)
        with progress.Progress(
            *(label, progress.BarColumn(), progress.TaskProgressColumn()),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bar:
            while not self.finished.is_set():
                stage, done, total = self.state
                # A new task for each frame, since Rich cannot return one to an unknown total.
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(plain(stage), completed=done, total=total or None)
                self.finished.wait(_REFRESH)


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """The callback to hand to the pipeline. Print only after leaving the block, which erases the bar."""
    if not sys.stderr.isatty():
        yield None
        return
    bar = _Bar()
    bar.start()
    try:
        yield bar.report
    finally:
        bar.finished.set()
        bar.join()
