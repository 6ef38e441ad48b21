"""A model's forecast of a series' next value, against repeating its last one.

Share prices are the monthly closes that matplotlib ships as sample data. The trends and seasons
are made up, from a seed: they are where a forecaster ought to win.
"""

import argparse
import csv
import math
import random
from collections.abc import Iterator
from statistics import fmean

from matplotlib.cbook import get_sample_data

from systemone import ForecastField, SystemOne

KNOWN = 12


def prices(chance: random.Random) -> Iterator[list[float]]:
    with get_sample_data("Stocks.csv") as file:
        rows = list(csv.DictReader(line for line in file if not line.startswith("#")))
    months = [row for row in rows if row["Date"].endswith("-01") and row["Date"] >= "2010"]
    while True:
        name = chance.choice(["IBM", "AAPL", "MSFT", "XRX", "AMZN", "ADBE"])
        closes = [float(month[name]) for month in months if month[name]]
        start = chance.randrange(len(closes) - KNOWN)
        yield closes[start : start + KNOWN + 1]


def trends(chance: random.Random) -> Iterator[list[float]]:
    while True:
        level, slope = chance.uniform(150, 500), chance.choice([-1, 1]) * chance.uniform(4, 10)
        yield [level + slope * month + chance.gauss(0, 2) for month in range(KNOWN + 1)]


def seasons(chance: random.Random) -> Iterator[list[float]]:
    while True:
        level, phase = chance.uniform(150, 500), chance.randrange(4)
        wave = (math.sin((month + phase) * math.pi / 2) for month in range(KNOWN + 1))
        yield [level + 50 * height + chance.gauss(0, 2) for height in wave]


def errors(client: SystemOne, series: list[float]) -> tuple[float, float, float, bool]:
    """Of the forecast, of the last value and of the range's middle, as shares of the range."""
    *known, actual = (round(value, 1) for value in series)
    margin = (max(known) - min(known)) / 2
    low, high = math.floor(min(known) - margin), math.ceil(max(known) + margin)
    field = ForecastField(min=low, max=high, interval="month")
    state = f"Monthly values, oldest first: {', '.join(map(str, known))}"
    (step,) = client.extract(state, {"value": field}).answers["value"].steps
    a, b, c = (abs(x - actual) / (high - low) for x in (step.value, known[-1], (low + high) / 2))
    return a, b, c, step.p10 <= actual <= step.p90


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smolvlm-500m")
    parser.add_argument("--series", type=int, default=15, help="of each kind")
    options = parser.parse_args()
    print("| Series | Forecast | Last value | Middle of the range | Between p10 and p90 |")
    print("|---" * 5 + "|")
    with SystemOne(options.model) as client:
        for kind in (prices, trends, seasons):
            source = kind(random.Random(0))
            rows = [errors(client, next(source)) for _ in range(options.series)]
            means = (f"{fmean(column):.0%}" for column in zip(*rows, strict=True))
            print("|", " | ".join([kind.__name__, *means]), "|", flush=True)


if __name__ == "__main__":
    main()
