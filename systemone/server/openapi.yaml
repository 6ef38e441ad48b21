# What each key of a body and each error code means.
# `Type.key` applies in one type, and `key` in all the others. A key with null is left out.
# A type's own description is its struct's docstring.

type: Tells this type from the others that may stand in its place.
model: The model that answered.
instructions: What to ask. An object or an array is shown to the model as JSON.
usage: The tokens that the request took.
diagnostics: How the request was answered.

# Requests
Request.model: &model A loaded model's name or alias, or a classifier's name. Without one, or with any other, the default answers.
BatchRequest.model: *model
ExtractRequest.model: *model
RerankRequest.model: *model
DecisionRequest.model: *model
state: The text or data to judge. An object or an array is one state, shown to the model as JSON.
states: Each is answered as it would be in a request of its own.
questions: Each question under an id of your choice. The model does not see the ids. Leave them out to ask those of the classifier that `model` names.
images: Shown before the state. A string is a data URL, plain base64, or an http(s) URL where the server allows those.
assets: Images by name, as the SDKs send them.
BatchRequest.images: null
BatchRequest.assets: null
RerankRequest.images: null
RerankRequest.assets: null
priority: Lower goes first. It is 0 by default, and with keys on it is at least 0.
keep_alive: Ignored. Ollama's client sends it.
raw: If true, the model answers as if no calibration or classifier were loaded.
temperature: Replaces the model's own. A higher one spreads the probabilities.
inspect: If true, each question's diagnostics have an `inspection`. It costs three times the credits.
windows: Reads a state that is longer than the model's context. Without it, such a state is refused.
combine: How the windows' answers become one. `any` takes the strongest, `all` the weakest, and `mean` their average.
max_tokens: The most tokens of the state in one window. By default as many as fit.
base64: The file's bytes in base64.
mediaType: &ignored Accepted, and without effect.
content_type: *ignored
format: *ignored
part: The name of the multipart body's part that holds the file.
data_base64: The file's bytes in base64.
Noul.criteria: What counts as true and as false.
Choice.criteria: Each option's name, with its description or null.
Score.criteria: What each level means, the lowest first.
Choice.shortlist: The model reads only this many options, those that an encoder finds closest to the state. With 0 it reads them all. By default a model narrows a choice that has more than it can handle.
NoulCriteria.true: What counts as true.
NoulCriteria.false: What counts as false.

# Decisions
answers: One for each question or field, under its id and in the request's order.
noul: The probability of true.
choice: The likeliest option, or the first of a tie.
score: The mean of the levels' indexes, weighted by their probabilities. The lowest level is 0.
probabilities: The probability of each option. They sum to 1.
ScoreAnswer.probabilities: The probability of each level, under its index. They sum to 1.
legend: The text of each level, under its index.
ChoiceAnswer.confidence: &spread 0 for an even spread and 1 for certainty. It is not the chance of being right.
ScoreAnswer.confidence: *spread
ChoiceValue.confidence: *spread
ChoiceDecision.confidence: *spread
ScoreDecision.confidence: *spread
NoulAnswer.span: &window With `windows`, the characters [start, end) of the window that decided.
ChoiceAnswer.span: *window
ScoreAnswer.span: *window
shortlist: With a shortlist, the options that the model read, the closest first.
BatchResponse.results: One for each state, in the request's order.
BatchResult.error: Present only if this state failed.

