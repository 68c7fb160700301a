import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule.text.decoding import decode_text, encoding_of

CZECH = "Naše škola je nejlepší a všichni se těší, až zase přijde žákům léto. "
POLISH = "Książka leży na stole, a dziś są święta, więc każdy może odpocząć. "
RUSSIAN = "Средняя температура вычисляется каждое утро по данным всех станций области. "


@pytest.mark.parametrize("times", [1, 30])
@pytest.mark.parametrize(
    ("codec", "sentence"),
    [
        ("gbk", "这是一个测试文件，用户名不能为空。"),
        ("cp949", "데이터베이스 연결 설정을 읽었다. "),
        ("cp932", "データベース接続の設定を表示する。"),
        ("cp950", "這是一個測試檔案，請輸入使用者名稱。"),
        ("euc_jp", "平均気温を計算する。"),
        ("latin-1", "À côté de l'église, il y a déjà un café où l'on va à pied à midi. "),
        ("cp1252", "Die Größe kostet 5 € für „alle“ Gäste. "),
        ("cp1253", "Η μέση θερμοκρασία υπολογίζεται κάθε πρωί από τις μετρήσεις όλων των σταθμών. "),
        *((codec, text) for codec in ("iso8859-2", "cp1250") for text in (CZECH, POLISH)),
        *((codec, RUSSIAN) for codec in ("cp1251", "koi8-r", "cp866", "iso8859-5")),
    ],
)
def test_a_sentence_is_enough(codec, sentence, times):
    assert decode_text((sentence * times).encode(codec)) == sentence * times


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides_and_is_dropped(codec):
    assert decode_text("\ufeffn=한\r\n".encode(codec)) == "n=한\r\n"


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark(codec):
    assert decode_text("name=一郎\r\n".encode(codec)) == "name=一郎\r\n"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a\0b\n",
        "\x1b[31mred\x1b[0m",
        "# coding: latin-1\n",
        '<meta charset="gbk">é',
        "\x1b$B$3\x1b(B",
        "한\0글",
    ],
)
def test_text_that_looks_like_something_else_is_utf8(text):
    assert encoding_of(text.encode()) == "utf-8"


@pytest.mark.parametrize(
    "data",
    [b"\x7fELF\x02\x01\x01\0\0\0", b"%PDF-1.7\n", b"\0" * 64, b"\1\0\2\0\3\0", b"SQLite format 3\0\x10\0"],
)
def test_binary_data_has_no_encoding(data):
    assert encoding_of(data) is None


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_valid_utf8_is_never_read_as_anything_else(text):
    assert decode_text(text.encode()) == text


@given(st.binary())
def test_any_bytes_become_text_that_can_be_stored(data):
    text = decode_text(data)
    assert text.encode().decode() == text
