"""Spreading work on arrays over the cores. NumPy, SciPy, OpenCV, GEOS and PROJ all release the interpreter lock.

Work is cut up in the same way whatever the number of cores, so that every machine gets the same result.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from weedscout.cores import usable_cores

# A block's columns stay in the processor's cache, and each call on one outlasts a change of thread.
BLOCK_ROWS = 32_768


def blocks(count: int, size: int = BLOCK_ROWS) -> list[slice]:
    """Cuts `count` rows into slices of up to `size`. There is always at least one, which may be empty."""
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def in_parallel[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yields each item's result in order. Only a few are worked out ahead, so large ones do not fill the memory."""
    if len(items := list(items)) < 2:
        yield from map(work, items)
        return
    cores = usable_cores()
    with threads(cores) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 2 * cores:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def for_each[Item](work: Callable[[Item], object], items: Iterable[Item]) -> None:
    deque(in_parallel(work, items), maxlen=0)


def by_blocks(work: Callable[[slice], np.ndarray], count: int, size: int = BLOCK_ROWS) -> np.ndarray:
    """Returns an array of `count` rows, of which `work` makes one slice at a time."""
    slices = blocks(count, size)
    for rows, part in zip(slices, in_parallel(work, slices), strict=True):
        if rows.start == 0:
            whole = np.empty((count, *part.shape[1:]), part.dtype)
        whole[rows] = part
    return whole


@contextmanager
def threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """Yields a pool of threads. If the block fails, work that has not begun is dropped."""
    with one_blas_thread():
        pool = ThreadPoolExecutor(count)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


class _BlasLimit:
    """The limit is the whole process's. So the first thread that needs it sets it, and the last one lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = threading.RLock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps the linear algebra library from using its own threads, which on small matrices only spin."""
        with self._lock:
            if not self._holders:
                self._limit.enter_context(self._libraries.limit(limits=1, user_api="blas"))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.close()

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController()


one_blas_thread = _BlasLimit().held
