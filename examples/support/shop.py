"""The shop's own data, which knows nothing of agents."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

_TABLES = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer TEXT, item TEXT, euros INTEGER);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id INTEGER UNIQUE, euros INTEGER);
INSERT OR IGNORE INTO orders VALUES
    (1, 'customer-1', 'kettle', 40), (2, 'customer-1', 'lamp', 120), (3, 'customer-2', 'chair', 90);
"""


@dataclass(frozen=True)
class Order:
    id: int
    item: str
    euros: int


@dataclass(frozen=True)
class Account:
    """One customer's view of the shop. Whatever a model asks for, it reaches no one else's orders."""

    database: Path
    customer: str

    def orders(self) -> list[Order]:
        with closing(self._connect()) as connection:
            rows = connection.execute(
                "SELECT id, item, euros FROM orders WHERE customer = ?", [self.customer]
            )
            return [Order(*row) for row in rows]

    def refund(self, order: Order, key: str) -> None:
        """An order is refunded once, however often this is called."""
        with closing(self._connect()) as connection, connection:
            connection.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", [key, order.id, order.euros])

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.database)
        connection.executescript(_TABLES)
        return connection
