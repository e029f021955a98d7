"""Starts threads with every form of name and object, and prints their names by id as JSON. For each line of its
input, the thread `spinner` takes that name and works. With an argument, it only works and waits a little."""
import _thread
import json
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

orders, done, never = queue.Queue(), queue.Queue(), threading.Event()


def spin():
    while True:
        threading.current_thread().name = orders.get()
        end = time.thread_time() + 0.1
        while time.thread_time() < end:
            pass
        done.put(None)


class Crowded(threading.Thread):
    """It has too many attributes to share their keys with its class, and the name comes last."""

    def __init__(self, **arguments):
        for number in range(100):
            setattr(self, f"field{number}", number)
        super().__init__(**arguments)


class Slotted(threading.Thread):
    __slots__ = ("first", "second")


def start(name, kind=threading.Thread, target=never.wait):
    thread = kind(target=target, name=name, daemon=True)
    thread.start()
    return thread


def foreign():
    """`threading` calls it Dummy-N, which says less than the kernel's name."""
    with open("/proc/thread-self/comm", "w") as comm:
        comm.write("foreign")
    done.put(threading.current_thread())
    never.wait()


start("spinner-with-a-long-name", target=spin)
start("waiter-with-a-long-name")
if sys.argv[1:]:
    for _ in range(5):
        orders.put("spinner-with-a-long-name")
        done.get()
    time.sleep(0.3)
    sys.exit()

start("größe-计算-🧵")
start("crowded", Crowded)
start("slotted", Slotted)
vars(start("with-dict"))
replaced = start("unseen")
replaced.__dict__ = {**vars(replaced), "_name": "replaced-dict"}
# With these, the indices of the dictionary of threads take two bytes.
for number in range(100):
    start(f"idle-{number}")
pool, both = ThreadPoolExecutor(2), threading.Barrier(2)
list(pool.map(lambda _: both.wait(), range(2)))
_thread.start_new_thread(foreign, ())
dummy = done.get()
while threading._limbo:
    time.sleep(0.01)
print(json.dumps({it.native_id: "foreign" if it is dummy else it.name for it in threading.enumerate()}), flush=True)
for line in sys.stdin:
    orders.put(line.strip())
    done.get()
    print(flush=True)
