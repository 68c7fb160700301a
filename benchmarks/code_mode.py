"""Input tokens for five tasks, as plain parallel calls and as one script; and the CPU of a call inside a script.

    python benchmarks/code_mode.py

Both sides are scripted: no real model wrote the scripts or chose the calls. Tokens are Ferrule's own estimate of
every request's messages and tool definitions.
"""

import asyncio
import json
import resource
import statistics
import time
from typing import Any

from ferrule import Agent, tool
from ferrule.journal.view import text_tokens, tokens
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import CodeMode

CITIES = ["Oslo", "Seoul", "Lima", "Accra", "Pune"]
ORDERS = [
    {"id": n, "customer": n % 40, "total": 10 + n * 37 % 490, "status": "late" if n % 23 == 0 else "shipped"}
    for n in range(400)
]


@tool(read_only=True)
def list_orders(page: int) -> dict[str, Any]:
    """One page of 50 orders (id, customer, total, status), and whether more follow."""
    return {"orders": ORDERS[page * 50 : page * 50 + 50], "more": page < 7}


@tool(read_only=True)
def get_customer(id: int) -> dict[str, Any]:
    """A customer's name, city, address and notes."""
    address = f"{id + 1} Harbour Street, {CITIES[id % 5]}"
    return {
        "id": id,
        "name": f"Customer {id}",
        "city": CITIES[id % 5],
        "address": address,
        "notes": "Prefers email.",
    }


@tool(read_only=True)
def get_order(id: int) -> dict[str, Any]:
    """An order with its lines (sku, quantity, price)."""
    return {**ORDERS[id], "lines": [{"sku": f"S{id}-{n}", "quantity": n + 1, "price": 4.5} for n in range(4)]}


def pages(count: int) -> list[Any]:
    return [call("list_orders", page=page) for page in range(count)]


def everything(count: int) -> str:
    gathered = f"await asyncio.gather(*[list_orders(p) for p in range({count})])"
    return f"import asyncio\nrows = [o for p in {gathered} for o in p['orders']]\n"


TASKS = {
    "filter": ([pages(4)], everything(4) + "[o['id'] for o in rows if o['status'] == 'late']"),
    "join": (
        [pages(2), [call("get_customer", id=id) for id in range(40)]],
        everything(2)
        + "people = await asyncio.gather(*[get_customer(i) for i in {o['customer'] for o in rows}])\n"
        "near = {c['id'] for c in people if c['city'] == 'Oslo'}\n"
        "sum(o['total'] for o in rows if o['customer'] in near)",
    ),
    "fan out": (
        [[call("get_order", id=id) for id in range(50)]],
        "import asyncio\nfull = await asyncio.gather(*[get_order(i) for i in range(50)])\n"
        "sum(line['quantity'] for o in full for line in o['lines'])",
    ),
    "page": (
        [[one] for one in pages(8)],
        "count, page, more = 0, 0, True\nwhile more:\n    got = await list_orders(page)\n"
        "    count, page, more = count + len(got['orders']), page + 1, got['more']\ncount",
    ),
    "aggregate": (
        [pages(8)],
        everything(8) + "{s: sum(o['total'] for o in rows if o['status'] == s) for s in ('late', 'shipped')}",
    ),
}
TOOLS = [list_orders, get_customer, get_order]


def input_tokens(tools: Any, replies: list[Any]) -> int:
    model = ScriptedModel([*replies, "Done."])
    result = Agent(model, tools=tools).run("Do the task.")
    assert not any(getattr(message, "is_error", False) for message in result.messages), result.messages
    definitions = [
        json.dumps([(t.name, t.description, t.parameters) for t in r.tools]) for r in model.requests
    ]
    return sum(map(text_tokens, definitions)) + sum(tokens(m) for r in model.requests for m in r.messages)


async def cpu_ms_a_call(code: str) -> float:
    """With the interpreter's process: the difference between 1,000 calls and 100."""

    async def noop(n: int) -> int:
        return n

    def cpu() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    async def cost(count: int) -> float:
        model = ScriptedModel([call("run_code", code=code.replace("COUNT", str(count))), "Done."])
        before = cpu()
        result = await Agent(model, tools=CodeMode(tool(noop, read_only=True))).arun("Go.")
        assert result.messages[2].content == str(count), result.messages[2].content
        return cpu() - before

    return statistics.median([(await cost(1000) - await cost(100)) / 0.9 for _ in range(7)])


def main() -> None:
    rows = {
        name: (input_tokens(TOOLS, plain), input_tokens(CodeMode(TOOLS), [call("run_code", code=script)]))
        for name, (plain, script) in TASKS.items()
    }
    rows["all"] = (sum(row[0] for row in rows.values()), sum(row[1] for row in rows.values()))
    for name, (plain, scripted) in rows.items():
        print(f"| {name} | {plain:,} | {scripted:,} | {plain / scripted:.1f} |")
    for name, code in (
        ("one after another", "len([await noop(n) for n in range(COUNT)])"),
        ("gathered", "import asyncio\nlen(await asyncio.gather(*[noop(n) for n in range(COUNT)]))"),
    ):
        print(f"{name}: {asyncio.run(cpu_ms_a_call(code)):.2f} ms of CPU a call")


if __name__ == "__main__":
    main()
