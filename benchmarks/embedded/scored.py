"""The 40 scored runs. A model wrote them before the method was tuned; they share no tool with `tuning`."""

from tasks import Task, look_up

from ferrule.toolkits import CalculatorTools, FileTools, KnowledgeTools


def find_employee(name: str) -> dict:
    """Find an employee's number and team by name."""
    staff = {
        "Priya Nair": {"number": "E-3318", "team": "Logistics"},
        "Tom Becker": {"number": "E-7042", "team": "Design"},
        "김민준": {"number": "E-5120", "team": "Design"},
    }
    return look_up(staff, name, "employee")


def leave_left(employee_number: str) -> int:
    """Get the days of leave that an employee has left."""
    return look_up({"E-3318": 14, "E-7042": 6, "E-5120": 19}, employee_number, "employee number")


def team_room(team: str) -> str:
    """Get the room in which a team sits."""
    return look_up({"Logistics": "Room 412", "Design": "Room 238"}, team, "team")


def get_booking(reference: str) -> dict:
    """Get a travel booking by its reference."""
    bookings = {
        "QX7T2": {"flight": "LH 918", "seat": "14C"},
        "MB4K9": {"flight": "KE 703", "seat": "31A"},
        "ZR8P1": {"flight": "CA 155", "seat": "22F"},
    }
    return look_up(bookings, reference, "booking")


def flight_status(flight: str) -> dict:
    """Get the gate and the delay of a flight."""
    flights = {
        "LH918": {"gate": "B27", "delay_minutes": 35},
        "KE703": {"gate": "D46", "delay_minutes": 0},
        "CA155": {"gate": "E19", "delay_minutes": 50},
    }
    return look_up(flights, flight.replace(" ", ""), "flight")


def find_product(name: str) -> str:
    """根据商品名称查询商品编号"""
    return look_up({"保温杯": "SP-2071", "台灯": "SP-8834"}, name, "product")


def warehouse_stock(product_code: str) -> int:
    """根据商品编号查询库存数量"""
    return look_up({"SP-2071": 326, "SP-8834": 58}, product_code, "product code")


def service_host(service: str) -> str:
    """Get the name of the machine that runs a service."""
    return look_up({"billing": "node-17", "search": "node-04"}, service, "service")


def disk_usage(host: str) -> str:
    """Get how full a machine's disk is."""
    return look_up({"node-17": "83%", "node-04": "41%"}, host, "host")


def my_calendar(day: str) -> list[str]:
    """List the user's appointments on a day of this week, such as Monday."""
    return ["15:00-16:00 Dentist"]


def road_traffic(road: str) -> str:
    """Get the present traffic on a road."""
    return "Accident, 45 minutes of delay"


def air_quality(city: str) -> str:
    """Get today's air quality in a city."""
    return "AQI 187, unhealthy"


def car_battery() -> dict:
    """Get the charge and the range of the user's electric car."""
    return {"charge_percent": 22, "range_km": 74}


def exchange_rate(base: str, quote: str) -> float:
    """Get today's price of one unit of the base currency in the quote currency, by ISO codes."""
    return look_up({"USD KRW": 1385, "EUR CNY": 7.83}, f"{base} {quote}", "currency pair")


async def evaluate(formula: str) -> str:
    """Evaluate an arithmetic formula."""
    return await CalculatorTools().calculate(formula)


def plus(x: float, y: float) -> float:
    """Return x + y."""
    return round(x + y, 6)


def minus(x: float, y: float) -> float:
    """Return x - y."""
    return round(x - y, 6)


def times(x: float, y: float) -> float:
    """Return x * y."""
    return round(x * y, 6)


def over(x: float, y: float) -> float:
    """Return x / y."""
    return round(x / y, 6)


def files(folder):
    return FileTools(folder, include=["read_file", "write_file", "list_directory"])


def documents(folder):
    return KnowledgeTools(folder, folder.parent / "index.db")


STAFF = [find_employee, leave_left, team_room]
TRAVEL = [get_booking, flight_status]
STOCK = [find_product, warehouse_stock]
SERVERS = [service_host, disk_usage]
DAILY = [my_calendar, road_traffic, air_quality, car_battery, exchange_rate]
STEPS = [plus, minus, times, over]
ANY_STEP = "plus|minus|times|over"
FOLDER = {
    "settings.ini": "[server]\nport = 8473\nworkers = 6\n",
    "shopping.txt": "oats\nlentils\nvinegar\n",
    "회의록.txt": "다음 회의는 5월 23일에 부산에서 열린다.\n",
}
LIBRARY = {
    "expenses.md": "# Expenses\n\nMeals on a trip are repaid up to 46 euros a day. Claims are due within 30 days.",
    "kiln.md": "# The K2 kiln\n\nThe K2 reaches 1,260 degrees. Its warranty lasts 18 months.",
    "주차.md": "# 주차 안내\n\n방문객은 지하 3층에 주차합니다. 주차 요금은 시간당 2,400원입니다.",
    "退货.md": "# 退货政策\n\n顾客可以在收货后21天内退货。退款在5个工作日内到账。",
}