# Usage and diagnostics
input_tokens: The lengths of all prompts together, cached or not.
output_tokens: The tokens that the model scored or generated.
total_tokens: The input and output tokens together.
cached_tokens: How many of the input tokens came from the cache.
backend: The engine that answered.
total_latency_ms: The time that the server took.
latency_ms: The time that this question took.
fingerprint: Changes whenever the same request could get another answer.
base_fingerprint: The same, without the temperature, the calibrations and the classifiers.
QuestionDiagnostics.temperature: Present with `raw`. The model's own temperature for this question.
temperatures: Present with `raw`. The model's own temperature for each choice and noul field.
comparisons: Present where the question compares a field of the state with a number or a date. These were evaluated exactly.
Comparison.text: The question's own words.
holds: Whether it is true of the state.
inspection: Present with `inspect`.
texts: What the model read. For a language model, a prompt for each order of the options.
reversed: The answer with the options in the opposite order.
empty_state: The answer with no state and no images.
next_tokens: From a language model, the probabilities of its likeliest next tokens.
warning: Present where the answer depends on the order of the options, or does not depend on the state.
Diagnostics.model: &computed The reply's model, or the one that it delegated the request to.
ExtractDiagnostics.model: *computed
Diagnostics.questions: How each question was answered, under its id.
Diagnostics.windows: &windows How many windows were read.
RerankDiagnostics.windows: *windows
QuestionDiagnostics.truncated: Whether a remote back end left out a label's probability, which then got a floor. Such an answer is never accepted.
label_mass: The share of the model's probability that fell on the options. Near 0, the answer means little.
calibrated: Present where a calibration applied.
accept: Present where a threshold is certified. The certified error rate covers the answers for which it is true.
reason: >-
  Why an answer of a calibration or a classifier is not accepted. It is below the threshold, its state is unlike the
  labelled rows, an alarm suspends `accept`, or no certificate covers the question or this request.
answered_by: Present while classifiers are loaded. The classifier or model that answered.
in_scope: Whether the state resembles the rows of the question's classifier or certified calibration. Null if that cannot tell.
training_row: Present where the classifier was trained on this state, so that the answer says nothing about its accuracy.
suspended: Present while an alarm of the audit keeps `accept` false.
near_miss: Present where the question almost matches a calibrated or trained one. It says how they differ.

# Fields
fields: Each field under its name. The model sees the names.
reference_date: The day from which relative dates count. By default the server's today.
options: Settings for all the fields.
include_quantiles: Adds 99 quantiles to each estimate.
return_state_text: Adds the text that the spans index, which a JSON state needs.
locale: The language and region of the state's numbers and dates, such as `de` or `es-MX`.
null_threshold: The value is null if `p_null` is above this. By default it is the calibration's, or else 0.5.
ExtractRequest.temperature: For choice and noul fields, as in a decision.
EstimateField.null_threshold: *ignored
ForecastField.null_threshold: *ignored
unit: The unit of the value.
integer: Rounds the value to a whole number.
decimals: Rounds the value to this many places.
items: The type of each item, or the fields of each record under their names.
min: The low end of the range, as a number or as YYYY-MM-DD.
max: The high end of the range, of the same kind as `min`.
step: The value is `min` plus a multiple of this. For dates, a number is a count of days.
scale: The scale on which the range is cut into equal bins.
horizon: How many intervals to forecast.
interval: The length of an interval.

# Values
value: The guess, or null if `p_null` is above `null_threshold`.
guess: The likeliest value, assuming that there is one.
confidence: The probability of the guess, assuming that there is a value.
p_null: The probability that the state holds no value.
span: Where the guess stands in the state, as [start, end) in Unicode code points.
text: The phrase that the guess was read from.
grounded: Whether code computed the value from a whole phrase of the state. If false, the model wrote it.
time_zone: The zone that the state gives for the time, as an offset such as +09:00, or else by its name.
neighbours: With `raw`, the words before and after the span, which a calibration reads.
ChoiceValue.value: The same as `choice`.
NoulValue.value: Whether `noul` is at least 0.5.
ListValue.value: The items. It is empty if the state probably holds none.
ListValue.confidence: The probability of the whole list.
spans: Where each item stands in the state. For a record, its whole row.
confidences: The confidence of each item. Not for text.
texts: The phrase that each number or date was read from.
records: For records, the full answer of each of their fields.
EstimateValue.value: The mean, on the grid of `step`. Here a string is a date, as YYYY-MM-DD.
ForecastValue.value: The `value` of each interval's estimate.
mean: The mean of the distribution.
median: The 50th percentile.
p10: The 10th percentile.
p90: The 90th percentile.
p_below: For numbers, the probability of a value below `min`.
p_above: For numbers, the probability of a value above `max`.
quantiles: With `include_quantiles`, the 1st to the 99th percentile.
steps: The estimate for each interval.
truncated: Whether a text or a list reached its limit. What is returned is still valid.
state_text: With `return_state_text`, the text that the spans index.
state_tokens: The state's tokens, counted once.
image_tokens: The images' tokens, counted once.
schema_tokens: The tokens that follow the state, in all prompts together.
passes: The number of prompts.

