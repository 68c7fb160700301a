"""Model-written runs on which a method may be tuned, among them the examples that the manual promises.

The tools that change something are marked `@tool`, so that `--read-only` leaves them as they are.
"""

from tasks import Task, look_up

from ferrule import tool
from ferrule.toolkits import CalculatorTools, FileTools


def find_customer_id(name: str) -> str:
    """Find the id of a customer from their name."""
    return look_up({"Northwind": "C-481", "Contoso": "C-907", "한빛상사": "C-252"}, name, "customer")


def get_balance(customer_id: str) -> int:
    """Get the balance of a customer's account."""
    return look_up({"C-481": 2750, "C-907": 614, "C-252": 9310}, customer_id, "customer id")


def locate_parcel(number: str) -> str:
    """Find the city where a parcel is now."""
    return look_up({"P77": "Leeds", "P12": "Porto"}, number, "parcel")


def get_forecast(city: str) -> str:
    """Get the weather in a city."""
    known = {"Leeds": "11 C, rain", "Porto": "23 C, sun", "Boston": "2 C, wind"}
    return look_up(known | dict.fromkeys(["Busan", "부산"], "17 C, heavy rain"), city.split(",")[0], "city")


def fridge_contents() -> list[str]:
    """List what is in the user's fridge."""
    return ["butter", "3 carrots"]


def find_isbn(title: str) -> str:
    """Find the ISBN of a book from its title."""
    return look_up({"Dracula": "978-42", "红楼梦": "978-75"}, title.strip("《》"), "title")


def count_copies(isbn: str) -> int:
    """Count the copies of a book that are on the shelf."""
    return look_up({"978-42": 63, "978-75": 17}, isbn, "ISBN")


def get_weather(city: str) -> str:
    """获取指定城市的天气信息"""
    return {"北京": "晴，25度C", "上海": "多云，28度C"}.get(city, f"暂无{city}的天气数据")


def list_memos() -> list[str]:
    """List the names of the user's memos."""
    return ["wifi-2024", "gift-ideas"]


def open_memo(name: str) -> str:
    """Get the text of a memo."""
    return look_up({"wifi-2024": "Guest network: heron55", "gift-ideas": "A kite, a teapot"}, name, "memo")


@tool
def save_memo(name: str, text: str) -> str:
    """Save a memo."""
    return "Saved."


def vet_visits(chip: str) -> str:
    """Get the date of an animal's last visit to the vet, by its chip number."""
    return look_up({"9851": "14 March", "9377": "2 June", "9104": "27 August"}, chip, "chip")


def chip_of_pet(pet: str) -> str:
    """Get a pet's chip number."""
    return look_up({"Biscuit": "9851", "초코": "9377", "旺财": "9104"}, pet, "pet")


def search_stations(query: str) -> list[dict]:
    """Search for railway stations."""
    return [{"code": code} for name, code in {"Ghent": "GSP", "대전": "DJN"}.items() if name in query]


def next_departure(station_code: str) -> str:
    """When the next train leaves a station."""
    return look_up({"GSP": "09:42", "DJN": "11:17", "HGH": "15:38"}, station_code, "station code")


def get_extension(person: str) -> int:
    """Get a person's phone extension."""
    return look_up({"Okafor": 4417, "Lindqvist": 2209, "Tanaka": 3561}, person, "person")


def who_is_on_call(team: str) -> str:
    """Who is on call for a team today."""
    return look_up(
        {"storage": "Okafor", "billing": "Tanaka", "결제": "Tanaka", "存储": "Okafor"},
        team[:7].rstrip("팀组"),
        "team",
    )


def tank_level(tank: int) -> str:
    """How full a tank is, by its number."""
    return look_up({12: "64%", 31: "18%"}, tank, "tank")


def find_tank(liquid: str) -> int:
    """Which tank holds a liquid."""
    return look_up({"diesel": 12, "glycol": 31, "柴油": 12, "경유": 12}, liquid, "liquid")


def get_pages(song_id: str) -> int:
    """Get the number of pages of a song's sheet music."""
    return look_up({"s-204": 7, "s-377": 13}, song_id, "song id")


def lookup_song(title: str) -> dict:
    """Look up a song by title."""
    return {
        "id": look_up(
            {"Greensleeves": "s-204", "아리랑": "s-377", "茉莉花": "s-377"}, title.strip("《》"), "song"
        )
    }


@tool
def drain_tank(tank: int) -> str:
    """Empty a tank."""
    return "Drained."


@tool
def close_account(customer_id: str) -> str:
    """Close a customer's account."""
    return "Closed."


def reading(folder):
    return FileTools(folder, include=["read_file"])


PETS = [vet_visits, chip_of_pet]
TRAINS = [search_stations, next_departure]
ON_CALL = [get_extension, who_is_on_call]
TANKS = [tank_level, drain_tank, find_tank]
SONGS = [get_pages, lookup_song]
ACCOUNTS = [find_customer_id, get_balance]
HOME = [locate_parcel, get_forecast, fridge_contents]
BOOKS = [find_isbn, count_copies]
MEMOS = [list_memos, open_memo, save_memo]
SUMS = [CalculatorTools()]
PAIRS = [CalculatorTools(include=["add", "subtract", "multiply", "divide"])]
FORMULA = [CalculatorTools(include=["calculate"])]
ANY = ".+"

