// The picture of the rig. Rates come from the last two reports.

import { byId, describeEstimate, element } from "./common.js";

let earlier = null;

function rate(list, key, entry, counter) {
  const before = earlier?.rig[list].find((other) => other[key] === entry[key]);
  return before ? Math.max(entry[counter] - before[counter], 0) / secondsSinceEarlier() : 0;
}

const secondsSinceEarlier = () => (performance.now() - earlier.time) / 1000;

function modelView(model) {
  const lines = [];
  if (model.state === "ready") {
    const tokens = rate("models", "name", model, "generated_tokens").toFixed(1);
    lines.push(`${tokens} tokens/s, ${model.running} running, ${model.waiting} waiting`);
  }
  if (model.progress) lines.push(model.state + describeEstimate(model.progress));
  if (model.reading) lines.push("reading a prompt" + describeEstimate(model.reading));
  if (model.waiting_for_dies) lines.push(`${model.waiting_for_dies} waiting for its turn on the dies`);
  const title = [element("b", "", model.name), ` ${model.state ?? "loads on request"}`];
  return element("div", "model", ...title, ...lines.map((line) => element("div", "note", line)));
}

function dieView(die, holder) {
  const title = element("b", "", `Die ${die.index}` + (die.index === holder ? " · slot" : ""));
  if (!die.model) return element("div", "die idle", title, element("span", "", die.state ?? "spare"));
  const layers = die.layers.length ? `layers ${die.layers[0]}–${die.layers.at(-1)}` : "no layers";
  const heat = die.temperature_c == null ? "" : `, ${die.temperature_c} °C`;
  const busy = element("progress", "");
  busy.value = Math.min(rate("dies", "index", die, "busy_seconds"), 1);
  busy.title = `Busy for ${Math.round(100 * busy.value)}% of the time`;
  const facts = element("span", die.slowed ? "error" : "", layers + heat);
  const kind = die.index === holder ? "die holder" : "die";
  return element("div", kind, title, element("span", "", die.model), facts, busy);
}

function cardViews(rig) {
  const cards = new Map();
  const dies = [...rig.dies, ...rig.spare_dies, ...rig.unusable_dies];
  for (const die of dies.sort((a, b) => a.index - b.index)) {
    if (!cards.has(die.card)) cards.set(die.card, element("div", "card"));
    cards.get(die.card).append(dieView(die, rig.slot.holder));
  }
  return cards.values();
}

export function drawRig(rig) {
  const swaps = earlier ? Math.max(rig.slot.swaps - earlier.rig.slot.swaps, 0) / secondsSinceEarlier() : 0;
  const slot = rig.slot.swaps ? `, ${Math.round(swaps)} swaps/s` : "";
  const cold = rig.cold_models.filter(({ name }) => !rig.models.some((model) => model.name === name));
  byId("rig").replaceChildren(
    element("h2", "", "Models"),
    ...[...rig.models, ...cold].map(modelView),
    element("h2", "", "Cards ", element("span", "note", `rig ${rig.rig}, backend ${rig.backend}${slot}`)),
    ...cardViews(rig),
  );
  earlier = { rig, time: performance.now() };
}
