"""Process-wide settings of the command line, its kernels and its workers."""

import atexit
import gc
import os
import signal
import threading
import time


def configure_garbage_collector() -> None:
    """Collect less often: scanning the libraries' objects for cycles slows start-up and exit."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


def initialise_worker(parent_pid: int, book_seed: int) -> None:
    """Set the seed, ignore Ctrl-C, and exit when the parent process does."""
    from lensutils.core.rng import set_book_seed  # imports NumPy, which --help must not

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    configure_garbage_collector()
    set_book_seed(book_seed)
