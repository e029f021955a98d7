"""Rests, runs 30 new functions for 10 ms each, and exits without cleaning up."""
import os
import time

STEP = """
def step_{0}():
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        sum(range(2000))
"""

for number in range(30):
    exec(STEP.format(number))
time.sleep(0.3)
for number in range(30):
    globals()[f"step_{number}"]()
os._exit(0)
