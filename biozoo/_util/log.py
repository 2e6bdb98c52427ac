"""The `biozoo` logger. By default it prints records of level INFO and above to standard error."""

import logging
import sys

from tqdm import tqdm


class _ProgressBarHandler(logging.Handler):
    """Writes to the current `sys.stderr` through tqdm, which redraws any active progress bar below the record."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


logger = logging.getLogger("biozoo")
logger.addHandler(_ProgressBarHandler())
logger.propagate = False  # A handler on the root logger would print each record a second time.
if logger.level == logging.NOTSET:  # The caller may have set a level before this module is imported.
    logger.setLevel(logging.INFO)
