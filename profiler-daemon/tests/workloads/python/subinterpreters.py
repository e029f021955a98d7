"""Works in a subinterpreter on the main thread, in another on a thread of its own, and in the main one again."""
import threading
import time

try:
    import _interpreters as interpreters
except ImportError:
    import _xxsubinterpreters as interpreters

SOURCE = """
import time
def {0}():
    end = time.thread_time() + 0.25
    while time.thread_time() < end:
        sum(range(2000))
{0}()
time.sleep(0.2)
"""


def host(name):
    interpreters.run_string(interpreters.create(), SOURCE.format(name))


time.sleep(0.2)
host("guest_of_main")
thread = threading.Thread(target=host, args=["guest_of_thread"])
thread.start()
thread.join()
exec(SOURCE.format("back_in_main"))
