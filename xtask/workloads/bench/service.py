"""service.py PORT: a shop that answers /orders/N with JSON, from a database in memory."""
import json
import logging
import os
import re
import sqlite3
import sys
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ORDERS = 1000


@dataclass
class Item:
    name: str
    count: int
    price: str


class Shop(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self) -> None:
        super().setup()
        self.database = sqlite3.connect(":memory:")
        self.database.execute("create table items (id, name, count, cents)")
        self.database.execute("create index by_id on items (id)")
        rows = ((row % ORDERS, f"item {row}", row % 7, row * 13 % 9999) for row in range(20 * ORDERS))
        self.database.executemany("insert into items values (?, ?, ?, ?)", rows)

    def do_GET(self) -> None:
        route = re.fullmatch(r"/orders/(\d+)", self.path)
        if not route:
            return self.send_error(404)
        rows = self.database.execute("select name, count, cents from items where id = ?", [int(route[1]) % ORDERS])
        items = [Item(name, count, str(Decimal(cents) / 100)) for name, count, cents in rows]
        order = {"at": datetime.now(timezone.utc).isoformat(), "items": [asdict(item) for item in items]}
        body = json.dumps(order, indent=1).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        logging.info(format, *args)


logging.basicConfig(filename=os.devnull, level=logging.INFO)
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Shop).serve_forever()