# Reranking
query: What is being searched for.
documents: The candidates to rank.
RerankRequest.instructions: What makes a document relevant, as a yes/no question. Only a language model takes it.
top_n: Returns only this many results.
return_documents: Repeats each document in its result.
max_doc_length: The same as `max_tokens_per_doc`.
truncate_prompt_tokens: Cuts each document so that it and the query have at most this many tokens. -1 cuts it to one window.
truncation_side: *ignored
truncation: *ignored
overlap_tokens: About how many tokens a window repeats of the one before, up to half of it. By default a fifth.
return_embeddings: Only false is accepted.
RerankRequest.relevant_spans: Adds `relevant_spans` to the results.
RankedDocument.relevant_spans: The windows whose score reaches the threshold, the best first.
SpanOptions.mode: Whether spans are returned.
SpanOptions.threshold: The lowest score of a span, by default 0.1.
max_spans: The most spans of one document.
RelevantSpan.start: The index of its first character.
RelevantSpan.end: The index after its last character.
RelevantSpan.score: Its relevance, from 0 to 1.
rank_fields: The keys of each object that are read. By default `text`, or else all.
max_tokens_per_doc: Reads only this many tokens of each document. By default none is cut.
max_chunks_per_doc: Reads only this many windows of each document.
Ranking.id: The request's id.
results: The most relevant first.
index: The document's place in the request, from 0.
relevance_score: The probability that the document is relevant.
logit: The score before the sigmoid.
document: With `return_documents`, the document.
RankedDocument.span: The characters [start, end) that gave the score, where those are not the whole document.
RankedDocument.accept: Present where a calibration has a cut-off. Whether the score reaches it.

# OpenAI's decisions
DecisionRequest.input: The text, or the conversation, to judge.
DecisionRequest.questions: No question sees another.
prompt_cache_key: *ignored
prompt_cache_options: *ignored
safety_identifier: *ignored
role: Who wrote the message.
content: The message's text, or its parts.
InputText.text: The text.
OutputText.text: The text.
InputJson.data: Shown to the model as JSON.
image_url: The image.
refusal: The text of the refusal.
call_id: Links a tool call and its output.
FunctionCall.name: The function's name.
CustomToolCall.name: The tool's name.
arguments: The arguments, as JSON in a string.
input: What the tool was given.
output: What the call returned.
PredicateQuestion.instructions: &parts What to ask, as text or as parts.
ChoiceQuestion.instructions: *parts
ScoreQuestion.instructions: *parts
name: The question's name, which comes back with its answer. The model does not see it.
choices: The options.
levels: The levels, the lowest first.
Option.value: The option, as the answer names it.
description: What it means.
label: The level's name.
Decision.answers: One for each question, in the request's order.
probability: Its probability.
PredicateDecision.probability: The probability that the statement is true.
ScoreDecision.probabilities: The probability of each level. They sum to 1.
OptionProbability.value: The option.
LevelProbability.value: The level's index, from 0.
input_tokens_details: The cache's part in the input.
output_tokens_details: The reasoning's part in the output.
cache_write_tokens: Always 0.
reasoning_tokens: Always 0.

# Feedback
decision_id: What feedback names the decision by. A response has it while decisions are recorded.
FeedbackRequest.labels: Each is true or false, an option, or a level or its index. Null says that no option fits.
audit: Says that labels are sent whether the answers were right or wrong, as a reviewer's are.
labels: The decision's labels, under the ids of its questions.
overruled: The questions whose new label was not saved, because a reviewer has given another.
SavedLabel.label: The right answer, or null if no option fits.
correct: Whether the decision's answer matches it.
audited: Whether it counts in the test of the certified error rate.
time: When the decision was made.
RecordedDecision.state: &stored The decision's state, or null if that is not stored.
RecordedDecision.answers: Each question's likeliest option, under its id.
ReviewQueue.items: The newest answers that wait for a label.
waiting: How many wait in all.
ReviewItem.state: *stored
ReviewItem.question: The question's id in the decision's request.
ReviewItem.type: The type of the question.
ReviewItem.instructions: What was asked.
ReviewItem.options: The labels that feedback takes.
ReviewItem.reason: An `audit` is a random sample of the accepted answers, or of all if a recall is certified, and `abstained` was not accepted.
descriptions: The same options, as the model read them.
answer: The option that the decision gave.
likeliest: The likeliest few options with their probabilities, the likeliest first.

