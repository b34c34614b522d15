// What `viewer.py` says about the figures and the source, and the keys of the call log that the page reads.

export const settings = JSON.parse(document.querySelector("script.settings").textContent);

export const FIGURES = Object.fromEntries(settings.figures.map((figure) => [figure.key, figure]));
export const SESSION_FIGURES = settings.figures.filter((figure) => figure.key.startsWith("session."));
export const CALL_FIGURES = settings.figures.filter((figure) => !SESSION_FIGURES.includes(figure));

export const MODEL = "gen_ai.request.model";
export const PROVIDER = "gen_ai.provider.name";
export const STREAM = "gen_ai.request.stream";
export const OPERATION = "gen_ai.operation.name";
export const CONVERSATION = "gen_ai.conversation.id";
export const ERROR = "error.type";
export const OUTCOME = "tokenpace.outcome";
export const WITHHELD = "tokenpace.withheld";
export const CACHE = "tokenpace.cache";
export const SESSION = "tokenpace.session.name";
export const SESSION_CALLS = "tokenpace.session.calls";
export const SESSION_ID = "tokenpace.session.span_id";
export const SPAN_ID = "tokenpace.span_id";
export const TRACE_ID = "tokenpace.trace_id";
export const TOOLS = "tokenpace.tool_calls";
export const RETRY_CAUSES = "tokenpace.retry_causes";
export const INPUT = "tokenpace.usage.input_tokens";
export const OUTPUT = "tokenpace.usage.output_tokens";

export const IDS = new Map([
  [CONVERSATION, "Conversation"],
  ["tokenpace.request_id", "Request"],
  ["gen_ai.response.id", "Response"],
  [TRACE_ID, "Trace"],
  [SPAN_ID, "Span"],
  ["tokenpace.parent_span_id", "Parent span"],
  [SESSION_ID, "Session's span"],
]);

// The columns that `batch.py` adds, and explains.
export const OWN = "tokenpace.page.";
export const LINE = `${OWN}line`;
export const START = `${OWN}start`;
export const END = `${OWN}end`;
export const IS_OPERATION = `${OWN}operation`;
export const WAITED = `${OWN}waited`;
export const UNANSWERED = `${OWN}unanswered`;
export const FAILING = `${OWN}failing`;
export const INTERRUPTED = `${OWN}interrupted`;
export const WAIT_MARK = `${OWN}wait_mark`;
export const MARK = `${OWN}mark`;
export const WHY_MARKED = `${OWN}why_marked`;
export const WHY_NO_SPEED = `${OWN}why_no_speed`;

export const isLabel = (key) => !key.includes(".");
