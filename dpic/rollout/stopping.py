"""Being told to stop: SIGTERM as an exception, and a way out when the main thread does not answer."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from dpic.base.errors import DpicError, excerpt

INTERRUPTED = 128 + signal.SIGINT
TERMINATED = 128 + signal.SIGTERM
GRACE_SECONDS = 5.0

_rescues: list[Callable[[BaseException], str]] = []


class Terminated(SystemExit, KeyboardInterrupt):
    """SIGTERM. Work is unwound as for Ctrl-C, and if nothing catches it the program exits with 143."""

    policy: object = None  # the best tree so far, if it ended a distillation


def describe(cause: BaseException) -> str:
    """Why work stopped, for a one-line message."""
    if isinstance(cause, KeyboardInterrupt):
        return "terminated" if isinstance(cause, Terminated) else "interrupted"
    if isinstance(cause, DpicError):
        return str(cause)
    return f"{type(cause).__name__}: {excerpt(' '.join(str(cause).split()))}".removesuffix(": ")


@contextmanager
def sigterm_raised() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM, unless the program has a handler of its own."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def last_resort(rescue: Callable[[BaseException], str]) -> Iterator[None]:
    """Have the watchdog call `rescue` before it ends the process. That saves the work, and gives a line."""
    _rescues.append(rescue)
    try:
        yield
    finally:
        _rescues.remove(rescue)


def start_watchdog() -> None:
    """End the process if it outlives Ctrl-C or SIGTERM by some seconds. For the command, not for a library.

    Python runs no handler while the main thread is stuck in native code, but still writes its wakeup socket.
    """
    import socket

    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach())
    if hasattr(os, "register_at_fork"):  # a signal to an environment's own child is not for this process
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    threading.Thread(target=_watch, args=(heard.recv,), daemon=True).start()


def _watch(receive: Callable[[int], bytes]) -> None:
    while (number := receive(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(GRACE_SECONDS)
    cause = KeyboardInterrupt() if number == signal.SIGINT else Terminated()
    with suppress(Exception):
        line = _rescues[-1](cause) if _rescues else describe(cause)
        os.write(2, f"dpic: {line}\n".encode(errors="replace"))
    os._exit(128 + number)


def _terminate(*_: object) -> NoReturn:
    raise Terminated(TERMINATED)
