"""How users' bytes become text.

A byte order mark or valid UTF-8 settles it. Other bytes fit many code pages, and charset-normalizer needs
paragraphs to tell them apart, while a real file may have one comment. So its choice competes with the usual
code pages, and the reading that is least surprising as text wins. Surprise is counted in rough bits.
"""

import codecs
import io
import itertools
import re
import unicodedata
from collections import Counter
from functools import lru_cache
from typing import IO, NamedTuple

SAMPLE_BYTES = 8192
MAX_SCAN_BYTES = 1 << 30


class Encoding(NamedTuple):
    codec: str
    """A Python codec, for the bytes after `bom`."""
    bom: bytes = b""


UTF8 = Encoding("utf-8")

# UTF-32 comes first, because its mark starts with that of UTF-16.
_MARKED = [
    Encoding(codec, "\ufeff".encode(codec))
    for codec in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
]
_BINARY_STARTS = (b"%PDF-", b"PK\x03\x04", b"\x89PNG", b"\xff\xd8\xff", b"\x1f\x8b")
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x19]")
_NON_ASCII = re.compile(rb"[\x80-\xff]")
# Bytes below "0" never end a multi-byte character, so a run cut at them holds whole characters.
_RUN = re.compile(rb"[\x30-\xff]+")

# Each code page's head start: the more widely used, the lower.
_USUAL = {
    "cp1252": 0,
    "gbk": 1,
    "cp949": 1,
    "cp932": 1,
    "cp1251": 4,
    "cp950": 6,
    "euc_jp": 6,
    "cp1250": 4,
    "cp1254": 4,
    "gb18030": 8,
}
_RARER = ["cp1253", "cp1255", "cp1256", "cp1257", "cp874", "cp866", "koi8_r", "iso8859_2"]

# Each standard puts its everyday characters in one range of codes.
_EVERYDAY = {
    "gbk": (b"\xb0\xa1", b"\xd7\xf9"),
    "gb18030": (b"\xb0\xa1", b"\xd7\xf9"),
    "cp949": (b"\xb0\xa1", b"\xc8\xfe"),
    "cp932": (b"\x88\x9f", b"\x98\x72"),
    "euc_jp": (b"\xb0\xa1", b"\xcf\xd3"),
    "cp950": (b"\xa4\x40", b"\xc6\x7e"),
}
_FREQUENT = frozenset(
    "的一是不了在人有我他这个们中来上大为和国地到以说时要就出会可也你对生能而子那得于着下自之年过发后作里用道行所"
    "然家种事成方多经么去法学如都同现当没动面起看定天分还进好小部其些主样理心本前开但因只从想实日者意无力与长把机"
    "十第公此已工使情明性知全三又关点正业外将两高间由问很最重并物手应向头文体美相见被利什二等产或新己制身果加月话"
    "合回特代内信表化给世位次度门任常先海通教原东提立及比员解水名真论处义各入口认条平系气题活更别打女变四总何电数"
    "安少报才结反受目量建务做接必场件计管期市直资命山金指许统区保至形便空决展科司基书非则白界达光放强即像难且权思"
    "王象完设式色路记南品告类求据程北边张该交规万取格望术领共确传师清今切让识带导运步改收根造言联持组每车服快办元"
    "证近失转令准布始存未单具字流备连调深商算质团集百需价华城级整况请技约示复息线断精支消增写称企包片查易除构找装"
    "显标图例配置测试错误户密码输读注释函参返值项号序列编库默启态址录删修添选择效检执载器户端址姓李京额销售订"
    "脚模板屏幕键盘策略网络链版档缓创操窗储含损属控协签份货费购街村县省男岁班课温奖款账"
    "這個們來為國說時會對過發後經現當沒動還進開從實無與長機關點將間問體產內數電務計資統區設類據該傳請錯誤輸檔碼"
    "이다의는에을를하가고지기로한서은사리도자수정시대어인스일아있나적해으부전상구제라주들보니만성장그과여내소원용동"
    "게요우화문신경면마위비무계트개거했공학연조세치중러할회관습합입파되없것국미실모유선생방드터와행식오간된분저결진"
    "데명름야재업력출설작말안녕금영음발통목록호번값함류변환경확렬료프크코메디레바버션종체최초추가삭검색날짜테석처"
    "잘못옵키절범끝십올른릅찾벽편집준심참근살받알더많좋같간년달러쓰규칙머블링플루네워권효응답청송순배폴더널럼즈"
    "김박울년월객품격량매역단본표현항복운않때및또반열읽필"
)
_PUNCTUATION = frozenset("　、。，．：；？！（）「」『』【】《》“”‘’…・～")
_SYMBOLS = frozenset("€£©®°«»“”„‘’–—…•§¿¡±×µ™·¼½¾²³¥¢÷´‰ºª№\xa0")
# Accented letters that occur together. Czech read as Western European mixes the letters of several languages.
_ALPHABETS = [
    *("äöüßé", "éèêàâçîïôûùëœ", "áéíóúñü", "ãõçáéíóúâêôà", "àèéìòù", "åäöé", "æøåé", "áéíóúýþðæö"),
    *("àçèéíïòóú", "äöõüšž", "ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíľňóôšťúýž", "áéíóöőúüű", "ăâîşţ"),
    *("čćđšž", "çğıİöşüâ", "ąčęėįšųūž", "āčēģīķļņšūž"),
]


def decode_text(data: bytes) -> str:
    """The text without its byte order mark. Line ends stay, and a byte that fits nothing becomes U+FFFD."""
    codec, bom = detect_encoding(data) or UTF8
    return data[len(bom) :].decode(codec, "replace")


