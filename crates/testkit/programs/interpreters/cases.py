"""Usage: python cases.py CASE. Each case is a function here, and crates/cli/tests/cli/interpreters/ says what it must show."""

import ctypes
import gc
import importlib
import os
import signal
import sys
import threading
import time
import zlib


def work(rounds):
    x = 1
    for _ in range(rounds):
        x = ((x * 33 + 12345) ^ (x >> 7) ^ (x * x % 1021)) & 0xFFFFFF  # hottest
    return x


class Shape:
    def area(self):
        return work(2000)


def by_method():
    Shape().area()


def numbers():
    for _ in range(4):
        yield work(500)


def by_generator():
    for _ in numbers():
        pass


def failing():
    raise ValueError(work(2000))


def by_exception():
    try:
        failing()
    except ValueError:
        pass


def sort_key(_):
    return work(500)


def by_callback():
    sorted(range(4), key=sort_key)


def repeat(function, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        function()


def split():
    for function, seconds in (by_method, 0.4), (by_generator, 0.3), (by_exception, 0.25), (by_callback, 0.25):
        began = time.thread_time_ns()
        repeat(function, seconds)
        print("truth", function.__name__, time.thread_time_ns() - began)


def freed():
    """Each function is made, run and freed, so that the next takes its addresses."""
    for number in range(100, 400):
        scope = {"work": work}
        padding = "\n" * (number % 7)
        source = f"def made_{number}():\n{padding}    return work(6000)\n"
        exec(compile(source, f"made_{number}.py", "exec"), scope)  # noqa: S102
        scope[f"made_{number}"]()
        scope.clear()
    sys.stdout.flush()
    os.kill(os.getpid(), signal.SIGKILL)


def edited():
    """Two functions that differ only in a line near their top take turns at one address."""
    for number in range(200):
        before, after = ("", "\n") if number % 2 else ("\n", "")
        source = f"def edited_function():\n{before}    work(6000)\n{after}    x = 0\n" + "    x += 1\n" * 12
        scope = {"work": work}
        exec(source, scope)  # noqa: S102
        scope["edited_function"]()
        scope.clear()


def many_names():
    """The names of one stack do not fit into a ring at once."""
    scope = {"level_0": allocate}
    for level in range(1, 600):
        exec(compile(f"def level_{level}(): return level_{level - 1}()", "long" * 50, "exec"), scope)  # noqa: S102
    scope["level_599"]()


def remapping():
    """A forked child's first samples come while it has unmapped a range that it is about to map again."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    size, writable, anonymous, fixed = 1 << 20, 3, 0x22, 0x10
    for _ in range(8):
        if os.fork() == 0:
            address = libc.mmap(None, size, writable, anonymous, -1, 0)
            libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(size))
            repeat(by_method, 0.02)
            libc.mmap(address, size, writable, anonymous | fixed, -1, 0)
            repeat(by_method, 0.02)
            os._exit(ctypes.string_at(address, size) != bytes(size))
        assert os.wait()[1] == 0


def allocate():
    return bytearray(1 << 20)


def allocating():
    for _ in range(200):
        allocate()


def stress():
    def in_thread():
        for _ in range(20):
            by_generator()
            by_exception()

    for name in "argparse", "asyncio", "decimal", "email.parser", "json", "unittest":
        importlib.import_module(name)
    for _ in range(4):
        child = os.fork()
        if child == 0:
            in_thread()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        threads = [threading.Thread(target=in_thread) for _ in range(3)]
        for thread in threads:
            thread.start()
        cycles = [[] for _ in range(20000)]
        for cycle in cycles:
            cycle.append(cycle)
        del cycles
        gc.collect()
        for thread in threads:
            thread.join()
    # These are still there when the interpreter shuts down.
    for _ in range(8):
        threading.Thread(target=repeat, args=(lambda: time.sleep(0.001), 60), daemon=True).start()
    print("ok")


def compare(_left, _right):
    return work(200) & 1


def through_c():
    """libc calls back into Python, and zlib runs with the GIL released."""
    qsort = ctypes.CDLL(None).qsort
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    items = (ctypes.c_int * 64)()
    data = os.urandom(1 << 16)

    def sort():
        qsort(items, 64, 4, callback)

    def squeeze():
        zlib.compress(data)

    repeat(sort, 0.2)
    repeat(squeeze, 0.2)


class Größe(threading.Thread):
    def run(self):
        # Asking for the attributes moves them into a dictionary.
        vars(self)
        repeat(by_method, 0.2)


def named_threads():
    threads = [threading.Thread(target=repeat, args=(by_method, 0.2), name="a name longer than the kernel keeps")]
    threads.append(Größe(name="größe 線 🧵"))
    for thread in threads:
        thread.start()
        thread.join()


def recurse(levels):
    return recurse(levels - 1) + 1 if levels else work(200000)


def deep():
    sys.setrecursionlimit(10000)
    repeat(lambda: recurse(3000), 0.2)


class Order:
    def __init__(self):
        work(2000)


def constructors():
    repeat(lambda: Order(), 0.2)


def sandboxed():
    """Installs a filter that kills for process_vm_writev, and goes on under it, also in a new program."""
    import platform
    import struct

    call = {"x86_64": 311, "aarch64": 271}[platform.machine()]
    load_number, if_equal, verdict = 0x20, 0x15, 0x06
    steps = [(load_number, 0, 0, 0), (if_equal, 0, 1, call), (verdict, 0, 0, 0x80000000), (verdict, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    no_new_privileges, set_seccomp, filter_mode = 38, 22, 2
    repeat(by_method, 0.1)
    assert prctl(no_new_privileges, word(1), word(0), word(0), word(0)) == 0
    assert prctl(set_seccomp, word(filter_mode), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
    repeat(by_generator, 0.1)
    os.execve(sys.executable, [sys.executable, __file__, "constructors"], os.environ)


def greenlets():
    from greenlet import greenlet

    def ping():
        while True:
            by_method()
            main.switch()

    def pong():
        by_generator()
        other.switch()

    main, other = greenlet.getcurrent(), greenlet(ping)
    repeat(pong, 0.4)


for case in sys.argv[1:]:
    globals()[case]()
