"""`nbdev-test`, without a full garbage collection for each notebook as the process ends.

Every notebook gets an IPython shell, and every shell collects as it closes. With torch and
transformers loaded, that takes longer than running most notebooks.
"""

import gc

from IPython.core.interactiveshell import InteractiveShell
from nbdev.test import nbdev_test

close = InteractiveShell.atexit_operations


def close_quickly(shell: InteractiveShell) -> None:
    gc.freeze()
    close(shell)


InteractiveShell.atexit_operations = close_quickly

if __name__ == "__main__":
    nbdev_test()
