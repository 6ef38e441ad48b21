"""The German, French, Spanish and Chinese words for amounts, days and times, which CLDR lacks.

The patterns run in order. By then months and number words are English, or digits. Before the
patterns for dates, so are units and weekdays. Chinese has its own patterns for these.
"""

import re

from systemone.tasks.extract.mentions.base import MONTHS, WEEKDAYS, one_of
from systemone.tasks.extract.mentions.locales import Replacement, rewrites

_MONTH, _WEEKDAY = one_of(MONTHS), one_of(WEEKDAYS)
_PERIOD = f"(?:{_WEEKDAY}|{_MONTH}|week|month|quarter|year)"
_SHIFT = "(?:this|next|last)"
_PART = r"(?:[\d.]{1,9}|half a|a)(?: and a half)? (?:business )?(?:day|week|month|year)s?"
_LENGTH = f"({_PART}(?: and (?:a half|{_PART}))?)"


def _day_and_month(match: re.Match[str]) -> str:
    return f"{match[1]} {MONTHS[int(match[2]) - 1]}"


AMOUNTS: dict[str, dict[str, Replacement]] = {
    "de": {
        r"(?:a |eine[mnr]? )?halbe[mnrs]?": "half a",
        "(?:a |eine[mnr]? )?viertelstunde": "15 minutes",
        "(?:a |eine[mnr]? )?dreiviertelstunde": "45 minutes",
        "(?:a )?viertelmillion": "a quarter million",
        "eine[mnrs]?": "a",
        "anderthalb|eineinhalb": "1.5",
        "zweieinhalb": "2.5",
        "dreieinhalb": "3.5",
        "tsd": "thousand",
        "dutzend": "dozen",
        "prozent": "%",
        "und": "and",
        r"(?<=\d )bis": "to",
        "(?:werk|arbeits)tag(?:e[ns]?)?": "business days",
        "tage[ns]": "days",
        "monat(?:en|e?s)": "month",
        "jahr(?:en|e?s)": "year",
        "std": "hours",
    },
    "fr": {
        "pour hundred": "%",
        "(?:a )?demie?(?=-)": "half a",
        "et demie?": "and a half",
        "(?:a )?quart d['\u2019]heure": "15 minutes",
        "(?:a )?quart de": "a quarter of a",
        "mds?": "billion",
        "douzaines?": "dozen",
        "centimes?": "cents",
        "et": "and",
        r"(?<=\d )à(?= \d)": "to",
        r"moins(?= \d)": "minus",
        "jours? ouvr(?:é|able)s?": "business days",
        "années?": "year",
    },
    "es": {
        "por hundred": "%",
        "y medi[oa]": "and a half",
        "(?<!a )medi[oa]": "half a",
        "(?:a )?cuarto de hora": "15 minutes",
        "(?:a )?cuarto de": "a quarter of a",
        "veintiún": "21",
        "docenas?": "dozen",
        "(?:céntimo|centavo)s?": "cents",
        "dólar(?:es)?|pesos?": "dollars",
        r"y|con(?= \d)": "and",
        r"(?<=\d )a(?= \d)": "to",
        r"menos(?= \d)": "minus",
        "días? (?:hábil(?:es)?|laborables?)": "business days",
    },
}

