"""The checks of an engine's answers."""

from collections.abc import Sequence

from systemone.tools.selftest.report import EngineDescription, Outcome, Status, verdict
from systemone.tools.selftest.requests import EXAMPLES, SHARED_STATE_TOKENS, Body, example_request
from systemone.tools.selftest.server import LocalServer

# The largest total variation distance that rounding explains.
TOLERANCES = {"float32": 0.001, "float16": 0.1, "bfloat16": 0.1}
QUANTISED_TOLERANCE = 0.25
MAX_COMPUTED_RATIO = 1.2
MIN_ACCURACY = 0.75
MIN_LABEL_MASS = 0.5


def tolerance_of(engine: EngineDescription) -> float:
    return TOLERANCES.get(engine.precision, QUANTISED_TOLERANCE)


def distance(ours: Sequence[Body], theirs: Sequence[Body]) -> float:
    """The largest total variation distance between two answers to the same question."""
    return max(
        sum(abs(p - q) for p, q in zip(one, other, strict=True)) / 2
        for pair in zip(ours, theirs, strict=True)
        for one, other in zip(*map(_distributions, pair), strict=True)
    )


def _distributions(reply: Body) -> list[list[float]]:
    return [
        [it["noul"], 1 - it["noul"]] if "noul" in it else list(it["probabilities"].values())
        for it in reply["answers"].values()
    ]


def check_parity(ours: Sequence[Body], reference: Sequence[Body], tolerance: float) -> Outcome:
    gap, contrast = distance(ours, reference), distance(reference[:1], reference[1:2])
    measured = {"distance": gap, "tolerance": tolerance, "between_states": contrast}
    summary = f"{gap:.2g} from transformers (at most {tolerance:g})"
    status: Status = verdict(gap <= tolerance)
    if [reply["usage"] for reply in ours] != [reply["usage"] for reply in reference]:
        return Outcome("failed", f"the engines count different tokens; {summary}", measured)
    if status == "passed" and contrast <= max(tolerance, 2 * gap):
        status = "warning"
        summary += f", but two different states are only {contrast:.2g} apart"
    return Outcome(status, summary, measured)


def check_prefix_sharing(ours: Sequence[Body], reference: Sequence[Body]) -> Outcome:
    """transformers computes each distinct token exactly once."""
    measured = {
        str(state): {"computed_tokens": _computed(one), "distinct_tokens": _computed(other)}
        for state, one, other in zip(SHARED_STATE_TOKENS, ours, reference, strict=True)
    }
    short, long = (_computed(one) / _computed(it) for one, it in zip(ours, reference, strict=True))
    summary = (
        f"16 questions compute {short:.2f} times the distinct tokens on a state of "
        f"{SHARED_STATE_TOKENS[0]}, and {long:.2f} times on {SHARED_STATE_TOKENS[1]:,}"
    )
    # On the short state, a dense model's last partial block can exceed the limit by itself.
    return Outcome("passed" if long <= MAX_COMPUTED_RATIO else "warning", summary, measured)


def _computed(reply: Body) -> int:
    return int(reply["usage"]["input_tokens"] - reply["diagnostics"]["cached_tokens"])


def check_drift(alone: Sequence[Body], batched: Sequence[Body], tolerance: float) -> Outcome:
    drift = distance(alone, batched)
    summary = f"answers move by {drift:.2g} between alone and in a batch (at most {tolerance:g})"
    return Outcome(
        verdict(drift <= tolerance), summary, {"distance": drift, "tolerance": tolerance}
    )


def check_extraction(state: str, ours: Body, reference: Body | None, *, exact: bool) -> Outcome:
    """In 16 bits, rounding can tip a greedy choice, so only `exact` requires the same values."""
    guesses = _guesses(ours)
    if not (guesses["payee"] and guesses["payee"] in state) or None in guesses.values():
        return Outcome("failed", f"the values are not from the state: {guesses}", guesses)
    summary = "every value is from the state"
    if reference is None:
        return Outcome("passed", summary, guesses)
    same = sum(value == guesses[name] for name, value in _guesses(reference).items())
    summary += f", and {same} of {len(guesses)} are the same as on transformers"
    return Outcome(verdict(same == len(guesses) or not exact), summary, guesses)


def _guesses(reply: Body) -> Body:
    return {name: it.get("guess", it["value"]) for name, it in reply["answers"].items()}


def check_examples(server: LocalServer) -> Outcome:
    """Both engines share the prompt, so only known answers can show that it is wrong."""
    replies = [server.ask(example_request(state)) for state in EXAMPLES]
    choices = [reply["answers"]["topic"]["choice"] for reply in replies]
    right = sum(choice == label for choice, label in zip(choices, EXAMPLES.values(), strict=True))
    mass = min(reply["diagnostics"]["questions"]["topic"]["label_mass"] for reply in replies)
    summary = (
        f"{right} of {len(EXAMPLES)} right, with at least {mass:.0%} of the probability on labels"
    )
    passed = right >= MIN_ACCURACY * len(EXAMPLES) and mass >= MIN_LABEL_MASS
    if not passed:
        summary += "; the model is too weak, or its catalog entry needs another `prompt`"
    return Outcome(
        verdict(passed), summary, {"right": right, "of": len(EXAMPLES), "label_mass": mass}
    )
