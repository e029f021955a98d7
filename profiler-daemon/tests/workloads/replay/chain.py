"""Keeps its main thread in outer, middle and leaf."""


def leaf():
    total = 0
    while True:
        total ^= 1


def middle():
    # A call through C enters the evaluator again.
    sorted([0], key=lambda _: leaf())


def outer():
    print("ready", flush=True)
    middle()


outer()