DATES: dict[str, dict[str, Replacement]] = {
    "de": {
        "vorgestern": "day before yesterday",
        "übermorgen": "day after tomorrow",
        "(?:(?<=heute )|(?<=gestern )|(?<=am )|(?<=guten ))morgen": "morning",
        "früh|morgens|vormittags?": "morning",
        "morgen": "tomorrow",
        "gestern": "yesterday",
        "heute": "today",
        "nachmittags?": "afternoon",
        "abends?": "evening",
        "nachts?": "night",
        "mittags?": "noon",
        "mitternacht": "midnight",
        "sonnabend": "saturday",
        "quartals?": "quarter",
        rf"übernächste[mnrs]? ({_WEEKDAY})": r"\1 after next",
        "(?:nächste|kommende)[mnrs]?": "next",
        "(?:letzte|vergangene|vorige)[mnrs]?": "last",
        "vorletzte[mnrs]?": "second last",
        "diese[mnrs]?": "this",
        "erste[mnrs]?": "first",
        "zweite[mnrs]?": "second",
        "dritte[mnrs]?": "third",
        "vierte[mnrs]?": "fourth",
        "(?:monatsende|ultimo)": "end of month",
        "jahresende": "end of year",
        "ende(?: de[rs])?": "end of",
        "anfang(?: de[rs])?": "start of",
        "mitte": "mid",
        rf"(?<=day )(?:im|des|der)(?= (?:{_SHIFT} )?{_PERIOD})": "of",
        r"(?<=day )(this|next|last)(?= month)": r"of \1",
        r"halb (\d\d?)(?: uhr)?": r"half to \1",
        r"(\d\d?|viertel) nach(?= \d)": r"\1 past",
        r"(\d\d?|viertel) vor(?= \d)": r"\1 to",
        "viertel": "quarter",
        r"(\d\d?)[.:](\d\d) uhr|(\d\d?) uhr (\d\d)(?!\.\d)": r"\1\3:\2\4",
        r"(\d\d?) uhr": r"\1:00",
        r"(?<!\.)([0-3]?\d)\.(0?[1-9]|1[0-2])\.(?!\d)": _day_and_month,
        f"vor {_LENGTH}": r"\1 ago",
        "innerhalb(?: von)?|binnen": "within",
        "nach(?: de[mr])?": "after",
        "vor(?: de[mr])?": "before",
        "ab(?: dem)?": "from",
        r"(\d\d?)\. (?:bis|and)(?: zum)?(?= \d)": r"\1 to",
        rf"({_WEEKDAY}),? de[mn](?= \d)": r"\1,",
        "um|gegen": "at",
        "am": "on",
        "war(?:en)?|wurden?|hatten?|seit": "was",
    },
    "fr": {
        "avant-hier": "day before yesterday",
        "après-demain": "day after tomorrow",
        "demain": "tomorrow",
        "hier": "yesterday",
        "aujourd['\u2019]hui": "today",
        "mon": "my",
        "(?:du )?matin": "morning",
        "(?:de l['\u2019])?après-midi": "afternoon",
        "(?:du )?soir": "evening",
        "midi": "noon",
        "minuit": "midnight",
        "trimestre": "quarter",
        "1er|1ère": "1st",
        rf"({_PERIOD}) prochaine?": r"next \1",
        rf"({_PERIOD}) (?:dernier|dernière|passée?)": r"last \1",
        "prochaine?": "next",
        "dernier|dernière": "last",
        "cet?|cette": "this",
        "premier": "first",
        "deuxième": "second",
        "troisième": "third",
        "quatrième": "fourth",
        rf"(?:du month )?(?:d[ue] (?:la |l['\u2019])?|d['\u2019])({_PERIOD}|{_SHIFT})": r"of \1",
        "fin(?: of)?": "end of",
        "début(?: of)?": "start of",
        rf"mi(?=-{_MONTH})": "mid",
        r"(?:(?<=à )|(?<=to )|(?<=vers ))(\d\d?) hour": r"\1h",
        r"(\d\d?) ?h ?(\d\d)": r"\1h\2",
        r"(\d\d?) ?h": r"\1h00",
        r"(\d\d?)h00 and a half": r"\1h30",
        r"(\d\d?)h00 and quart": r"\1h15",
        r"(\d\d?)h00 moins le quart": r"quarter to \1",
        r"(\d\d?)h00 minus (\d\d?)": r"\2 minutes to \1",
        f"il y a {_LENGTH}": r"\1 ago",
        "dans": "in",
        "sous|d['\u2019]ici": "within",
        "après(?: le)?": "after",
        "avant(?: le)?": "before",
        "à (?:compter|partir) d[ue]": "from",
        "au": "to",
        "à|vers": "at",
        "étai(?:s|t|ent)|été|depuis": "was",
    },
    "es": {
        "anteayer|antier|antes de ayer": "day before yesterday",
        "pasado mañana": "day after tomorrow",
        "(?:de|por|en) la mañana": "morning",
        "esta mañana": "this morning",
        "mañana": "tomorrow",
        "ayer|anoche": "yesterday",
        "hoy": "today",
        "(?:(?:de|por|en) la )?tarde": "afternoon",
        "(?:(?:de|por|en) la )?(?:noche|madrugada)": "night",
        "mediodía": "noon",
        "medianoche": "midnight",
        "trimestre": "quarter",
        rf"({_PERIOD}) (?:próxim[oa]|que viene)": r"next \1",
        rf"({_PERIOD}) pasad[oa]": r"last \1",
        "próxim[oa]": "next",
        "últim[oa]|pasad[oa]": "last",
        "est[ea]": "this",
        "primer": "first",
        "tercer": "third",
        r"(\d\d?)[º°]": r"\1",
        "(?:fin|final|finales|fines) del?(?: la)?": "end of",
        "(?:principios?|inicios?|comienzos?) del?(?: la)?": "start of",
        "mediados de": "mid",
        "después del?|tras(?: el)?": "after",
        "antes del?": "before",
        "a partir del?|desde(?: el)?": "from",
        "(?:dentro|en a plazo) de|en": "in",
        rf"del?(?: la)?(?= (?:{_SHIFT} )?{_PERIOD})": "of",
        r"(?:a|to) las? a": "at 1",
        r"(?:a|to) las?": "at",
        r"(?<=at )(\d\d?) and a half": r"\1:30",
        r"(\d\d?) and cuarto": r"\1:15",
        r"(\d\d?) menos cuarto": r"quarter to \1",
        r"(?<=at )(\d\d?) minus (\d\d?)": r"\2 minutes to \1",
        r"(?<=at )(\d\d?) and (\d\d?)": lambda match: f"{match[1]}:{match[2]:0>2}",
        r"(?<=at )(\d\d?) hour": r"\1:00",
        f"hace {_LENGTH}": r"\1 ago",
        "al": "to",
        "fue(?:ron)?|era|estaba": "was",
    },
}


# Chinese.
SHIFTS = {"上": "last", "去": "last", "本": "this", "这": "this", "今": "this", "下": "next"}
SHIFTS |= {"明": "next"}
PERIODS = {"天": "days", "周": "weeks", "星期": "weeks", "礼拜": "weeks", "月": "months"}
PERIODS |= {"年": "years", "工作日": "business days", "小时": "hours", "分钟": "minutes"}
PERIODS |= {"秒": "seconds"}
_WEEK = "(?:周|週|星期|礼拜)"
_TERM = r"(\d[\d.]{0,8} (?:business )?(?:day|week|month|year)s)"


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
    rf"[之以]?后的? {_TERM}": r" + \1",
    rf"[之以]?前的? {_TERM}": r" minus \1",
    rf"{_TERM}[之以]?前": r"\1 ago ",
    rf"{_TERM}[之以]?后": r"in \1 ",
    rf"{_TERM}[之以]?内": r"within \1 ",
}
CHINESE_WEEKDAY_NAMES, CHINESE_AMOUNTS, CHINESE_DATES = (
    rewrites(table, whole_words=False) for table in (_WEEKDAY_NAMES, _AMOUNTS, _DATES)
)
