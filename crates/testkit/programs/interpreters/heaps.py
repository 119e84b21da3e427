"""Leaks beside a function that allocates ten times as much and keeps nothing. With `kill`, it ends by SIGKILL."""

import gc
import os
import signal
import sys

kept, cache = [], []


class Session:
    def __init__(self, size):
        self.data = bytes(size)  # leaks


def leak(size):
    kept.append(Session(size))
    return sys.getsizeof(kept[-1].data)


def churn(size):
    for _ in range(10):
        bytes(size)


def make_cycles():
    for _ in range(2000):
        session = Session(400)
        session.itself = session


def fill_cache():
    cache.extend("x" * (2000 + number % 2) for number in range(8000))


fill_cache()
make_cycles()
gc.collect()
leaked = 0
for turn in range(40_000):
    # CPython has arenas for the one size, and takes the other from malloc.
    size = 3000 if turn % 10 == 0 else 300
    leaked += leak(size)
    churn(size)
print("truth leak", leaked, flush=True)
if sys.argv[1:] == ["kill"]:
    os.kill(os.getpid(), signal.SIGKILL)
