"""Replays a bundle's probes, and measures how far the answers have moved."""

from msgspec import Struct

from systemone.config.settings import Settings
from systemone.protocol.errors import SetupError, SystemOneError
from systemone.service.bundles.loading import Bundle
from systemone.service.bundles.manifest import PROBES, read_json
from systemone.service.bundles.probes import Environment, Json, Recording
from systemone.service.bundles.runner import run_probes

# By the recording's dtype: the largest difference measured between engines, plus a margin.
# docs/reference/quality.md has the measurements.
TOLERANCES = {"float32": 0.001, "float16": 0.03, "bfloat16": 0.15}


class ProbeResult(Struct, frozen=True):
    """The probability that changed most in one probe."""

    probe: str
    place: str
    recorded: float
    replayed: float

    @property
    def shift(self) -> float:
        return abs(self.replayed - self.recorded)


class Replay(Struct, frozen=True):
    recorded_on: Environment
    replayed_on: Environment
    probe_results: list[ProbeResult]

    @property
    def tolerance(self) -> float:
        return TOLERANCES.get(self.recorded_on.precision, max(TOLERANCES.values()))


def replay(bundle: Bundle, settings: Settings) -> Replay:
    recording = read_json(bundle.folder / PROBES, Recording)
    requests = {name: probe.request for name, probe in recording.probes.items()}
    setup, replies = run_probes(bundle.settings(settings), requests)
    probe_results = []
    for name, probe in recording.probes.items():
        if isinstance(reply := replies[name], SystemOneError):
            raise SetupError(f"probe `{name}`: was answered when recorded, but not here: {reply}")
        then, now = probabilities(probe.answers), probabilities(reply)
        if then.keys() != now.keys():
            raise SetupError(f"probe `{name}`: its recorded answers do not match its questions")
        moved = [ProbeResult(name, place, then[place], now[place]) for place in then]
        probe_results.append(max(moved, key=lambda probe_result: probe_result.shift))
    return Replay(recording.setup, setup, probe_results)


def probabilities(answers: dict[str, Json]) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, answer in answers.items():
        options = answer.get("probabilities")
        if not isinstance(options, dict):
            keys = ("noul", "p_null", "relevance_score")
            options = {key: answer.get(key) for key in keys}
        found |= {f"{name}.{key}": p for key, p in options.items() if isinstance(p, int | float)}
    return found
