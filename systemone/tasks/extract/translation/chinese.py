"""The Chinese words for amounts, days and times. The patterns run in order."""

import re

from systemone.tasks.extract.mentions.base import MONTHS, WEEKDAYS, one_of
from systemone.tasks.extract.translation.text import Replacement, rewrites

SHIFTS = {"上": "last", "去": "last", "本": "this", "这": "this", "今": "this", "下": "next"}
SHIFTS |= {"明": "next"}
PERIODS = {"天": "days", "周": "weeks", "星期": "weeks", "礼拜": "weeks", "月": "months"}
PERIODS |= {"年": "years", "工作日": "business days", "小时": "hours", "分钟": "minutes"}
PERIODS |= {"秒": "seconds"}
_MONTH, _WEEK = one_of(MONTHS), "(?:周|週|星期|礼拜)"
_LENGTH = r"(\d[\d.]{0,8} (?:business )?(?:day|week|month|year)s)"


def _weekday(match: re.Match[str]) -> str:
    day = WEEKDAYS["一二三四五六".find(match[2])]  # the last, Sunday, for 日 and 天
    if match[1] in ("下下", "上上"):
        return f" {day} {'after next' if match[1] == '下下' else 'before last'} "
    return f" {day} {SHIFTS[match[1]]} week " if match[1] else f" {day} "


def _nth_day(match: re.Match[str]) -> str:
    place = ["last", "first", "second", "third", "fourth", "fifth"][int(match[2] or 0)]
    return f" {place} {match[3] or 'day'} of {match[1]} "


def _length(match: re.Match[str]) -> str:
    amount = float(match[1] or 0) + 0.5 * bool(match[2])
    return f" {amount:g} {PERIODS[match[3]]}"


def _time(match: re.Match[str]) -> str:
    part, hour = match[1] or "", int(match[2])
    minutes = int(match[3] or 0) + {"半": 30, "1刻": 15, "3刻": 45}.get(match[4], 0)
    if part[:1] in ("下", "傍") or (part == "中午" and hour < 3):
        return f" {hour}:{minutes:02} pm "
    return f" {hour}:{minutes:02} {'night' if '晚' in part or '夜' in part else ''} "


def _yuan(match: re.Match[str]) -> str:
    return f"{match[1]}.{match[2] or 0}{match[3] or ''}元"


# Before the numerals are read, since the days of the week are numbered.
_WEEKDAY_NAMES: dict[str, Replacement] = {
    rf"(?:(下下|上上|[上下本这])个?)?(?<![一二两三四五六七八九十\d])"
    rf"{_WEEK}([一二三四五六日天])": _weekday
}

_AMOUNTS: dict[str, Replacement] = {
    r"(?<![\d.])(\d{1,15})[块元](?:(\d)(?:[毛角]|(?![\d.,]|[^\W\d]))|0)(?:(\d)分?)?(?!\d)": _yuan,
    r"百分之(\d[\d.]*)": r"\1%",
    r"(?<![\d.])(\d)分之(\d)(?![\d.])": r"\2/\1",
}

_DATES: dict[str, Replacement] = {
    "大后天": " in 3 days ",
    "大前天": " 3 days ago ",
    "后天": " day after tomorrow ",
    "前天": " day before yesterday ",
    "[明今昨]晚": lambda match: f"{match[0][0]}天晚上",
    "明[天日]": " tomorrow ",
    "今[天日]": " today ",
    "昨[天日]": " yesterday ",
    r"(\d{4}) ?年 ?(\d\d?) ?月 ?(\d\d?) ?[日号]": r" \1-\2-\3 ",
    r"(?<!\d)(0?[1-9]|1[0-2]) ?月份?": lambda match: f" {MONTHS[int(match[1]) - 1]} ",
    rf"({_MONTH}) (\d\d?) ?[日号]": r"\1 \2 ",
    rf"(\d{{4}})年 ({_MONTH})": r" \2 \1",
    rf"([去今明])年 ({_MONTH}(?: \d\d?)?)": lambda match: f" {match[2]} {SHIFTS[match[1]]} year",
    r"([上下本这])个?月(\d\d?)[日号]": lambda match: f" {match[2]}th {SHIFTS[match[1]]} month ",
    r"([上下本这])个?月": lambda match: f" {SHIFTS[match[1]]} month ",
    r"([去今明])年": lambda match: f" {SHIFTS[match[1]]} year ",
    rf"({_MONTH}(?: \d{{4}}| \w{{4}} year)?|\w{{4}} (?:month|year)) ?[月年]?[底末]": r"end of \1 ",
    rf"({_MONTH}|\w{{4}} month) ?的?(?:最后1|第([1-5]))(?:个 ({one_of(WEEKDAYS)})|天)": _nth_day,
    r"(\d{4})年[底末]": r" end of \1 ",
    "月[底末]": " end of month ",
    "年[底末]": " end of year ",
    r"(?<!\d)(\d\d?)号": r" \1th ",
    r"(凌晨|早上|上午|中午|下午|傍晚|晚上|夜里)?(?<![\d:])(\d\d?)(?(1)[点點时時:]|[点點时時])钟?"
    r"(?:(\d\d?)(?!刻)分?|(半|[13]刻))?(?![\d:])": _time,
    rf"(?<![\d.])(?=[\d半])(\d{{1,3}}(?:\.\d)?)?个?(半)?个?({one_of(PERIODS)})": _length,
    rf"[之以]?后的? {_LENGTH}": r" + \1",
    rf"[之以]?前的? {_LENGTH}": r" minus \1",
    rf"{_LENGTH}[之以]?前": r"\1 ago ",
    rf"{_LENGTH}[之以]?后": r"in \1 ",
    rf"{_LENGTH}[之以]?内": r"within \1 ",
}
WEEKDAY_NAMES, AMOUNTS, DATES = (
    rewrites(table, whole_words=False) for table in (_WEEKDAY_NAMES, _AMOUNTS, _DATES)
)
