"""Progress bars with the time left, on standard error; plain lines where that is a log file."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import rich.progress
from rich.console import Console

LOG_SECONDS = 60
# Work comes in lumps of seconds or minutes, so the rate is averaged over a long time.
RATE_SECONDS = 600
TICK_SECONDS = 0.5


class Bar:
    """Any thread may advance it. Once it has closed, advancing stops that thread's work."""

    def __init__(self, display: rich.progress.Progress, label: str, total: int) -> None:
        self._display, self._id = display, display.add_task(label, total=total)
        self._ticked_at = self._logged_at = time.monotonic()
        self._lock, self._unshown, self._closed = threading.Lock(), 0, False

    def advance(self, amount: int = 1) -> None:
        if self._closed:
            raise KeyboardInterrupt
        with self._lock:
            self._unshown += amount
            # Rich rates only its last 1,000 advances, so they are handed over in bulk.
            if (now := time.monotonic()) > self._ticked_at + TICK_SECONDS:
                self._display.advance(self._id, self._unshown)
                self._ticked_at, self._unshown = now, 0
            if now > self._logged_at + LOG_SECONDS and not self._display.console.is_terminal:
                self._logged_at = now
                self._log()

    def finish(self) -> None:
        """The total is an upper bound: training stops early, and runs may share the work."""
        self._display.update(self._id, completed=self._display.tasks[0].total)

    def close(self) -> None:
        self._closed = True

    def _log(self) -> None:
        task = self._display.tasks[0]
        left = "unknown" if task.time_remaining is None else timedelta(seconds=task.time_remaining)
        line = f"{task.description}: {task.percentage:.0f}%, time left {left}"
        self._display.console.print(line, markup=False)


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet)

    def say(self, message: str) -> None:
        self._console.print(message, markup=False)

    @contextmanager
    def bar(self, label: str, total: int) -> Iterator[Bar]:
        display = rich.progress.Progress(
            rich.progress.TextColumn("{task.description:<28}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=self._console,
            speed_estimate_period=RATE_SECONDS,
            refresh_per_second=2,
            disable=total == 0,
        )
        bar = Bar(display, label, total)
        with display:
            try:
                yield bar
                bar.finish()
            finally:
                bar.close()


QUIET = Progress(quiet=True)