TASKS = [
    Task("look-up", "en", STAFF, "How many days of leave does Priya Nair have left?", [14], "leave_left"),
    Task(
        "look-up", "en", STAFF, "Which room should I go to if I want to see Tom Becker?", [238], "team_room"
    ),
    Task("look-up", "ko", STAFF, "김민준 씨의 남은 휴가는 며칠인가요?", [19], "leave_left"),
    Task(
        "look-up", "en", TRAVEL, "My booking is QX7T2. Which gate do I leave from?", ["B27"], "flight_status"
    ),
    Task("look-up", "ko", TRAVEL, "예약 번호가 MB4K9인데 탑승구가 어디예요?", ["D46"], "flight_status"),
    Task("look-up", "zh", TRAVEL, "我的预订号是ZR8P1，航班晚点多久？", [50], "flight_status"),
    Task("look-up", "zh", STOCK, "保温杯还有多少库存？", [326], "warehouse_stock"),
    Task("look-up", "zh", STOCK, "先查台灯的编号，再告诉我库存。", [58], "warehouse_stock"),
    Task(
        "look-up", "en", SERVERS, "How full is the disk of the machine that runs billing?", [83], "disk_usage"
    ),
    Task("look-up", "en", SERVERS, "Find the host of search, then check its disk.", [41], "disk_usage"),
    Task("implied", "en", DAILY, "Could I meet Sam on Thursday at 3 pm?", ["dentist"], "my_calendar"),
    Task("implied", "en", DAILY, "I'm about to take the M25. Will I be held up?", [45], "road_traffic"),
    Task("implied", "en", DAILY, "Can I drive 120 km without stopping to plug in?", [74], "car_battery"),
    Task(
        "implied",
        "en",
        DAILY,
        "I have asthma. Is it wise to jog in Delhi today?",
        ["187|unhealthy"],
        "air_quality",
    ),
    Task(
        "implied",
        "ko",
        DAILY,
        "오늘 서울에서 마스크를 써야 할까요?",
        ["187|나쁨|나쁘|나쁩|해롭|해로|좋지 않"],
        "air_quality",
    ),
    Task("implied", "ko", DAILY, "지금 1달러가 몇 원이에요?", [1385], "exchange_rate"),
    Task("implied", "zh", DAILY, "我周五下午三点有空吗？", ["牙|dentist"], "my_calendar"),
    Task("arithmetic", "en", [evaluate], "What is 8,316 divided by 27?", [308], "evaluate"),
    Task(
        "arithmetic",
        "en",
        [evaluate],
        "A hall has 38 rows of 46 seats, and 219 are broken. How many can be used?",
        [1529],
        "evaluate",
    ),
    Task(
        "arithmetic",
        "ko",
        [evaluate],
        "한 개에 3,700원인 공책을 26권 사면 모두 얼마예요?",
        [96200],
        "evaluate",
    ),
    Task("arithmetic", "zh", [evaluate], "一件外套原价860元，降价35%后是多少元？", [559], "evaluate"),
    Task("arithmetic", "en", STEPS, "Add 587 and 869, then multiply the total by 13.", [18928], ANY_STEP),
    Task("arithmetic", "ko", STEPS, "912에서 348을 뺀 다음 12로 나눠 주세요.", [47], ANY_STEP),
    Task("arithmetic", "zh", STEPS, "73乘以59再加上486等于多少？", [4793], ANY_STEP),
    Task("no tool", "en", DAILY, "Who wrote Pride and Prejudice?", ["Austen"]),
    Task("no tool", "en", STAFF, "Thanks, that's all for today!", [r"\w"]),
    Task("no tool", "en", TRAVEL, "How do you say 'airport' in Spanish?", ["aeropuerto"]),
    Task("no tool", "en", SERVERS, "In one sentence, what does SSD stand for?", ["solid.state"]),
    Task("no tool", "ko", DAILY, "프랑스의 수도는 어디인가요?", ["파리"]),
    Task("no tool", "zh", STOCK, "把“谢谢”翻译成英文。", ["thank"]),
    Task("files", "en", files, "Which port is set in settings.ini?", [8473], "read_file", FOLDER),
    Task(
        "files",
        "en",
        files,
        "Save the words 'call the plumber' in todo.txt.",
        [],
        "write_file",
        FOLDER,
        {"todo.txt": "call the plumber"},
    ),
    Task(
        "files",
        "en",
        files,
        "There is a shopping list in this folder. What is on it?",
        ["oats", "lentils", "vinegar"],
        "read_file",
        FOLDER,
    ),
    Task(
        "files", "ko", files, "회의록.txt를 읽고 다음 회의 장소를 알려 주세요.", ["부산"], "read_file", FOLDER
    ),
    Task(
        "files",
        "zh",
        files,
        "新建文件 note.txt，内容是“明天交报告”。",
        [],
        "write_file",
        FOLDER,
        {"note.txt": "明天交报告"},
    ),
    Task(
        "documents",
        "en",
        documents,
        "How much can I spend on food each day when I travel?",
        [46],
        "search_knowledge",
        LIBRARY,
    ),
    Task(
        "documents", "en", documents, "How long is the K2 under warranty?", [18], "search_knowledge", LIBRARY
    ),
    Task(
        "documents", "ko", documents, "주차 요금은 한 시간에 얼마인가요?", [2400], "search_knowledge", LIBRARY
    ),
    Task("documents", "zh", documents, "收货后多少天内可以退货？", [21], "search_knowledge", LIBRARY),
    Task("documents", "zh", documents, "退款多久能到账？", ["5|五"], "search_knowledge", LIBRARY),
]
