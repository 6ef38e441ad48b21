// What the playground can ask for.

/**
 * `keys` are the request's members, each with a section in the form; the last tells the task.
 * `endpoint` is the console's route, `path` the API's, and `result` the response's main member.
 */
export const TASKS = {
  Decide: { keys: ["state", "windows", "inspect", "images", "questions"], endpoint: "playground", path: "/v1/systemone", result: "answers" },
  Extract: { keys: ["state", "images", "fields"], endpoint: "playground", path: "/v1/systemone", result: "answers" },
  Rerank: { keys: ["query", "instructions", "documents"], endpoint: "playground/rerank", path: "/v1/rerank", result: "results" },
};

export const taskOf = (example) => Object.keys(TASKS).find((task) => TASKS[task].keys.at(-1) in example);

/** `card` is a model as /v1/models lists it. */
export const supports = (card, task, needsImages) => card.capabilities.tasks.includes(task.toLowerCase()) && (!needsImages || card.limits.images > 0);

export const isClassifier = (card) => Boolean(card.questions);

export const isReranker = (card) => card.capabilities.tasks.join() === "rerank";
