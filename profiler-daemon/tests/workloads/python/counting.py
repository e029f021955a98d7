"""Stacks in which 3.9 and 3.10 cannot pair Python's frames with the evaluator's by counting."""
import itertools
import sys
import time

import _xxsubinterpreters as interpreters

WORK = """
import time
def work(levels):
    if levels: return work(levels - 1)
    end = time.thread_time() + 0.3
    while time.thread_time() < end: sum(range(10000))
work(3)
"""


def enter():
    interpreters.run_string(interpreters.create(), WORK)


def tiny(number):
    return number


def by_max(_):
    """Many samples fall in calls of the evaluator that have no frame yet, or none any more."""
    end = time.thread_time() + 1
    while time.thread_time() < end:
        max(itertools.repeat(0, 1000), key=tiny)


def by_sorted():
    sorted([0], key=by_max)


def descend(levels):
    descend(levels - 1) if levels else by_sorted()


def too_deep():
    sys.setrecursionlimit(2000)
    descend(1100)


globals()[sys.argv[1]]()
