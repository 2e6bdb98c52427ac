"""Progress bars, on standard error."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def create_bar(items: Iterable[Any] | None = None, *, label: str, **options: Any) -> tqdm:
    """Return a progress bar that is erased on completion, and disabled if standard error is not a terminal."""
    return tqdm(items, desc=label, leave=False, disable=None, dynamic_ncols=True, **options)
