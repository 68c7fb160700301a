"""Prices, company data and news from Yahoo Finance, through the yfinance library."""

import math
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from importlib.util import find_spec
from typing import Annotated, Any, Literal, TypeAlias, Unpack

from pydantic import Field

from ferrule.errors import ToolError, needs_extra
from ferrule.text.safe import one_line
from ferrule.toolkits.settings import require_positive
from ferrule.tools import Toolkit, tool
from ferrule.tools.toolkit import ToolkitOptions

Symbol: TypeAlias = Annotated[
    str, Field(description="A Yahoo Finance ticker: NVDA, 005930.KS, BTC-USD, ^GSPC.")
]
Period: TypeAlias = Literal["1d", "5d", "1mo", "3mo", "6mo", "1y", "2y", "5y", "10y", "ytd", "max"]
Interval: TypeAlias = Literal["1m", "5m", "15m", "1h", "1d", "1wk", "1mo", "3mo"]

MAX_PRICE_ROWS = 300

_SYMBOL = re.compile(r"[A-Z0-9^][A-Z0-9.=&_-]{0,31}")  # yfinance puts it in URLs as it is.
_PROFILE = (
    *("longName", "shortName", "quoteType", "exchange", "sector", "industry", "country", "city", "website"),
    *("fullTimeEmployees", "marketCap", "longBusinessSummary"),
)
_FUNDAMENTALS = (
    *("marketCap", "enterpriseValue", "trailingPE", "forwardPE", "trailingPegRatio", "priceToBook"),
    *("trailingEps", "forwardEps", "dividendRate", "payoutRatio", "beta", "fiftyTwoWeekLow"),
    *("fiftyTwoWeekHigh", "totalRevenue", "revenueGrowth", "earningsGrowth", "grossMargins"),
    *("operatingMargins", "profitMargins", "returnOnEquity", "ebitda", "freeCashflow", "totalCash"),
    "totalDebt",
)
_STATEMENTS = {
    "income": "get_income_stmt",
    "balance_sheet": "get_balance_sheet",
    "cash_flow": "get_cash_flow",
}


class YFinanceTools(Toolkit):
    """A figure that Yahoo does not give is left out, never filled in."""

    def __init__(self, *, timeout: float = 60, **options: Unpack[ToolkitOptions]) -> None:
        require_positive(float, timeout=timeout)
        with needs_extra("finance", "YFinanceTools"):
            if find_spec("yfinance") is None:  # Importing it takes a second, so that waits for a call.
                raise ImportError("No module named 'yfinance'")
        super().__init__("finance", **options)
        for item in self:
            item.timeout = timeout

    @tool(read_only=True, effects=["network"])
    def get_current_stock_price(self, symbol: Symbol) -> dict[str, Any]:
        """Get the latest price of a stock, fund, index or currency, with its currency and time."""
        with _yahoo(symbol, "price") as ticker:
            ticker.history(period="5d")
            quote = ticker.get_history_metadata()
            price, time = quote.get("regularMarketPrice"), quote.get("regularMarketTime")
            _require(_known(price))
            return {"symbol": ticker.ticker, "price": price, "currency": quote.get("currency"), "as_of": time}

    @tool(read_only=True, effects=["network"])
    def get_historical_stock_prices(
        self,
        symbol: Symbol,
        period: Period = "1mo",
        interval: Interval = "1d",
        start: date | None = None,
        end: date | None = None,
    ) -> str:
        """Get past prices and volumes as CSV, adjusted for splits and dividends.

        Args:
            period: How far back from today. Ignored when start or end is given.
            interval: The time that one row covers. 1m is a minute, 1mo a month.
            start: The first day.
            end: The day after the last.
        """
        if start and end and start >= end:
            raise ToolError("end is the day after the last one wanted, so it must be later than start.")
        days = {name: day.isoformat() for name, day in (("start", start), ("end", end)) if day}
        with _yahoo(symbol, "price history") as ticker:
            prices = ticker.history(interval=interval, actions=False, **(days or {"period": period}))
            _require(not prices.empty)
            heading = (
                f"{ticker.ticker}, in {ticker.get_history_metadata().get('currency') or 'its currency'}."
            )
        if len(prices) > MAX_PRICE_ROWS:
            heading += (
                f" Only the last {MAX_PRICE_ROWS} of {len(prices):,} rows; use a longer interval for all."
            )
        stamp = "%Y-%m-%d %H:%M%z" if interval[-1] in "mh" else "%Y-%m-%d"
        return f"{heading}\n{_csv(prices.tail(MAX_PRICE_ROWS), date_format=stamp, float_format='%.8g')}"

    @tool(read_only=True, effects=["network"])
    def get_company_info(self, symbol: Symbol) -> dict[str, Any]:
        """Get a company's name, sector, country, size and a summary of its business."""
        return _info(symbol, "company information", _PROFILE)

    @tool(read_only=True, effects=["network"])
    def get_stock_fundamentals(self, symbol: Symbol) -> dict[str, Any]:
        """Get valuation ratios, earnings, margins, growth, cash and debt. A margin of 0.25 means 25%."""
        return _info(symbol, "fundamentals", _FUNDAMENTALS)

    @tool(read_only=True, effects=["network"])
    def get_financial_statement(
        self,
        symbol: Symbol,
        statement: Literal["income", "balance_sheet", "cash_flow"] = "income",
        frequency: Literal["yearly", "quarterly"] = "yearly",
    ) -> str:
        """Get a company's income statement, balance sheet or cash flow as CSV, with a column per period."""
        name = f"{frequency} {statement.replace('_', ' ')} statement"
        with _yahoo(symbol, name) as ticker:
            table = getattr(ticker, _STATEMENTS[statement])(freq=frequency).dropna(how="all")
            _require(not table.empty)
        table = table.rename(columns=lambda day: f"{day:%Y-%m-%d}")
        heading = f"{ticker.ticker}, {name}, in the company's reporting currency. Blank means not reported."
        return f"{heading}\n{_csv(table, index_label='Item', float_format='%.16g')}"

    @tool(read_only=True, effects=["network"])
    def get_analyst_recommendations(self, symbol: Symbol) -> str:
        """Get how many analysts say buy, hold or sell, as CSV. Period 0m is this month, -1m the last."""
        with _yahoo(symbol, "analyst recommendations") as ticker:
            table = ticker.get_recommendations()
            _require(not table.empty)
        return _csv(table, index=False)

    @tool(read_only=True, effects=["network"])
    def get_company_news(
        self, symbol: Symbol, max_results: Annotated[int, Field(ge=1, le=25)] = 5
    ) -> list[dict[str, Any]]:
        """Get recent news about a company: title, URL, source, date and summary."""
        with _yahoo(symbol, "news") as ticker:
            articles = [_article(item["content"]) for item in ticker.get_news(count=max_results)]
            _require(bool(articles))
        return articles


