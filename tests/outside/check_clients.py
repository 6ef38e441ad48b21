"""Each client is used as its own docs show, and is told nothing but our base URL."""

import base64
import json
import os
import subprocess

import pytest

from tests.clients.conftest import COLOUR, expected, live, square  # noqa: F401
from tests.outside import OUTSIDE
from tests.servers import ROOT, TICKET

# Each program prints the ticket's answers, the colour of a photo, and the message of a refusal.
PYTHON = """
import asyncio, json, sys
state, questions, colour, photo, bad = json.loads(sys.argv[1])

def refusal(call):
    try:
        call()
    except Exception as error:
        return f'{error} {getattr(error, "body", "")}'  # LangChain keeps it out of the text

def report(answers, refused, seen=None):
    plain = {id: it if isinstance(it, dict) else it.model_dump() for id, it in answers.items()}
    parts = {"refund": "noul", "team": "probabilities", "urgency": "score"}
    print(json.dumps([{id: plain[id][key] for id, key in parts.items()}, seen, refused]))
"""
PROGRAMS = {
    "langchain-typesafe": """
from langchain_core.messages import HumanMessage
from langchain_typesafe import Choice, Noul, Score, TypeSafeClassifier

def typed(questions):
    kinds = {"noul": Noul, "choice": Choice, "score": Score}
    return {id: kinds[it["type"]](**it) for id, it in questions.items()}

classifier = TypeSafeClassifier()
result = classifier.invoke({"state": state, "questions": typed(questions)})
chat = {"state": [HumanMessage(state)], "questions": typed(questions)}
assert asyncio.run(classifier.ainvoke(chat)).answers.keys() == questions.keys()
report(result.answers, refusal(lambda: classifier.invoke(chat | {"questions": typed(bad)})))
""",
    "typesafe-haystack": """
from haystack import Document
from haystack_integrations.components.classifiers.typesafe import TypeSafeDocumentClassifier
from haystack_integrations.components.routers.typesafe import TypeSafeTextRouter

def classify(questions):
    classifier = TypeSafeDocumentClassifier(questions=questions, timeout=120)
    return classifier.run(documents=[Document(content=state)])

team = questions["team"]
router = TypeSafeTextRouter(team["criteria"], instructions=team["instructions"], timeout=120)
assert router.run(text=state) == {"billing": state}
(answers,) = classify(questions)["documents"][0].meta.values()
report(answers, classify(bad)["failed_documents"][0].meta["classification_error"])
""",
    "litellm": """
import litellm

model = "typesafe/jev-latest"
result = litellm.systemone(model, state, questions)
content = [{"type": "input_image", "image_url": f"data:image/png;base64,{photo}"}]
choices = [{"value": it} for it in colour["criteria"]]
seen = litellm.decisions(
    model,
    [{"role": "user", "content": content}],
    [{"type": "choice", "name": "c", "instructions": colour["instructions"], "choices": choices}],
    extra_headers={"TypeSafe-Danger-Zone-Images": "true"},
)
refused = refusal(lambda: litellm.systemone(model, state, bad))
report(result.answers, refused, seen.answers[0].choice)
""",
}
AI_SDK = """
import { typeSafeAi } from "@ai-sdk/typesafe-ai";
import { experimental_decide } from "ai";

const [state, questions, colour, photo, bad] = JSON.parse(process.argv[1]);
const model = typeSafeAi.decisionModel("jev-latest");
questions.refund.type = "boolean";
const { answers } = await experimental_decide({ model, state, questions });
const seen = await experimental_decide({
  model,
  state: [{ type: "file", mediaType: "image/png", data: Buffer.from(photo, "base64") }],
  questions: { colour },
});
const refused = await experimental_decide({ model, state, questions: bad }).catch(String);
const { refund, team, urgency } = answers;
const given = { refund: refund.probability, team: team.probabilities, urgency: urgency.score };
console.log(JSON.stringify([given, seen.answers.colour.choice, refused]));
"""
SEND_IMAGES = ["litellm", "@ai-sdk/typesafe-ai"]
TOO_LONG = {"q": {"type": "score", "instructions": "a " * 20_000, "criteria": ["low", "high"]}}


@pytest.mark.parametrize("client", [*PROGRAMS, "@ai-sdk/typesafe-ai"])
def test_a_client_gets_our_answers_and_the_cause_of_a_refusal(client, live, expected):  # noqa: F811
    if client in PROGRAMS:
        command = [OUTSIDE / "clients/bin/python", "-c", PYTHON + PROGRAMS[client]]
    else:
        command = ["node", "--input-type=module", "-e", AI_SDK]
    photo = base64.b64encode(square("red")).decode()
    command.append(json.dumps([TICKET["state"], TICKET["questions"], COLOUR, photo, TOO_LONG]))
    env = {
        "PATH": f"{ROOT}/.tools/node/bin:{os.environ['PATH']}",
        **dict.fromkeys(["TYPESAFE_API_KEY", "TYPESAFE_AI_API_KEY"], "unused"),
        **dict.fromkeys(["TYPESAFE_BASE_URL", "TYPESAFE_API_BASE"], live.url),
        "TYPESAFE_AI_BASE_URL": f"{live.url}/v1",
        # These two would otherwise call their makers.
        "HAYSTACK_TELEMETRY_ENABLED": "False",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    done = subprocess.run(command, cwd=OUTSIDE / "clients", env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answers, seen, refused = json.loads(done.stdout.splitlines()[-1])
    assert answers == expected
    assert seen == ("red" if client in SEND_IMAGES else None)
    assert "shorten it, since nothing is ever cut" in refused
