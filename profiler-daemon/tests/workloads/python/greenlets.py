"""Greenlets of gevent take turns, each below its own function. One starts others from deep in its stack."""
import time

import gevent


def compute():
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        sum(range(2000))


def child():
    compute()


def parent(depth):
    if depth:
        return sorted([depth - 1], key=parent)
    for _ in range(20):
        gevent.spawn(child).join()
        compute()


def in_main():
    for _ in range(20):
        gevent.sleep(0.001)
        compute()


job = gevent.spawn(parent, 5)
in_main()
job.join()
time.sleep(0.3)
