"""Waits for the GIL, for locks and in tasks. Each case prints what it really spent."""

import asyncio
import concurrent.futures
import sys
import threading
import time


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
    await fetch("by_generator", 0.4)
    yield


async def by_generator():
    async for _ in rows():
        pass


async def by_await():
    await asyncio.create_task(fetch("by_await", 0.4))
    await asyncio.create_task(compute("cpu_by_await"))


async def by_gather():
    await asyncio.gather(fetch("by_gather", 0.4), asyncio.sleep(0))
    await asyncio.gather(compute("cpu_by_gather"))


async def by_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(fetch("by_group", 0.4))
    async with asyncio.TaskGroup() as group:
        group.create_task(compute("cpu_by_group"))


async def by_wait():
    await asyncio.wait([asyncio.create_task(fetch("by_wait", 0.4))])


async def by_wait_for():
    await asyncio.wait_for(fetch("by_wait_for", 0.4), 60)


async def request():
    await asyncio.gather(by_generator(), by_wait(), by_wait_for(), by_await(), by_gather(), by_group())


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
    import uvloop

    uvloop.install()
    tasks()


def many_tasks():
    asyncio.run(crowd(10000))


def few_tasks():
    asyncio.run(crowd(20))


globals()[sys.argv[1]]()
