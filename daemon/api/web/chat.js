// The conversation.

import { ask, byId, describeEstimate, element } from "./common.js";

const STAGES = { loading: "Waiting for the model", queued: "In the queue", reading: "Reading the prompt" };
const MARKDOWN_ONLY = {
  ALLOWED_TAGS: `a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong
    table tbody td th thead tr ul`.split(/\s+/),
  ALLOWED_ATTR: ["href", "start", "align"],
  ALLOW_DATA_ATTR: false,
  ALLOWED_URI_REGEXP: /^(https?:|mailto:|\w*$)/i,
  RETURN_DOM_FRAGMENT: true,
};

const turns = []; // Each has a role, its content and its view.
let stopper = null; // Of the reply under way.

// HTML in a reply is shown as it was written, and an image as a link to it.
const nothing = () => undefined;
marked.use({ headerIds: false, mangle: false, tokenizer: { html: nothing, tag: nothing } });
marked.use({ renderer: { image: (address, title, text) => `<a href="${encodeURI(address)}">${text}</a>` } });

function rendered(markdown) {
  const fragment = DOMPurify.sanitize(marked.parse(markdown), MARKDOWN_ONLY);
  for (const link of fragment.querySelectorAll("a")) {
    Object.assign(link, { target: "_blank", rel: "noreferrer" });
  }
  return fragment;
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The daemon's answer broke off.");
    const lines = (pending + value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

class Reply {
  role = "assistant";
  content = "";
  thought = element("div", "");
  folded = element("details", "", element("summary", "", "Reasoning"), this.thought);
  text = element("div", "text");
  note = element("div", "note");
  view = element("article", "turn assistant", this.folded, this.text, this.note);
  isStale = false;

  constructor() {
    this.folded.hidden = true;
  }

  take({ progress, choices: [choice], timings, model }) {
    this.note.textContent = progress ? STAGES[progress.stage] + describeEstimate(progress) : "";
    if (choice?.delta.reasoning_content) {
      this.folded.hidden = false;
      this.thought.append(choice.delta.reasoning_content);
    }
    if (choice?.delta.content) {
      this.content += choice.delta.content;
      // Once a frame, since all of the text is parsed each time.
      if (!this.isStale) requestAnimationFrame(() => this.draw());
      this.isStale = true;
    }
    if (!timings) return;
    const cut = choice.finish_reason === "length" ? ", cut short by the limit" : "";
    const rate = timings.predicted_per_second.toFixed(1);
    this.note.textContent = `${model}: ${timings.predicted_n} tokens at ${rate} tokens/s${cut}`;
  }

  draw() {
    const list = byId("turns");
    const follows = list.scrollHeight - list.scrollTop - list.clientHeight < 80;
    this.text.replaceChildren(rendered(this.content));
    this.isStale = false;
    if (follows) list.scrollTop = list.scrollHeight;
  }
}

function add(turn) {
  turns.push(turn);
  byId("turns").append(turn.view);
  turn.view.scrollIntoView();
}

function forgetFrom(index) {
  stopper?.abort();
  for (const turn of turns.splice(index)) turn.view.remove();
}

function addQuestion(content) {
  const index = turns.length;
  const edit = element("button", "edit", "Edit");
  edit.addEventListener("click", () => {
    forgetFrom(index);
    byId("draft").value = content;
    byId("draft").focus();
  });
  const view = element("article", "turn user", element("div", "text", content), edit);
  add({ role: "user", content, view });
}

function setStopper(next) {
  stopper = next;
  byId("send").hidden = next !== null;
  byId("stop").hidden = next === null;
}

async function answer() {
  const messages = turns.map(({ role, content }) => ({ role, content }));
  const body = JSON.stringify({ model: byId("model").value, messages, stream: true, return_progress: true });
  const reply = new Reply();
  add(reply);
  setStopper(new AbortController());
  try {
    const response = await ask("v1/chat/completions", { method: "POST", body, signal: stopper.signal });
    for await (const event of eventsOf(response)) reply.take(event);
  } catch (error) {
    reply.note.textContent = error.name === "AbortError" ? "Stopped" : error.message;
    reply.note.classList.toggle("error", error.name !== "AbortError");
  }
  reply.draw();
  setStopper(null);
}

export function startChat() {
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    if (stopper || !byId("draft").value.trim()) return;
    addQuestion(byId("draft").value);
    byId("draft").value = "";
    answer();
  });
  byId("draft").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("composer").requestSubmit();
  });
  byId("stop").addEventListener("click", () => stopper?.abort());
  byId("clear").addEventListener("click", () => forgetFrom(0));
}
