"""The units that are converted: of time, length, mass and volume, and cents."""

from fractions import Fraction

from systemone.tasks.extract.mentions.base import one_of, word_list

DAY = 86_400


def _sizes(sizes: dict[str, str | int]) -> dict[str, Fraction]:
    """A name that ends in `+` is also taken with an s."""
    return {
        spelling: Fraction(size)
        for names, size in sizes.items()
        for name in names.split()
        for spelling in (name.removesuffix("+"), name.replace("+", "s"))
    }


SECONDS = _sizes(
    {
        "ms millisecond+": "0.001",
        "s sec+ second+": 1,
        "min+ minute+": 60,
        "h hr+ hour+": 3600,
        "d day+ night+": DAY,
        "w wk+ week+": 7 * DAY,
        "fortnight+": 14 * DAY,
        "mo month+": 365 * DAY // 12,
        "y yr+ year+": 365 * DAY,
        "decade+": 3650 * DAY,
    }
)
METRES = _sizes(
    {
        "mm millimetre+ millimeter+": "0.001",
        "cm centimetre+ centimeter+": "0.01",
        "m metre+ meter+": 1,
        "km kilometre+ kilometer+": 1000,
        "inch inches": "0.0254",
        "ft foot feet": "0.3048",
        "yd yard+": "0.9144",
        "mi mile+": "1609.344",
    }
)
GRAMS = _sizes(
    {
        "mg milligram+": "0.001",
        "g gram+": 1,
        "kg kilo+ kilogram+": 1000,
        "tonne+": 1_000_000,
        "oz ounce+": "28.349523125",
        "lb+ pound+": "453.59237",
    }
)
LITRES = _sizes({"ml millilitre+ milliliter+": "0.001", "cl": "0.01", "l litre+ liter+": 1})
# One currency is never turned into another.
MONEY = _sizes({"cent+ pence": "0.01", "dollar+ usd euro+ eur pound+ gbp buck+ quid": 1})
KINDS = (SECONDS, METRES, GRAMS, LITRES, MONEY)
UNIT = one_of(name for kind in KINDS for name in kind)


CURRENCY_SIGN = "[$£¥\u20a0-\u20c0]"
_CODES = word_list(
    "usd eur gbp chf jpy cny rmb inr cad aud nzd hkd sgd sek nok dkk pln czk brl mxn zar aed "
    "rs kr zł"
)
# Other codes, such as `PEN` and `CUP`, are also words. They count only after a minus sign.
_RARE_CODE = r"(?<=[-\u2212\u2013])(?-i:[A-Z]{3}|R[Mp]?|Fr|Kč|Ft)(?![a-z])"
_CODE = rf"(?:{one_of(_CODES)}(?![a-z])|{_RARE_CODE})(?:\.(?= ?\d))?"
CURRENCY = rf"(?:(?-i:[A-Z]{{0,3}}){CURRENCY_SIGN}|{_CODE})"


def conversion(given: str | None, wanted: str | None, default: int = 1) -> Fraction:
    """The factor from one unit to the other, or `default` where they are not of one kind."""
    given, wanted = (given or "").lower(), (wanted or "").strip().lower()
    for kind in KINDS:
        if given in kind and wanted in kind:
            return kind[given] / kind[wanted]
    return Fraction(default)