# Drift
DriftReport.questions: One for each calibrated or trained question.
training_rows: How many held-out answers the training shares come from.
recent_answers: How many answers the recent shares come from.
drifted: Whether any signal has drifted.
QuestionDrift.answers: The share of each likeliest option. A score's options are its levels from 0.
accepted: The share of answers with `accept`.
out_of_scope: The share of states that are unlike every training row.
signals: The test of `answers`, `accepted` and `out_of_scope`, where both shares are known.
training: The share among the held-out answers at training time.
recent: The share among the recent answers.
change: The size of the difference between the two samples.
p_value: The p-value of a chi-squared test of the two samples.
Signal.drifted: Whether the change is both significant and large enough to report.

# Errors
error: What went wrong.
code: The kind of error, for a program to test.
message: The cause and the remedy, for a person to read.
detail: The facts of the message, such as `place`, the part of the request at fault.
request_id: The request's id, which the server's log has too.
RerankErrorEnvelope.detail: The same as `message`.
DecisionErrorBody.type: The kind of error, by OpenAI's name for it.
param: The part of the request at fault.
INVALID_REQUEST: The message names the place and the remedy.
BACKEND_CAPABILITY_UNSUPPORTED: The model cannot do this.
UNAUTHORIZED: The key is missing, wrong or revoked.
INSUFFICIENT_CREDITS: The account cannot pay for this request.
FORBIDDEN: The `Origin` or the `Host` is foreign, or the account may not do this.
NOT_FOUND: There is no such thing, or it belongs to another account.
IDEMPOTENCY_CONFLICT: The `Idempotency-Key` was used for another request.
PAYLOAD_TOO_LARGE: The body is over a limit.
RATE_LIMITED: The account is over its rate. Wait for `Retry-After`.
INTERNAL_ERROR: A bug. The server's log has its trace under the request's id.
BACKEND_PROTOCOL_ERROR: The engine gave a result that cannot be used.
BACKEND_UNAVAILABLE: The engine failed during this request.
BACKEND_NOT_READY: The model is loading, restarting or stopping. Wait for `Retry-After`.
OVERLOADED: The queue is full, or the database cannot be used. Wait for `Retry-After`.
BACKEND_TIMEOUT: One question took too long in the engine.
REQUEST_TIMEOUT: The whole request took too long.

# Models and health
object: The kind of object, for OpenAI's clients.
data: The models, in OpenAI's shape.
models: The same models, with their prices and limits. The first is the default.
OpenAIModel.id: &name What to send as `model`.
ModelCard.name: *name
created: The release date, in Unix seconds.
owned_by: The owner, for OpenAI's clients.
displayName: The name to show to people.
ModelCard.description: What the model is good for.
release_date: When the model was released, as YYYY-MM-DD.
pricing: What a question costs with keys on.
capabilities: What the model takes.
limits: The most that one request may hold.
creditsPerBlock: The credits that each question costs for each block begun.
bytesPerBlock: The size of a block of the request.
inputs: "`text`, and `image` if the model sees."
Capabilities.questions: The types of question that it answers.
bytes: The size of the body.
ModelLimits.questions: Questions or fields.
choiceOptions: The options of a choice.
scoreLevels: The levels of a score.
ModelLimits.images: Images. It is 0 if the model does not see.
contextTokens: The tokens of one prompt.
ModelCard.questions: For a classifier, the questions that it was trained for. With keys on, it is null unless a key is sent.
heads: The questions that a loaded calibration or classifier answers.
question: The id that the question had when the file was made.
HeadCard.type: The type of the question or field.
kind: What the file holds.
file: The file's name.
rows: How many labelled rows it was made from.
guarantee: Null where no threshold is certified.
Capabilities.tasks: Which of `decide`, `extract` and `rerank` it does.
maxError: The most that is wrong, as a share of the accepted answers.
Guarantee.confidence: The probability with which that bound holds.
threshold: The probability from which an answer is accepted.
coverage: The share of the held-out rows that was accepted.
Guarantee.options: The figures that are certified for single options, at the same confidence all together.
OptionGuarantee.option: The option's name, a level's index, or `true` or `false`.
figure: Which of the option's figures is certified.
OptionGuarantee.minimum: The least that the figure is.
teacher: If not null, the model whose answers stood in for labels.
status: The server's state.
version: The server's version.

