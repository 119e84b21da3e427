"""Leaks beside a function that allocates ten times as much and keeps nothing. With `kill`, it ends by SIGKILL."""

import gc
import os
import signal
import sys

kept, cache = [], []


def payload(size):
    return bytes(size)  # leaks


class Session:
    def __init__(self, size):
        self.data = payload(size)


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


def read_short():
    reader, writer = os.pipe()
    for _ in range(20_000):
        os.write(writer, b"x" * 400)
        # The block is made for all that was asked for, and then shrunk.
        cache.append(os.read(reader, 4096))
    print("truth read_short", 20_000 * sys.getsizeof(cache[-1]))


def fill_cache():
    cache.extend("x" * (2000 + number % 2) for number in range(8000))


fill_cache()
read_short()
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
