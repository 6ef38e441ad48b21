// Example requests, cut down to what the loaded models answer. A state that is not a string is sent as JSON.

import { isClassifier, isReranker, supports, taskOf } from "./tasks.js";

const TICKET = "I was charged twice for my order. Please refund one of the payments today.";
const EXAMPLES = [
  {
    title: "Support ticket",
    state: TICKET,
    questions: {
      team: {
        type: "choice",
        instructions: "Which team should handle this message?",
        criteria: {
          billing: "payments, invoices and prices",
          shipping: "deliveries and lost parcels",
          technical: "bugs, crashes and login problems",
        },
      },
      refund: { type: "noul", instructions: "Does the customer want money back?" },
      urgency: { type: "score", instructions: "How urgent is it?", criteria: ["can wait", "needed today", "an emergency"] },
    },
  },
  {
    title: "Incident",
    state: { service: "checkout", status: "down", errors: "every request fails", started: "right after a deploy" },
    questions: {
      outage: { type: "noul", instructions: "Is the service down?" },
      action: {
        type: "choice",
        instructions: "What should happen next?",
        criteria: { rollback: "undo the last deploy", scale: "add more servers", wait: "do nothing" },
      },
    },
  },
  {
    title: "Review",
    state: "Wonderful little kettle. It boils fast, looks great, and I would happily buy it again.",
    questions: {
      sentiment: {
        type: "score",
        instructions: "How does the customer feel about the product?",
        criteria: ["unhappy", "neutral", "happy"],
      },
      topic: {
        type: "choice",
        instructions: "What kind of product is it?",
        criteria: { clothing: null, "kitchen appliance": null, book: null, software: null },
      },
    },
  },
  {
    title: "Image",
    state: "",
    images: [stopSign],
    questions: {
      sign: {
        type: "choice",
        instructions: "Which road sign is this?",
        criteria: { parking: null, stop: null, "speed limit": null },
      },
      red: { type: "noul", instructions: "Is the sign red?" },
    },
  },
  {
    title: "Invoice",
    state: "Invoice 2041\nFrom: Northwind Paper\nDate: 3 March 2026\nTotal due: 1,284.50 EUR within 30 days.",
    fields: {
      supplier: { type: "text", instructions: "The company that sent the invoice" },
      total: { type: "number", instructions: "The total due", unit: "EUR" },
      issued: { type: "date", instructions: "The date of the invoice" },
    },
  },
  {
    title: "Line items",
    state: "Item | Quantity | Price\nDesk lamp | 2 | 24.00\nOffice chair | 1 | 149.00\nNotebook | 5 | 3.50",
    fields: {
      lines: {
        type: "list",
        instructions: "What are all the items?",
        items: { product: { type: "text" }, quantity: { type: "number" }, price: { type: "number" } },
      },
    },
  },
  {
    title: "Search",
    query: "How long does a refund take?",
    documents: [
      "We ship to 40 countries, and most parcels arrive within a week.",
      "A refund takes up to five working days to reach your card.",
      "You can change your password under Settings.",
      "To ask for a refund, open the order and choose Return.",
    ],
  },
];

const SAMPLES = { text: TICKET, category: "", number: 0, date: "2026-03-03" };

/** `models` are entries of the status endpoint. Each classifier's own questions come first. */
export function examplesFor(models) {
  const trained = models.filter(({ card }) => isClassifier(card)).map(({ card, fields }) => {
    const images = card.limits?.images && fields ? [stopSign] : undefined;
    return { title: card.name, model: card.name, state: stateWith(fields), images, questions: card.questions };
  });
  return [...trained, ...EXAMPLES.filter((example) => adapted(example, models))];
}

/** Each field is a path and a type. An empty path stands for the whole state. */
function stateWith(fields = [[[], "text"]]) {
  const put = (holder, [key, ...rest], value) => {
    if (key === undefined) return value;
    const copy = holder || (typeof key === "number" ? [] : {});
    return Object.assign(copy, { [key]: put(Object.hasOwn(copy, key) && copy[key], rest, value) });
  };
  const state = fields.reduce((holder, [path, type]) => put(holder, path, SAMPLES[type]), "");
  return typeof state === "number" ? String(state) : state;
}

/** The example with the `model` that answers it, the first of `models` that can. Undefined if none can. */
export function adapted(example, models) {
  if (example.model) return example;
  const able = models.filter(({ card }) => !isClassifier(card) && supports(card, taskOf(example), example.images));
  for (const model of [...able.filter(({ card }) => isReranker(card)), ...able]) {
    if (!example.questions) return { ...example, model: model.card.name };
    const questions = Object.entries(example.questions).filter(([id, question]) => answers(model, id, question));
    if (questions.length) return { ...example, model: model.card.name, questions: Object.fromEntries(questions) };
  }
}

/** A question that resembles a fitted one and is not the same is refused. Without a sign-in, only their ids are known. */
function answers({ card, fitted = card.heads.map(({ question, type }) => ({ id: question, type })) }, id, question) {
  const words = ({ instructions = "" }) => instructions.toLowerCase().match(/[\p{L}\p{N}_]+/gu)?.join();
  const { type, instructions, criteria = ["Yes", "No"] } = question;
  const options = type === "choice" ? Object.entries(criteria).map((option) => option.filter(Boolean).join(": ")) : criteria;
  const similar = fitted.filter((head) => head.type === type && (head.id === id || words(head) === words(question)));
  const isSame = (head) => head.instructions === instructions && head.options.join("\n") === options.join("\n") && !head.shortlist;
  return similar.length ? similar.some(isSame) : card.capabilities.questions.includes(type);
}

function stopSign() {
  const canvas = Object.assign(document.createElement("canvas"), { width: 256, height: 256 });
  const context = canvas.getContext("2d");
  const octagon = (radius, colour) => {
    context.beginPath();
    for (let corner = 0.5; corner < 8; corner++) {
      const angle = (corner * Math.PI) / 4;
      context.lineTo(128 + radius * Math.cos(angle), 112 + radius * Math.sin(angle));
    }
    context.fillStyle = colour;
    context.fill();
  };
  context.fillStyle = "#bfe0f7";
  context.fillRect(0, 0, 256, 256);
  context.fillStyle = "#79808a";
  context.fillRect(122, 180, 12, 76);
  octagon(98, "#fff");
  octagon(90, "#cf1b25");
  Object.assign(context, { fillStyle: "#fff", font: "bold 52px sans-serif", textAlign: "center" });
  context.fillText("STOP", 128, 131);
  return canvas.toDataURL();
}
