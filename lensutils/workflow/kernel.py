"""The kernel in which the runner executes notebooks."""

import atexit
import json
import os
import re
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from traitlets import Int, Unicode

from lensutils.core.rng import set_book_seed
from lensutils.workflow.startup import configure_garbage_collector


class BookKernel(IPythonKernel):
    """An IPython kernel that takes the book's seed and environment variables as options."""

    book_seed = Int(0, config=True)
    environment_json = Unicode("{}", config=True)

    def start(self) -> None:
        configure_garbage_collector()
        set_book_seed(self.book_seed)
        os.environ.update(json.loads(self.environment_json))
        # Closing the sockets can abort in libzmq, and the exit releases them anyway.
        atexit.unregister(self.parent.close)  # type: ignore[union-attr]
        super().start()

    def _process_children(self) -> list[Any]:
        # ipykernel signals these and waits for them before it exits. But a pool's resource trackers
        # ignore signals and exit only after their parent, and loky stops its own workers at exit.
        return [
            child
            for child in super()._process_children()
            if not re.search("loky|resource_tracker", " ".join(child.cmdline()))
        ]
