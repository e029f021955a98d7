"""Has pycodestyle check asyncio's sources. It waits for a line before and after, and prints the seconds taken."""
import asyncio
import sys
import time

import pycodestyle

print(flush=True)
input()
began = time.monotonic()
for _ in range(int(sys.argv[1])):
    pycodestyle.StyleGuide(reporter=pycodestyle.BaseReport).check_files(asyncio.__path__)
print(time.monotonic() - began, flush=True)
input()
