"""Waits for the GIL, for locks and in tasks. Each case prints what it really spent."""

import asyncio
import collections.abc
import concurrent.futures
import sys
import threading
import time

# Long beside the time between two readings of the tasks, also on a slow machine.
WAIT = 2


def truth(name, seconds):
    print("truth", name, int(seconds * 1e9), flush=True)


def spin(seconds):
    began = time.thread_time()
    while time.thread_time() < began + seconds:
        for _ in range(20000):
            pass
    return time.thread_time() - began


def hog(stop):
    while not stop:
        pass


def gil():
    """Each time that it has slept, `polite` waits out the switch interval."""
    sys.setswitchinterval(0.03)
    stop = []
    thread = threading.Thread(target=hog, args=(stop,))
    thread.start()
    waited = polite()
    stop.append(True)
    thread.join()
    truth("polite", waited)


def polite():
    began, turns = time.monotonic(), 30
    for _ in range(turns):
        time.sleep(0.01)
    return time.monotonic() - began - turns * 0.01


def locks():
    lock = threading.Lock()
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        with lock:
            waited = pool.submit(wants_lock, lock)
            pool.submit(int).result()
            time.sleep(0.5)
        waited.result()
        threading.Event().wait(0.2)


def wants_lock(lock):
    began = time.monotonic()
    with lock:
        truth("wants_lock", time.monotonic() - began)


async def fetch(name, seconds):
    began = time.monotonic()
    await asyncio.sleep(seconds)  # the await
    truth(name, time.monotonic() - began)


async def compute(name):
    await asyncio.sleep(0)
    truth(name, spin(0.2))


async def rows():
    await fetch("by_generator", WAIT)
    yield


async def by_generator():
    async for _ in rows():
        pass


async def by_await(work):
    await asyncio.create_task(work)


async def by_gather(work):
    await asyncio.gather(asyncio.sleep(0), work)


async def by_group(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(work)


async def by_wait():
    await asyncio.wait([asyncio.create_task(fetch("by_wait", WAIT))])


async def by_wait_for():
    await asyncio.wait_for(fetch("by_wait_for", WAIT), 60)


async def by_shield():
    await asyncio.shield(asyncio.gather(fetch("by_shield", WAIT)))


async def by_open_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(fetch("by_open_group", WAIT))
        await asyncio.sleep(WAIT)


async def by_anyio():
    async with sys.modules["anyio"].create_task_group() as group:
        group.start_soon(fetch, "by_anyio", WAIT)


class Foreign(collections.abc.Coroutine):
    """As aiohttp's requests and Cython's coroutines are."""

    def __init__(self, inner):
        self.inner = inner

    def send(self, value):
        return self.inner.send(value)

    def throw(self, *error):
        return self.inner.throw(*error)

    def __await__(self):
        return self.inner.__await__()


def in_thread():
    return asyncio.get_running_loop().run_in_executor(None, time.sleep, WAIT)


async def timed(make):
    began = time.monotonic()
    await make()
    truth(make.__name__, time.monotonic() - began)


async def on_gathered_future():
    await asyncio.gather(in_thread())


async def on_set_of_futures():
    await asyncio.wait([in_thread()])


async def on_future_with_timeout():
    await asyncio.wait_for(in_thread(), 60)


async def on_foreign():
    await asyncio.gather(Foreign(asyncio.sleep(WAIT)))


async def request(*more):
    parents = [by_await, by_gather, by_group]
    for parent in parents:
        await parent(compute("cpu_" + parent.__name__))
    await asyncio.gather(
        *(parent(fetch(parent.__name__, WAIT)) for parent in parents),
        *(way() for way in [by_generator, by_wait, by_wait_for, by_shield, by_open_group, *more]),
        *(timed(end) for end in [on_gathered_future, on_set_of_futures, on_future_with_timeout, on_foreign]),
    )


async def common():
    await asyncio.sleep(3600)


async def rare():
    await asyncio.sleep(3600)


async def crowd(count):
    tasks = [asyncio.create_task(rare() if index % 4 == 0 else common()) for index in range(count)]
    await asyncio.sleep(0)
    print("done", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    return tasks


def tasks():
    asyncio.run(request())


def uvloop_tasks():
    import anyio
    import uvloop

    # It loads its back end at the first use.
    anyio.run(anyio.sleep, 0)
    uvloop.install()
    asyncio.run(request(by_anyio))


def many_tasks():
    asyncio.run(crowd(10000))


def few_tasks():
    asyncio.run(crowd(20))


globals()[sys.argv[1]]()