---
# The examples of each body, by its type. The tests check each against its schema.

Request:
  decision:
    state: &state I was charged twice for my order of 3 March. Please refund the second 49.90 EUR.
    questions:
      refund: &refund {type: noul, instructions: "Does the customer want money back?"}
      team:
        type: choice
        instructions: Which team is it for?
        criteria: {billing: payments and refunds, shipping: deliveries and lost parcels}
      urgency: {type: score, instructions: "How urgent is it?", criteria: [can wait, today, right now]}
Response:
  decision:
    model: &name Qwen3-4B-Instruct
    answers:
      refund: {type: noul, noul: 0.98}
      team: {type: choice, choice: billing, confidence: 0.9, probabilities: {billing: 0.95, shipping: 0.05}}
      urgency:
        type: score
        score: 1.1
        confidence: 0.55
        legend: {"0": can wait, "1": today, "2": right now}
        probabilities: {"0": 0.1, "1": 0.7, "2": 0.2}
    usage: {input_tokens: 240, output_tokens: 3}

BatchRequest:
  batch:
    states: [*state, "Where is my parcel?"]
    questions: {refund: *refund}
BatchResponse:
  batch:
    results:
      - {model: *name, answers: {refund: {type: noul, noul: 0.98}}, usage: {input_tokens: 70, output_tokens: 1}}
      - {model: *name, answers: {refund: {type: noul, noul: 0.01}}, usage: {input_tokens: 50, output_tokens: 1}}
    usage: {input_tokens: 120, output_tokens: 2}

ExtractRequest:
  extraction:
    state: *state
    fields:
      amount: {type: number, instructions: The sum to refund, unit: EUR}
  records:
    state: "Desk lamp: 24.00 EUR\nOffice chair: 149.00 EUR"
    fields:
      lines:
        type: list
        instructions: The items that were ordered
        items: {product: {type: text}, price: {type: number}}
Extraction:
  extraction:
    model: *name
    answers:
      amount: {type: number, value: 49.9, guess: 49.9, confidence: 0.9, p_null: 0.1}
    truncated: false
    usage: {input_tokens: 90, output_tokens: 6, state_tokens: 30, image_tokens: 0, schema_tokens: 60, passes: 2}

DecisionRequest:
  decision:
    model: *name
    input: *state
    questions:
      - {type: predicate, name: refund, instructions: The customer wants money back.}
Decision:
  decision:
    model: *name
    answers:
      - {type: predicate, name: refund, probability: 0.98}
    usage:
      input_tokens: 70
      input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0}
      output_tokens: 1
      output_tokens_details: {reasoning_tokens: 0}
      total_tokens: 71

RerankRequest:
  rerank:
    query: How long does a refund take?
    documents: [We ship to 40 countries., Refunds reach your card within five days.]
    top_n: 1
Ranking:
  rerank:
    id: 0b0e6c1f6d5c4a7e
    model: *name
    results:
      - {index: 1, relevance_score: 0.982, logit: 4.0}
    usage: {total_tokens: 112, input_tokens: 110, output_tokens: 2}

FeedbackRequest:
  correction:
    decision_id: dec_01a30c3f5e2b7c41d09a6be3f2581c7d
    labels: {team: billing}

ErrorEnvelope:
  invalid:
    error:
      code: INVALID_REQUEST
      message: "X-Timeout-Ms: must be a number of milliseconds above 0"
      detail: {place: X-Timeout-Ms}
      request_id: &request 3f9c1b7e5a2d4c60b8e1f0a97d6c5b43
    request_id: *request
