"""Prints real tables of lines, each with the line that the interpreter gives every instruction."""
import argparse
import asyncio.base_events
import ctypes
import json
import sys

line_at = ctypes.pythonapi.PyCode_Addr2Line
line_at.argtypes = [ctypes.py_object, ctypes.c_int]


def describe(code):
    table = code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab
    lines = [max(line_at(code, offset), 0) for offset in range(0, len(code.co_code), 2)]
    yield code.co_name, code.co_firstlineno, list(table), lines
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from describe(constant)


sources = [open(module.__file__).read() for module in (argparse, asyncio.base_events)]
sources.append("f(" + "a, " * 200 + "\n" * 5000 + "b)")
json.dump([row for source in sources for row in describe(compile(source, "", "exec"))], sys.stdout)