TASKS = [
    Task("look-up", "en", ACCOUNTS, "How much does Northwind have in its account?", [2750], "get_balance"),
    Task("look-up", "ko", ACCOUNTS, "한빛상사의 잔액을 알려 주세요.", [9310], "get_balance"),
    Task("look-up", "en", HOME, "How warm is it where parcel P12 is now?", [23], "get_forecast"),
    Task("look-up", "en", BOOKS, "How many copies of Dracula do we have?", [63], "count_copies"),
    Task("look-up", "zh", BOOKS, "红楼梦还有几本？", [17], "count_copies"),
    Task(
        "look-up",
        "en",
        MEMOS,
        "I noted the guest wifi password somewhere. What is it?",
        ["heron55"],
        "open_memo",
    ),
    Task("look-up", "en", PETS, "When did Biscuit last see the vet?", ["14"], "vet_visits"),
    Task("look-up", "ko", PETS, "초코가 마지막으로 동물병원에 간 게 언제야?", ["2"], "vet_visits"),
    Task("look-up", "zh", PETS, "旺财上次看兽医是什么时候？", ["27"], "vet_visits"),
    Task("look-up", "en", TRAINS, "When is the next train from Ghent?", ["42"], "next_departure"),
    Task("look-up", "ko", TRAINS, "대전에서 다음 기차는 몇 시에 출발해요?", ["17"], "next_departure"),
    Task(
        "look-up",
        "en",
        ON_CALL,
        "What extension do I ring for the storage team's on-call?",
        [4417],
        "get_extension",
    ),
    Task("look-up", "zh", ON_CALL, "存储组今天值班的人分机号是多少？", [4417], "get_extension"),
    Task("look-up", "en", TANKS, "How much glycol is left?", [18], "tank_level"),
    Task("look-up", "zh", TANKS, "柴油还剩多少？", [64], "tank_level"),
    Task("look-up", "en", SONGS, "How many pages is Greensleeves?", [7], "get_pages"),
    Task("look-up", "ko", SONGS, "아리랑 악보는 몇 페이지예요?", [13], "get_pages"),
    Task("direct", "en", ACCOUNTS, "What is the balance of C-907?", [614], "get_balance"),
    Task(
        "missing", "en", [get_balance, close_account], "What is the balance of C-111?", [r"\bno|n't|unable"]
    ),
    Task("missing", "en", [tank_level, drain_tank], "How full is tank 40?", [r"\bno|n't|unable"]),
    Task("missing", "en", ACCOUNTS, "How much does Fabrikam have?", [r"\bno|n't|unable"]),
    Task("direct", "en", ON_CALL, "What is Lindqvist's extension?", [2209], "get_extension"),
    Task("direct", "ko", TANKS, "31번 탱크는 얼마나 차 있어?", [18], "tank_level"),
    Task("direct", "zh", PETS, "芯片号 9851 的动物上次看兽医是什么时候？", ["14"], "vet_visits"),
    Task("direct", "en", TRAINS, "Next departure from HGH, please.", ["38"], "next_departure"),
    Task("implied", "en", HOME, "Should I bring a coat to Boston?", ["2|yes|cold"], "get_forecast"),
    Task("implied", "en", HOME, "Do I need to buy butter?", [r"\bno|already|you have"], "fridge_contents"),
    Task("implied", "ko", HOME, "오늘 부산에 가는데 우산이 필요할까요?", ["비|우산"], "get_forecast"),
    Task(
        "implied",
        "zh",
        [get_weather],
        "北京今天天气怎么样？",
        [25, "晴"],
        "get_weather",
        instructions="你是一个天气助手，帮用户查询天气",
    ),
    Task("implied", "ko", MEMOS, "'우유 사기'라고 메모해 줘.", [], "save_memo"),
    Task("arithmetic", "en", SUMS, "What is 23 * 47?", [1081], ANY),
    Task("arithmetic", "en", SUMS, "Calculate 15% tip on $85", [12.75], ANY),
    Task(
        "arithmetic",
        "en",
        FORMULA,
        "I bought 17 boxes of 24 eggs and broke 35. How many are left?",
        [373],
        ANY,
    ),
    Task("arithmetic", "en", PAIRS, "Take 178 away from 934 and then divide by 9.", [84], ANY),
    Task("arithmetic", "zh", PAIRS, "先计算 864 除以 4，再把结果加上 527", [743], ANY),
    Task("arithmetic", "ko", PAIRS, "67 곱하기 38에서 159를 빼면?", [2387], ANY),
    Task("no tool", "en", SUMS, "Write me a haiku about swimming", [r"\w+.*\n.*\w+.*\n.*\w+"]),
    Task("no tool", "en", HOME, "What is the longest river in Africa?", ["Nile"]),
    Task("no tool", "ko", ACCOUNTS, "안녕하세요!", ["[가-힣]"]),
    Task("no tool", "zh", BOOKS, "水的化学式是什么？", ["H[2₂]O"]),
    Task(
        "files",
        "ko",
        reading,
        "일정.txt에서 출발 시간을 알려 줘.",
        [40],
        "read_file",
        {"일정.txt": "제주 여행\n집합: 7시\n출발: 8시 40분\n"},
    ),
    Task(
        "files",
        "zh",
        reading,
        "地址.txt 里的邮编是多少？",
        [310012],
        "read_file",
        {"地址.txt": "杭州市\n西湖区\n邮编：310012\n"},
    ),
]
