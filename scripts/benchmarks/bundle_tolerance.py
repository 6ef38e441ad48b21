"""How far a bundle's probes move between engines and precisions: the ground of its tolerances.

    python scripts/benchmarks/bundle_tolerance.py FOLDER MODEL transformers:float32 vllm:float32 ...

Each setup's answers are kept in FOLDER, so a run can be resumed or extended.
"""

import itertools
import json
import sys
from pathlib import Path

from systemone.config.catalog import load_catalog
from systemone.config.loading import load_settings
from systemone.service.bundles.probes import probabilities, requests_for, run_probes


def measure(model: str, setup: str) -> dict[str, float]:
    engine, dtype = setup.split(":")
    flags = {"model": [model], "backend.engine": engine, "backend.dtype": dtype}
    requests = requests_for(load_catalog().find(model))
    _, replies = run_probes(load_settings(None, flags), requests)
    return {
        f"{name}.{place}": probability
        for name, answers in replies.items()
        if isinstance(answers, dict)
        for place, probability in probabilities(answers).items()
    }


def main(folder: str, model: str, *setups: str) -> None:
    kept = Path(folder, Path(model).name)
    kept.mkdir(parents=True, exist_ok=True)
    for setup in setups:
        if not (kept / setup).exists():
            (kept / setup).write_text(json.dumps(measure(model, setup)))
    results = {file.name: json.loads(file.read_text()) for file in sorted(kept.iterdir())}
    for (one, these), (other, those) in itertools.combinations(results.items(), 2):
        shift, place = max((abs(these[place] - those[place]), place) for place in these)
        print(f"{model}  {one:22} {other:22} {shift:.6f}  {place}")


if __name__ == "__main__":
    main(*sys.argv[1:])
