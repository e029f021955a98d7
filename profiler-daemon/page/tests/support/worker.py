"""A target whose threads and labels change. Each line of input is "THREAD SECONDS": a new thread of that name
spends so long in `burn`, and stays. Any other line is the service under which it goes on as ./shop."""

import os
import sys
import threading
import time


def burn(name, seconds):
    with open(f"/proc/self/task/{threading.get_native_id()}/comm", "w") as comm:
        comm.write(name)
    while time.thread_time() < seconds:
        sum(range(5000))
    print("done", flush=True)
    threading.Event().wait()


print("ready", flush=True)
while len(words := sys.stdin.readline().split()) == 2:
    threading.Thread(target=burn, args=(words[0], float(words[1])), name=words[0], daemon=True).start()
print("replaced", flush=True)
os.execve("./shop", ["./shop"], {"OTEL_SERVICE_NAME": words[0]})
