"""Three threads wait for ever. For each line that is not 0, the main thread waits briefly and often."""
import os
import sys
import threading
import time

held = threading.Lock()
held.acquire()


def sleeper(): time.sleep(600)
def locker(): held.acquire()
def reader(): os.read(os.pipe()[0], 1)
def nap(): time.sleep(0.0005)
def knock(): held.acquire(timeout=0.0005)


def descend(levels, then):
    descend(levels - 1, then) if levels > 1 else then()


def rival():
    end = time.thread_time() + 0.15
    while time.thread_time() < end:
        sum(range(1000))


for idler in (sleeper, locker, reader):
    threading.Thread(target=idler, daemon=True).start()

for line in sys.stdin:
    if line.strip() != "0":
        for _ in range(400):
            descend(40, nap)
            knock()
        other = threading.Thread(target=rival)
        other.start()
        rival()
        other.join()
    print(flush=True)
