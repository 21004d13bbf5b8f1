"""Makes Ctrl-C stop a query.

DuckDB notices the signal only while the calling thread has a task of its own, and then raises an error in place of
the KeyboardInterrupt. So a second thread listens for it.
"""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def on_ctrl_c(interrupt: Callable[[], None]) -> Iterator[None]:
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = threading.Event()
    try:
        with _listening(pressed, interrupt):
            yield
    except Exception:
        if pressed.is_set():
            raise KeyboardInterrupt from None
        raise


@contextmanager
def _listening(pressed: threading.Event, interrupt: Callable[[], None]) -> Iterator[None]:
    def listen() -> None:
        with reader:
            while number := reader.recv(1):
                if number[0] == signal.SIGINT:
                    pressed.set()
                    interrupt()
                elif previous != -1:  # an event loop is waiting for the other signals
                    with suppress(OSError):
                        os.write(previous, number)

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    listener = threading.Thread(target=listen, name="daml-ctrl-c", daemon=True)
    previous = signal.set_wakeup_fd(writer.fileno())
    try:
        listener.start()
        yield
    finally:
        signal.set_wakeup_fd(previous)
        with writer:
            writer.shutdown(socket.SHUT_WR)  # closing would not do if a forked worker held the socket too
        listener.join()  # a late interrupt must not hit the rollback that follows
