"""Runs each phase that its input names, and answers with a line. Each spends a known time below known frames."""
import asyncio
import ctypes
import gc
import os
import sys
import threading
import time

SECONDS = 0.1
native = ctypes.CDLL("./native.so")
native.burn.argtypes = [ctypes.c_double]


def compute(seconds=SECONDS):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for number in range(2000): number * number  # hot line


class Shape:
    def __init__(self):
        compute()  # calling line


def 计算():
    Shape()


def plain():
    计算()


def called_back():
    native.burn(SECONDS)


def mixed():
    native.call_back(ctypes.CFUNCTYPE(None)(called_back))


def tiny(number):
    return number


def busy_calls():
    end = time.thread_time() + 2 * SECONDS
    while time.thread_time() < end:
        sorted(range(500), key=tiny)


def inner_items():
    for _ in range(20):
        yield compute(SECONDS / 20)


def outer_items():
    yield from inner_items()


def generators():
    list(outer_items())


async def inner_task():
    for _ in range(20):
        await asyncio.sleep(0)
        compute(SECONDS / 20)


async def outer_task():
    await inner_task()


def coroutines():
    asyncio.run(outer_task())


def with_gil():
    compute()


def without_gil():
    native.burn(SECONDS)


def threads():
    both = [threading.Thread(target=target) for target in (with_gil, without_gil)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in both:
            step(thread)


def descend(levels):
    descend(levels - 1) if levels > 1 else compute(2 * SECONDS)


def deep():
    descend(200)


def too_deep():
    sys.setrecursionlimit(2000)
    descend(1100)


def in_child():
    compute()


def fork():
    done, report = os.pipe()
    if os.fork() == 0:
        in_child()
        os.write(report, b".")
        time.sleep(600)
        os._exit(0)
    os.read(done, 1)


def witness_0(): compute(0.001)
def witness_1(): compute(0.001)
def witness_2(): compute(0.001)


def churn():
    """Each function is freed before the next is made. Its callee shows what its name was."""
    addresses = []
    for turn in range(200):
        names = {}
        exec(f"def made_{turn % 3}(): witness_{turn % 3}()", globals(), names)
        made = names.popitem()[1]
        addresses.append(id(made.__code__))
        made()
        del made
        if "t" in sys.abiflags:
            gc.collect()  # Nothing else frees code in a free-threaded build.
    # In 3.13t, code is immortal once there has been a second thread.
    assert len(set(addresses)) < 100 or (sys.abiflags, sys.version_info.minor) == ("t", 13)


for line in sys.stdin:
    for phase in line.split():
        globals()[phase]()
    print(flush=True)