def _info(symbol: str, what: str, fields: tuple[str, ...]) -> dict[str, Any]:
    with _yahoo(symbol, what) as ticker:
        info = ticker.get_info()
        found = _pick(info, fields)
        _require(bool(found.keys() - {"quoteType", "exchange"}))  # Yahoo gives these even for dead tickers.
    return {"symbol": ticker.ticker, **_pick(info, ("currency", "financialCurrency")), **found}


def _article(content: Mapping[str, Any]) -> dict[str, Any]:
    fields = {
        "title": content.get("title"),
        "url": (content.get("canonicalUrl") or content.get("clickThroughUrl") or {}).get("url"),
        "source": (content.get("provider") or {}).get("displayName"),
        "date": content.get("pubDate"),
        "snippet": one_line(content.get("summary") or "", 600),
    }
    return _pick(fields, tuple(fields))


def _pick(source: Mapping[str, Any], fields: tuple[str, ...]) -> dict[str, Any]:
    return {name: source[name] for name in fields if _known(source.get(name))}


def _known(value: object) -> bool:
    return value not in (None, "", {}) and not (isinstance(value, float) and not math.isfinite(value))


def _csv(table: Any, **options: Any) -> str:
    return str(table.to_csv(lineterminator="\n", **options)).rstrip()


class _NoData(Exception):
    pass


def _require(found: bool) -> None:
    if not found:
        raise _NoData


@contextmanager
def _yahoo(symbol: str, what: str) -> Iterator[Any]:
    """A ticker, each of whose ways to fail becomes a message that tells no data from no answer."""
    symbol = symbol.strip().removeprefix("$").upper()
    if not _SYMBOL.fullmatch(symbol):
        raise ToolError(f"{one_line(symbol)!r} is not a ticker. Give one symbol, such as NVDA or 005930.KS.")
    with needs_extra("finance", "YFinanceTools"):
        import yfinance
    try:
        with _errors_raised(yfinance.config.debug):
            yield yfinance.Ticker(symbol)
    except Exception as error:
        yfinance.data.YfData.cache_get.cache_clear()  # It keeps bad replies, which would spoil a retry.
        raise ToolError(_explain(error, f"{what} for {symbol}")) from None


def _explain(error: Exception, wanted: str) -> str:
    from yfinance.exceptions import YFRateLimitError, YFTickerMissingError

    status = getattr(getattr(error, "response", None), "status_code", None)
    detail = one_line(str(error), 300)
    if isinstance(error, YFRateLimitError):
        cause = "Yahoo Finance is rate limiting requests"
    elif isinstance(error, _NoData | YFTickerMissingError) or status == 404 or detail.startswith("Empty "):
        reason = f" ({detail})" if isinstance(error, YFTickerMissingError) else ""
        return (
            f"Yahoo Finance returned no {wanted}{reason}. "
            "Check the symbol; outside the US it needs a suffix, as in 005930.KS or 0700.HK."
        )
    elif status:
        cause = f"Yahoo Finance answered HTTP {status}"
    elif isinstance(error, LookupError | TypeError | ValueError):
        cause = f"Yahoo Finance sent a reply that could not be read ({type(error).__name__}: {detail})"
    else:
        cause = f"The request to Yahoo Finance failed ({detail})"
    return f"{cause}, so there is no {wanted}. Try again later."


_calls: list[bool] = []
_calls_lock = threading.Lock()


@contextmanager
def _errors_raised(settings: Any) -> Iterator[None]:
    """By default yfinance logs a failure and returns an empty table. Its switch is for the whole process."""
    with _calls_lock:
        _calls.append(_calls[0] if _calls else settings.hide_exceptions)
        settings.hide_exceptions = False
    try:
        yield
    finally:
        with _calls_lock:
            original = _calls.pop()
            if not _calls:
                settings.hide_exceptions = original
