import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule.text.encoding import UTF8, decode_text, detect_encoding, detect_file_encoding

PHRASES = {
    "gbk": "你好|你好，世界|中文|计算平均温度|姓名,年龄,城市|数据库连接配置|用户名不能为空|调用API获取结果|价格：100元"
    "|这是一个测试文件。|初始化|北京|第一行",
    "cp949": "안녕|안녕하세요|한글|평균 기온 계산|이름,나이,도시|데이터베이스 연결 설정|서울|API를 호출한다|가격: 100원"
    "|똠방각하 소설을 읽었다|초기화|첫 번째 줄",
    "cp932": "こんにちは|日本語|平均気温を計算する|名前,年齢,都市|データベース接続の設定|東京|表示ソフト|価格：100円"
    "|初期化|半角ﾃﾞｰﾀ|ﾔﾏﾀﾞ ﾀﾛｳ,ｽｽﾞｷ ﾊﾅｺ|①設定",
    "cp1252": "café|5€ für|Größe|naïve résumé|¿Qué año?|OPÇÃO inválida|informações|“quoted” – dash|20°C ± 2|£100"
    "|© 2020 Müller|12 m³|¼ cup|¥100|it’s|Ærø på Fyn|Þórður|à côté|ÉTÉ|Ñandú|50 µm",
    "cp1251": "Привет, мир|Настройки подключения",
    "cp950": "這是一個測試檔案",
    "euc_jp": "平均気温を計算する",
    "cp1250": "Zażółć gęślą jaźń|Příliš žluťoučký kůň",
}
SAMPLES = [(codec, phrase) for codec, phrases in PHRASES.items() for phrase in phrases.split("|")]


@pytest.mark.parametrize(("codec", "phrase"), SAMPLES)
def test_a_few_words_are_enough(codec, phrase):
    for text in (phrase, f"{phrase}\r\n", f"import os\n\nx = 1  # {phrase}\nprint(x)\n"):
        assert decode_text(text.encode(codec)) == text


@pytest.mark.parametrize(
    ("codec", "sentence"),
    [
        ("cp1253", "Η μέση θερμοκρασία υπολογίζεται κάθε πρωί από τις μετρήσεις όλων των σταθμών. "),
        ("koi8_r", "Средняя температура вычисляется каждое утро по данным всех станций области. "),
    ],
)
def test_rarer_code_pages_need_a_few_sentences(codec, sentence):
    assert decode_text((sentence * 3).encode(codec)) == sentence * 3


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides_and_is_dropped(codec):
    data = "\ufeffn=한\r\n".encode(codec)
    assert detect_encoding(data) == (codec, "\ufeff".encode(codec))
    assert decode_text(data) == "n=한\r\n"


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark(codec):
    assert decode_text("name=一郎\r\n".encode(codec)) == "name=一郎\r\n"


@pytest.mark.parametrize("codec", ["gbk", "cp949", "cp932", "cp1252"])
def test_the_first_non_ascii_text_may_lie_far_in(codec):
    data = b"x = 1\n" * 500_000 + PHRASES[codec].split("|")[1].encode(codec)
    assert detect_file_encoding(io.BytesIO(data)).codec == codec


def test_utf8_survives_a_torn_character():
    text = "로그가 여기서 끊겼다 "
    assert decode_text(text.encode() + b"\xed\x95\nok") == text + "\ufffd\nok"
    assert detect_encoding("로그".encode()[:-1]) == UTF8


@pytest.mark.parametrize(
    "data",
    [b"\x7fELF\x02\x01\x01\0\0\0", b"%PDF-1.7\n", b"\0" * 64, b"\1\0\2\0\3\0", b"SQLite format 3\0\x10\0"],
)
def test_binary_data_has_no_encoding(data):
    assert detect_encoding(data) is None


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_valid_utf8_is_never_read_as_anything_else(text):
    assert decode_text(text.encode()) == text


@given(st.binary())
def test_any_bytes_become_text_that_can_be_stored(data):
    text = decode_text(data)
    assert text.encode().decode() == text
