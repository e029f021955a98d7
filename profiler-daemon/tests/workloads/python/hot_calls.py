"""Runs a loop of small calls, which CPython's JIT compiles."""
import sys
import time

assert sys._jit.is_enabled()


def mix(total, number):
    return (total * 7 + number) % 65521


def loop():
    total = 0
    for number in range(50000):
        total = mix(total, number)


end = time.thread_time() + 0.7
while time.thread_time() < end:
    loop()
time.sleep(0.3)