def detect_encoding(sample: bytes) -> Encoding | None:
    """The encoding of some data or of its start. None means that it is binary."""
    return detect_file_encoding(io.BytesIO(sample))


def detect_file_encoding(file: IO[bytes]) -> Encoding | None:
    """The same for a seekable file of any size, whose first non-ASCII text may lie far into it."""
    file.seek(0)
    head = file.read(SAMPLE_BYTES)
    for marked in _MARKED:
        if head.startswith(marked.bom):
            return marked
    if b"\0" in head:
        return _unmarked_utf16(head)
    if head.startswith(_BINARY_STARTS) or len(_CONTROL.findall(head)) > max(len(head) // 8, 2):
        return None
    sample = _non_ascii_runs(file)
    as_utf8 = codecs.getincrementaldecoder("utf-8")("replace").decode(sample.rstrip(b" "))
    broken = as_utf8.count("\ufffd") - sample.count("\ufffd".encode())
    # A log with a few torn characters is still UTF-8. Other encodings form valid sequences only by chance.
    if not sample or max(broken * 4, 1) <= len(as_utf8) - len(as_utf8.encode("ascii", "ignore")):
        return UTF8
    return Encoding(_code_page(sample))


def _unmarked_utf16(head: bytes) -> Encoding | None:
    for codec, high, low in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
        if high.count(0) > max(low.count(0) * 4, len(high) // 5, 1):
            text = codecs.getincrementaldecoder(codec)("replace").decode(head)
            if "\ufffd" not in text and "".join(text.split()).isprintable():
                return Encoding(codec)
    return None


def _non_ascii_runs(file: IO[bytes]) -> bytes:
    """The first words that hold non-ASCII bytes, which are all the evidence there is."""
    file.seek(0)
    sample = bytearray()
    while len(sample) < SAMPLE_BYTES and file.tell() < MAX_SCAN_BYTES and (chunk := file.read(1 << 16)):
        chunk += file.readline(1 << 16)
        position = 0 if not chunk.isascii() else len(chunk)
        while len(sample) < SAMPLE_BYTES and (found := _NON_ASCII.search(chunk, position)):
            run = _RUN.match(chunk, found.start())
            assert run is not None
            position = run.end()
            sample += chunk[max(run.start() - 1, 0) : position] + b" "
    return bytes(sample[:SAMPLE_BYTES])


@lru_cache(maxsize=64)
def _code_page(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    costs = {codec: start + _surprise(sample, codec) for codec, start in _USUAL.items()}
    whole_words = sample[: sample.rfind(b" ") + 1] or sample
    match = from_bytes(whole_words, cp_isolation=[*_USUAL, *_RARER], preemptive_behaviour=False).best()
    if match is not None and match.encoding in _RARER and len(_NON_ASCII.findall(sample)) >= 40:
        costs[match.encoding] = 0.9 * _surprise(sample, match.encoding) + 12
    return min(costs, key=costs.__getitem__)


def _surprise(sample: bytes, codec: str) -> float:
    text = codecs.getincrementaldecoder(codec)("replace").decode(sample)
    counts = Counter(text)
    bits = sum(_character_bits(character, codec) * count for character, count in counts.items())
    bits += sum(_pair_bits(*pair) * count for pair, count in Counter(itertools.pairwise(text)).items())
    accented = {c: count for c, count in counts.items() if _script(c) == "LATIN" and not c.isascii()}
    strays = min(
        sum(count for c, count in accented.items() if c not in letters and c.lower() not in letters)
        for letters in _ALPHABETS
    )
    return bits + 5 * strays


def _character_bits(character: str, codec: str) -> float:
    if character.isascii():
        return 4
    if unicodedata.category(character) in ("Cc", "Co", "Cn") or character == "\ufffd":
        return 40
    if codec not in _EVERYDAY:
        if _script(character):
            return 7 if character.isupper() else 6
        return 6 if character in _SYMBOLS else 14
    if character in _PUNCTUATION:
        return 8
    if "ぁ" <= character <= "ー":
        return 7 if codec in ("cp932", "euc_jp") else 16
    code = character.encode(codec, "replace")
    first, last = _EVERYDAY[codec]
    if len(code) == 2 and first <= code <= last and (code[1] >= 0xA1 or codec in ("cp932", "cp950")):
        return 9 if character in _FREQUENT else 12 if codec == "cp949" else 13
    return 7 if len(code) == 1 else 20


def _pair_bits(left: str, right: str) -> float:
    if left.isascii() and right.isascii():
        return 0
    one, other = _script(left), _script(right)
    if (left in "³¹¿¾" and right.islower()) or (one and right == "¿"):
        return 8  # These stand where Central European code pages have letters.
    if not one or not other:
        return 0 if left.isascii() or right.isascii() or "WIDE" in (one, other) else 2
    if one != other:
        return 3 if "WIDE" in (one, other) else 8
    if left.islower() and right.isupper():
        return 8
    # Accented letters seldom stand together, except in Portuguese.
    return 4 if one == "LATIN" and not left.isascii() and not right.isascii() and left not in "çÇ" else 0


@lru_cache(maxsize=4096)
def _script(character: str) -> str:
    """The writing system of a letter, with those of East Asia as one. Empty for anything else."""
    if unicodedata.category(character)[0] not in "LM" or character in _SYMBOLS:
        return ""
    if unicodedata.east_asian_width(character) in "WFH":
        return "WIDE"
    return unicodedata.name(character, "").partition(" ")[0]
