"""What a server remembers about sessions or callers, without growing for ever."""

from typing import TypeVar

T = TypeVar("T")


class Recent(dict[str, T]):
    """By name. Only the `most` that were kept last stay."""

    def __init__(self, most: int) -> None:
        self._most = most

    def keep(self, session: str, value: T) -> None:
        self.pop(session, None)
        self[session] = value
        if len(self) > self._most:
            del self[next(iter(self))]
