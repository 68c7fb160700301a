"""Twenty tasks, written for this project by a model, whose second call needs the result of the first."""

from ferrule.errors import ToolError


def _table(rows: dict, key: object) -> object:
    try:
        return rows[str(key).strip().lower()]
    except KeyError:
        raise ToolError(f"Nothing is known of {key!r}.") from None


def add(a: float, b: float) -> float:
    """Add two numbers."""
    return round(a + b, 6)


def subtract(a: float, b: float) -> float:
    """Subtract b from a."""
    return round(a - b, 6)


def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return round(a * b, 6)


def divide(a: float, b: float) -> float:
    """Divide a by b."""
    return round(a / b, 6)


def find_customer_id(name: str) -> str:
    """Find the id of a customer from their name."""
    return _table({"northwind": "C-481", "contoso": "C-907"}, name)


def get_balance(customer_id: str) -> int:
    """Get the balance of a customer's account from the customer's id."""
    return _table({"c-481": 2750, "c-907": 614}, customer_id)


def locate_parcel(number: str) -> str:
    """Find the city where a parcel is now."""
    return _table({"p77": "Leeds", "p12": "Porto"}, number)


def get_temperature(city: str) -> int:
    """Get the temperature in a city, in Celsius."""
    return _table({"leeds": 11, "porto": 23, "cairo": 35}, city)


def to_fahrenheit(celsius: float) -> float:
    """Convert a temperature from Celsius to Fahrenheit."""
    return round(celsius * 1.8 + 32, 6)


def get_price(item: str) -> float:
    """Get the price of one item, in dollars."""
    return _table({"lamp": 34, "chair": 58, "kettle": 26}, item.removesuffix("s"))


def to_euros(dollars: float) -> float:
    """Convert an amount in dollars to euros."""
    return round(dollars * 0.5, 6)


def find_isbn(title: str) -> str:
    """Find the ISBN of a book from its title."""
    return _table({"emma": "978-11", "dracula": "978-42"}, title)


def count_copies(isbn: str) -> int:
    """Count the copies in stock of the book with this ISBN."""
    return _table({"978-11": 17, "978-42": 63}, isbn)


SUMS = [add, subtract, multiply, divide]
ACCOUNTS = [find_customer_id, get_balance]
WEATHER = [locate_parcel, get_temperature, to_fahrenheit]
SHOP = [get_price, multiply, to_euros]
BOOKS = [find_isbn, count_copies]

# The tools, the request, and the number that the last result and the answer must both hold.
_TEST = [
    (SUMS, "Add 148 and 276, then divide the sum by 8.", 53),
    (SUMS, "Subtract 39 from 112 and multiply what is left by 6.", 438),
    (SUMS, "Divide 945 by 15, then add 28.", 91),
    (SUMS, "What is 17 times 19, minus 45?", 278),
    (SUMS, "Multiply 13 by 21, then multiply the product by 4.", 1092),
    (SUMS, "先计算 64 除以 4，再把结果加上 27", 43),
    (SUMS, "I bought 7 boxes of 24 eggs and broke 15 eggs. How many are left?", 153),
    (ACCOUNTS, "Look up the id of the customer Northwind and then get their balance.", 2750),
    (ACCOUNTS, "What is the balance of the customer named Contoso?", 614),
    (ACCOUNTS, "Find Contoso's customer id and tell me how much is in the account.", 614),
    (WEATHER, "Find where parcel P77 is, then tell me the temperature there.", 11),
    (WEATHER, "How warm is it in the city where parcel P12 is now?", 23),
    (WEATHER, "Get the temperature in Cairo and convert it to Fahrenheit.", 95),
    (WEATHER, "What is the temperature in Porto, in Fahrenheit?", 73.4),
    (SHOP, "Get the price of a lamp and multiply it by 9.", 306),
    (SHOP, "How much do 12 chairs cost?", 696),
    (SHOP, "Look up the price of a kettle, then convert it to euros.", 13),
    (BOOKS, "Find the ISBN of Emma and count the copies in stock.", 17),
    (BOOKS, "How many copies of Dracula are in stock?", 63),
    (BOOKS, "Get the ISBN for the title Dracula. After that, check its stock.", 63),
]
_TUNE = [
    (SUMS, "Take 18 away from 90 and then divide by 9.", 8),
    (SUMS, "Add 31 to 46, then add 58 to that.", 135),
    (ACCOUNTS, "How much does Northwind have in its account?", 2750),
    (WEATHER, "Check the temperature in Leeds and give it to me in Fahrenheit.", 51.8),
    (SHOP, "What does a chair cost in euros?", 29),
    (BOOKS, "Look up Emma's ISBN, then see how many we have.", 17),
    (SUMS, "Multiply 8 by 14, and multiply that by 5.", 560),
    (SUMS, "What is 96 over 6, plus 13?", 29),
    (SUMS, "Six friends share a bill of 78 plus a tip of 12. What does each pay?", 15),
    (BOOKS, "Do we have Emma in stock, and how many?", 17),
    (WEATHER, "What is the weather like where parcel P12 is?", 23),
    (SHOP, "I need 5 kettles. What will that come to?", 130),
]


def load(sample: str) -> list[dict]:
    return [
        {
            "id": f"two_step_{sample}_{n}",
            "category": "two-step",
            "tools": tools,
            "prompt": prompt,
            "expected": value,
        }
        for n, (tools, prompt, value) in enumerate(_TEST if sample == "test" else _TUNE)
    ]
