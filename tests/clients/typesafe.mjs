// Uses the SDK as its README does, and prints what it sent and got for test_javascript.py to check.
import { box, choice, image, noul, score, TypeSafeClient, withAssets } from "@typesafe-ai/sdk";

const { url, ticket, photo } = JSON.parse(process.argv[1]);
const sent = [];
const client = new TypeSafeClient({
  baseURL: url,
  apiKey: "unused",
  timeout: 300_000,
  fetch: (input, init) => {
    sent.push(Object.fromEntries(new Headers(init.headers)));
    return fetch(input, init);
  },
});

const { refund, team, urgency } = ticket.questions;
const decided = await client.systemOne({
  state: ticket.state,
  questions: {
    // The model never sees an id. This one makes the body long enough to be compressed.
    ["refund".repeat(200)]: noul(refund.instructions),
    team: choice(team.instructions, team.criteria),
    urgency: score(urgency.instructions, urgency.criteria),
  },
});

const picture = image(Buffer.from(photo, "base64"));
const seen = await client.systemOne({
  state: picture,
  questions: { colour: choice(withAssets`What colour is ${picture}?`, { blue: null, red: null }) },
});

const models = await client.models.list();
const error = await client
  .systemOne({ state: "A mug.", questions: { chip: box("The chip") } })
  .catch(({ name, message, requestId }) => ({ name, message, requestId }));

console.log(JSON.stringify({ sent, decided, seen, models, error }));
