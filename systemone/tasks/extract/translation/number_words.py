"""Numbers in words, which text2num and cn2an turn into digits."""

import contextlib
import re
from collections.abc import Iterator

import text_to_num

from systemone.tasks.extract.mentions.base import MONTHS, one_of, word_list

LANGUAGES = word_list("da de en es fr it nl pt")
# A number that is this one word is more often an article. The rules read `a` only before a unit.
ARTICLES = set(word_list("ein eine un une una uno um uma een en et"))
SCALE_NAMES = {10**12: "trillion", 10**9: "billion", 10**6: "million", 10**5: "hundred thousand"}
SCALE_NAMES |= {10**3: "thousand", 10**2: "hundred"}

_TOKEN = re.compile(r"[^\W\d_]{1,64}(?:-[^\W\d_]{1,64}){0,8}|\d+|\s+|.")
_MONTH = one_of([*MONTHS, *(name[:3] for name in MONTHS)])
_BEFORE_A_DAY = re.compile(rf"\b{_MONTH}\.? (?:the )?\Z", re.IGNORECASE)
_AFTER_A_DAY = re.compile(rf" (?:of |de )?(?:{_MONTH}|(?:next|this|last) month)\b", re.IGNORECASE)
_BEFORE_A_SCALE = re.compile(r"(?:\d|\b(?:a|half|quarter)|[½¼¾])[\s-]{0,3}\Z", re.IGNORECASE)
_WINDOW = 24

_DIGIT = "〇零一二两兩三四五六七八九壹贰叁肆伍陆柒捌玖"
_NUMERAL = f"[{_DIGIT}十百千万萬亿億拾佰仟廿]"
_CHINESE = re.compile(
    rf"(?<![\d.,])(?:\d{{1,12}}(?:\.\d{{1,6}})?(?=[十百千万萬亿億])|负?[{_DIGIT}十拾廿])"
    rf"(?:{_NUMERAL}|(?<=[百千万萬亿億])\d{{1,4}}|(?<=\d)\d){{0,32}}"
    rf"(?:点[{_DIGIT}]{{1,6}}(?![{_DIGIT}十分刻])[万亿]?)?"
)
# One numeral is also a part of many words, such as 一起. It is a number before one of these.
_MEASURE = re.compile(
    "[个個元块塊毛角分件天日号號月年周週点點时時小秒刻次人位张台本只岁斤米公克折到至星]"
)


class _Token:
    """The protocol of `text_to_num.find_numbers`."""

    def __init__(self, match: re.Match[str]) -> None:
        self.match = match

    def text(self) -> str:
        # No number runs over a line break or a table's columns.
        return "," if self.match[0].isspace() and self.match[0] != " " else self.match[0]

    def nt_separated(self, previous: "_Token") -> bool:
        return False

    def not_a_number_part(self) -> bool:
        """`a twenty second pause` has no ordinal, and `o'clock` no zero."""
        is_day = _AFTER_A_DAY.match(self.match.string, self.match.end())
        return self.match[0].lower() in ("second", "seconds", "o") and not is_day


def spelled_numbers(text: str, language: str) -> Iterator[tuple[int, int, str]]:
    """Edits for `Translation.edited`. A round number keeps its scale, as in `3 million`."""
    tokens = [_Token(match) for match in _TOKEN.finditer(text)]
    for found in text_to_num.find_numbers(tokens, language, 0):
        start, end = tokens[found.start].match.start(), tokens[found.end - 1].match.end()
        before = text[max(0, start - _WINDOW) : start]
        is_one_word = found.end - found.start == 1
        if found.is_ordinal:
            if _BEFORE_A_DAY.search(before) or _AFTER_A_DAY.match(text, end):
                yield start, end, f"{found.value:.0f}th"
        elif text[start:end].lower() in ARTICLES:
            yield start, end, "a"
        elif found.value in SCALE_NAMES and (is_one_word or _BEFORE_A_SCALE.search(before)):
            yield start, end, SCALE_NAMES[found.value]
        else:
            yield start, end, _with_scale(found.text.replace(",", "."), found.value)


def chinese_numbers(text: str) -> Iterator[tuple[int, int, str]]:
    for match in _CHINESE.finditer(text):
        import cn2an  # slow to import, and few states need it

        words = match[0].translate(str.maketrans("萬億", "万亿"))
        if len(words) == 1 and not _MEASURE.match(text, match.end()):
            continue
        # The rules read one scale at the end, which a range shares: 三到五万.
        scale = words[-1] if re.fullmatch("[^万亿]+[万亿]", words) else ""
        with contextlib.suppress(ValueError, LookupError, TypeError):
            value = cn2an.cn2an(words.removesuffix(scale), "smart")
            yield *match.span(), f"{value:.6f}".rstrip("0").rstrip(".") + scale


def _with_scale(digits: str, value: float) -> str:
    for scale, name in SCALE_NAMES.items():
        if " " not in name and 0 < value < min(1000, scale) * scale and value % scale == 0:
            return f"{value // scale:.0f} {name}"
    return digits
