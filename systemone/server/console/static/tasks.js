// What the playground can ask for.

/**
 * `keys` are the request's members, each with a section in the form; the last tells the task.
 * `endpoint` is the console's route, `path` the API's, and `result` the response's main member.
 */
export const TASKS = {
  Decide: { keys: ["state", "windows", "images", "questions"], endpoint: "playground", path: "/v1/systemone", result: "answers" },
  Extract: { keys: ["state", "images", "fields"], endpoint: "playground", path: "/v1/systemone", result: "answers" },
  Rerank: { keys: ["query", "instructions", "documents"], endpoint: "playground/rerank", path: "/v1/rerank", result: "results" },
};

export const taskOf = (example) => Object.keys(TASKS).find((task) => TASKS[task].keys.at(-1) in example);

/** `model` is an entry of the status endpoint. */
export const supports = ({ tasks, card }, task, needsImages) =>
  tasks.includes(task.toLowerCase()) && (!needsImages || card.limits.images > 0);

export const isReranker = ({ tasks }) => tasks.join() === "rerank";

/** An example without the questions that a model would refuse: an encoder answers only a choice, or what it has a classifier for. */
export function answerable(example, { card }) {
  const isAnswered = ([id, { type }]) => card.capabilities.questions.includes(type) || card.heads.some(({ question }) => question === id);
  const questions = Object.entries(example.questions ?? {}).filter(isAnswered);
  return { ...example, questions: Object.fromEntries(questions) };
}
