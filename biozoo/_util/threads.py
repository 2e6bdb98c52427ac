"""Background prefetching for iterators."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_END: Any = object()


def prefetch_items[T](items: Iterable[T], buffer_size: int = 2) -> Iterator[T]:
    """Yield `items` in order, while a background thread computes up to `buffer_size` of them in advance."""
    source = iter(items)
    with ThreadPoolExecutor(1) as pool:
        pending = deque(pool.submit(next, source, _END) for _ in range(buffer_size))
        while (item := pending.popleft().result()) is not _END:
            pending.append(pool.submit(next, source, _END))
            yield item
