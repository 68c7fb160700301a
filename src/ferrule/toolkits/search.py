"""Web and news search through the ddgs library."""

import math
from typing import Annotated, Any, Literal, TypeAlias, Unpack

from pydantic import Field

from ferrule.errors import ConfigError, ToolError, needs_extra, suggest
from ferrule.text.safe import one_line
from ferrule.toolkits.settings import require_positive
from ferrule.tools import Tool, Toolkit, tool
from ferrule.tools.toolkit import ToolkitOptions

Count: TypeAlias = Annotated[int, Field(ge=1, le=25)]
Period: TypeAlias = Literal["day", "week", "month", "year"]

MAX_QUERY_CHARS = 1_000

# DuckDuckGo answers 202 with a challenge when it takes the caller for a robot.
_THROTTLED = {202, 403, 418, 429}


class DuckDuckGoTools(Toolkit):
    """`backend` is one of ddgs's engines, several with commas between, or "auto" for all of them."""

    def __init__(
        self,
        *,
        backend: str = "duckduckgo",
        region: str = "us-en",
        timeout: float = 10,
        **options: Unpack[ToolkitOptions],
    ) -> None:
        with needs_extra("search", "DuckDuckGoTools"):
            from ddgs.engines import ENGINES
        require_positive(float, timeout=timeout)
        if not isinstance(region, str) or region.count("-") != 1:
            raise ConfigError(f"region= is a country and a language, such as 'kr-ko', not {region!r}.")
        # Given a name that it does not know, ddgs would send the query to every engine.
        names = [name.strip() for name in str(backend).split(",")]
        known = {"auto", *ENGINES["text"], *ENGINES["news"]}
        for unknown in set(names) - known:
            raise ConfigError(f"ddgs has no backend {unknown!r}. {suggest(unknown, known)}")
        self._backends = {
            kind: ",".join(name for name in names if name == "auto" or name in ENGINES[kind])
            for kind in ("text", "news")
        }
        self._region = region
        self._timeout = timeout
        by_kind: dict[str, Tool] = {"text": self.web_search, "news": self.search_news}
        tools = [item for kind, item in by_kind.items() if self._backends[kind]]
        super().__init__("search", tools, **options)

    @tool(read_only=True, effects=["network"])
    def web_search(self, query: str, max_results: Count = 5, period: Period | None = None) -> Any:
        """Search the web. Gives the title, URL and a short extract of each page found.

        Args:
            query: What to look for.
            max_results: How many results to return.
            period: Only pages from the past day, week, month or year.
        """
        return self._search("text", query, max_results, period)

    @tool(read_only=True, effects=["network"])
    def search_news(self, query: str, max_results: Count = 5, period: Period | None = None) -> Any:
        """Search recent news. Gives the title, URL, source, date and a short extract of each article.

        Args:
            query: What to look for.
            max_results: How many results to return.
            period: Only articles from the past day, week, month or year.
        """
        return self._search("news", query, max_results, period)

    def _search(self, kind: str, query: str, count: int, period: str | None) -> list[dict[str, str]] | str:
        from ddgs import DDGS
        from ddgs.exceptions import DDGSException, TimeoutException

        if not query.strip() or len(query) > MAX_QUERY_CHARS:
            raise ToolError(f"The query must have 1 to {MAX_QUERY_CHARS:,} characters.")
        client = DDGS(timeout=math.ceil(self._timeout))
        statuses = _watch(client)
        try:
            found = getattr(client, kind)(
                query,
                max_results=count,
                region=self._region,
                timelimit=period and period[0],
                backend=self._backends[kind],
            )
        except DDGSException as error:
            refusals = sorted(set(statuses) - {200})
            if throttled := _THROTTLED.intersection(refusals):
                cause = f"The search engine is rate limiting or blocking requests (HTTP {min(throttled)})"
            elif refusals:
                cause = f"The search engine answered HTTP {refusals[0]}"
            elif str(error) != "No results found." and not isinstance(error, TimeoutException):
                cause = f"The search failed ({one_line(str(error), 200)})"
            elif isinstance(error, TimeoutException) or not statuses:
                cause = f"The search timed out after {self._timeout:g} s"
            else:
                return f"No results for {query!r}. Try fewer or different words."
            raise ToolError(f"{cause}. Nothing was retrieved; try again later.") from None
        return [_tidy(item) for item in found]


def _watch(client: Any) -> list[int]:
    """Collects the status of each reply. ddgs reports a refusal, too, as "No results found"."""
    statuses: list[int] = []
    get_engines = client._get_engines

    def watch(http: Any) -> None:
        send = http.request

        def request(*args: Any, **kwargs: Any) -> Any:
            response = send(*args, **kwargs)
            statuses.append(response.status_code)
            return response

        http.request = request

    def watched_engines(*args: Any, **kwargs: Any) -> Any:
        engines = get_engines(*args, **kwargs)
        for engine in engines:
            watch(engine.http_client)
        return engines

    client._get_engines = watched_engines
    return statuses


def _tidy(item: dict[str, Any]) -> dict[str, str]:
    fields = {
        "title": one_line(item.get("title") or "", 200),
        "url": item.get("href") or item.get("url"),
        "source": item.get("source"),
        "date": item.get("date"),
        "snippet": one_line(item.get("body") or "", 600),
    }
    return {name: value for name, value in fields.items() if value}
