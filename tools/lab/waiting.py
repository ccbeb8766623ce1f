import time
from collections.abc import Callable
from http.client import HTTPException
from typing import TypeVar

T = TypeVar("T")
INTERVAL = 0.25
# A kubelet that misses a change to a pod finds it at its next sync, up to 90 s later.
LONGEST_WAIT = 180
# What a check may raise while the thing it looks at is missing, null or not yet valid.
NOT_YET = (AssertionError, LookupError, TypeError, ValueError, OSError, HTTPException)


def eventually(check: Callable[[], T | None], what: str = "", timeout: float = LONGEST_WAIT) -> T:
    """Return the first true result of `check`. The time limit is for hangs, and measures nothing."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := check():
                return result
            last = repr(result)
        except NOT_YET as error:
            last = f"{type(error).__name__}: {error}"
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:.0f} s for {what or 'a condition'}; last saw {last}")
        time.sleep(INTERVAL)


def steadily(check: Callable[[], object], seconds: float, what: str = "") -> None:
    """Fail unless `check` stays true for that long."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert check(), f"{what or 'a condition'} stopped being true"
        time.sleep(INTERVAL)
