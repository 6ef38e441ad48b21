"""Replays a bundle's probes, and measures how far the answers have moved."""

from msgspec import Struct

from systemone.bundles.asking import ask
from systemone.bundles.manifest import PROBES, read_json
from systemone.bundles.opening import Bundle
from systemone.bundles.probes import Json, Recording, Setup
from systemone.config.settings import Settings
from systemone.protocol.errors import SetupError, SystemOneError

# By the precision of the recording: what engines differ by among themselves, with room to spare.
# docs/bundles.md has the measurements.
TOLERANCES = {"float32": 0.001, "float16": 0.03, "bfloat16": 0.15}


class Outcome(Struct, frozen=True):
    """A probe's probability that moved most."""

    probe: str
    place: str
    recorded: float
    replayed: float

    @property
    def shift(self) -> float:
        return abs(self.replayed - self.recorded)


class Replay(Struct, frozen=True):
    recorded_on: Setup
    replayed_on: Setup
    outcomes: list[Outcome]

    @property
    def tolerance(self) -> float:
        return TOLERANCES.get(self.recorded_on.precision, max(TOLERANCES.values()))


def replay(bundle: Bundle, site: Settings) -> Replay:
    recording = read_json(bundle.folder / PROBES, Recording)
    requests = {name: probe.request for name, probe in recording.probes.items()}
    setup, replies = ask(bundle.settings(site), requests)
    outcomes = []
    for name, probe in recording.probes.items():
        if isinstance(reply := replies[name], SystemOneError):
            raise SetupError(f"probe `{name}`: was answered when recorded, but not here: {reply}")
        then, now = probabilities(probe.answers), probabilities(reply)
        if then.keys() != now.keys():
            raise SetupError(f"probe `{name}`: its recorded answers are not to its questions")
        moved = [Outcome(name, place, then[place], now[place]) for place in then]
        outcomes.append(max(moved, key=lambda outcome: outcome.shift))
    return Replay(recording.setup, setup, outcomes)


def probabilities(answers: dict[str, Json]) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, answer in answers.items():
        options = answer.get("probabilities")
        if not isinstance(options, dict):
            options = {key: answer.get(key) for key in ("noul", "p_null")}
        found |= {f"{name}.{key}": p for key, p in options.items() if isinstance(p, int | float)}
    return found
