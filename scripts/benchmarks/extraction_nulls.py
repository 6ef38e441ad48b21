"""`calibrate --fields` on NLU++'s three text fields, and `eval` of its file on held-out rows."""

import argparse
import csv
import json
from pathlib import Path

from extraction_data import TYPES, Values, fields_of, messages

from systemone.cli import main as systemone

NAMES = [name for name, kind in TYPES.items() if kind == "text"]


def write_table(path: Path, rows: dict[str, Values]) -> str:
    with path.open("w", newline="", encoding="utf-8") as file:
        cells = ([text, *map(values.get, NAMES)] for text, values in rows.items())
        csv.writer(file).writerows([["state", *NAMES], *cells])
    return str(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with banking.jsonl and ontology.json")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the files")
    parser.add_argument("--model", default="smolvlm-500m")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--test-rows", type=int, default=300)
    options = parser.parse_args()
    (work := options.work).mkdir(parents=True, exist_ok=True)
    fields = fields_of(options.data)
    (work / "fields.json").write_text(json.dumps({name: fields[name] for name in NAMES}))
    common = ["--fields", str(work / "fields.json"), "--model", options.model]
    calibration, scores = str(work / "calibration.json"), work / "scores.json"

    fit = write_table(work / "fit.csv", messages(options.data, options.rows, held_out=False))
    systemone(["calibrate", fit, *common, "--out", calibration], standalone_mode=False)
    test = write_table(work / "test.csv", messages(options.data, options.test_rows))
    flags = ["--calibration", calibration, "--json", str(scores)]
    systemone(["eval", test, *common, *flags], standalone_mode=False)

    outcomes = [it["outcomes"] for it in json.loads(scores.read_text())["by_row"].values()]
    pairs = [
        pair for it in outcomes for pair in zip(it["label_null"], it["answer_null"], strict=True)
    ]
    for title, label_null in (("Absent", 1), ("Present", 0)):
        nulls = [answer_null for label, answer_null in pairs if label == label_null]
        print(f"{title} values that are null: {sum(nulls):.0f} of {len(nulls)}")


if __name__ == "__main__":
    main()
