"""Progress on standard error, shown only on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn


@contextmanager
def progress_bar(what: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done. With no total, the bar only shows the time passing."""
    console = Console(stderr=True)
    with Progress(
        *Progress.get_default_columns()[:-1],
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,  # or what is printed meanwhile would miss a pipe
        disable=not console.is_terminal,
    ) as bar:
        yield partial(bar.advance, bar.add_task(what, total=total))
