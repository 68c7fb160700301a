"""A docstring as a description of the tool and of each parameter."""

import inspect
import re
from collections.abc import Collection

# The parser knows only English headings and ASCII colons.
_HEADINGS = {
    word: heading
    for heading, words in {
        "Args:": "参数 參數 引数 引數 매개변수 파라미터 인자 인수 Параметры Аргументы Paramètres "
        "Parámetros Argumentos Argumente Parameter",
        "Returns:": "返回 返回值 回傳 戻り値 반환 반환값 리턴 Возвращает Retourne Devuelve Retorna Rückgabe",
    }.items()
    for word in words.split()
}

_PARAMETERS = "(?:Keyword |Other )?(?:Args|Arguments|Parameters|Params)"
_RESULTS = "Returns?|Yields?"
_INDENTED = r"(?:\n+[ \t]+.*)"
# Under a NumPy heading, an entry is `name : type`, or a line with an indented text below it. A line that ends
# in a colon, and a directive, begin a remark.
_NUMPY_ENTRY = rf"(?:\n+(?:(?!\.\. |.*[:：]$)\S.*{_INDENTED}+|[\w*, ]+ : .*)|\n(?!.*\n---)\S.*)"
_SECTION = re.compile(
    rf"^(?:(?:(?P<google>{_PARAMETERS})|{_RESULTS}):[ \t]*{_INDENTED}+"
    rf"|(?:(?P<numpy>{_PARAMETERS})|{_RESULTS})[ \t]*\n---+[ \t]*{_NUMPY_ENTRY}+"
    rf"|[:@](?:(?P<field>param|arg|argument|key|keyword)|type|returns?|rtype|yields?)\b[^:\n]*:.*{_INDENTED}*)",
    re.MULTILINE,
)


def read_docstring(doc: str | None, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Google, NumPy and Sphinx styles.

    The description is the text as written, less the sections on the parameters and the result. It is not
    put together from what the parser found, which leaves out notes, warnings and whatever follows them.
    """
    text = inspect.cleandoc(doc or "")
    if "\n" not in text:
        return text, {}
    english = re.sub(r"(?m)^(\w+) ?[:：][ \t]*$", lambda line: _HEADINGS.get(line[1], line[0]), text)
    for name in names if "：" in text else ():
        english = re.sub(rf"(?m)^(\s+{re.escape(name)}(?: ?\(.*?\))?) ?：", r"\1: ", english)
    described: dict[str, str] = {}

    def take(section: re.Match[str]) -> str:
        """Moves a section's entries to `described`, and returns what must stay in the description."""
        if not section.lastgroup:
            return ""
        entries = _entries(re.sub(rf"^{_PARAMETERS}", "Parameters", section[0]))
        described.update({name: note for name, note in entries.items() if name in names})
        # A "Note:" that is indented among the parameters reads as one of them.
        remarks = [
            f"{name}: {note}" for name, note in entries.items() if name not in names and name.istitle()
        ]
        return "\n".join(remarks) if entries else section[0]

    description = _SECTION.sub(take, english)
    if names and not described:
        return text, {}
    return re.sub(r"\n{3,}", "\n\n", description).strip(), described


def _entries(section: str) -> dict[str, str]:
    import docstring_parser

    try:
        # The leading line break stops the parser from dedenting a text that opens with a heading.
        parameters = docstring_parser.parse("\n" + section).params
    except docstring_parser.ParseError:
        return {}
    return {
        name.strip(): " ".join(parameter.description.split())
        for parameter in parameters
        if parameter.description
        for name in parameter.arg_name.split(",")
    }
