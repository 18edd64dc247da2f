"""The progress bar that every long job shows."""

import threading

from tqdm import tqdm


class ProgressBar(tqdm):
    """A tqdm bar that leaves nothing behind in the process.

    tqdm's own starts a thread that never ends, even for a hidden bar. It also makes a multiprocessing lock, after
    which the host's `multiprocessing.set_start_method` raises an error.
    """

    monitor_interval = 0


ProgressBar.set_lock(threading.RLock())
