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


def read_docstring(doc: str | None, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Google, NumPy and Sphinx styles. Text that fits none of them is all description."""
    text = inspect.cleandoc(doc or "")
    if "\n" not in text:
        return text, {}
    import docstring_parser

    english = re.sub(r"(?m)^(\w+) ?[:：][ \t]*$", lambda line: _HEADINGS.get(line[1], line[0]), text)
    for name in names if "：" in text else ():
        english = re.sub(rf"(?m)^(\s+{re.escape(name)}(?: ?\(.*?\))?) ?：", r"\1: ", english)
    try:
        # The leading line break stops the parser from dedenting a docstring that opens with a heading.
        parsed = docstring_parser.parse("\n" + english)
    except docstring_parser.ParseError:
        return text, {}
    described = {
        parameter.arg_name: " ".join(parameter.description.split())
        for parameter in parsed.params
        if parameter.arg_name in names and parameter.description
    }
    if names and not described:
        return text, {}
    return (parsed.description or "").strip(), described
