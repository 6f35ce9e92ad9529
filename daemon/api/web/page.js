// Asks for the key, and keeps the list of models and the rig's picture fresh.

import { startChat } from "./chat.js";
import { ask, byId } from "./common.js";
import { drawRig } from "./rig.js";

const INTERVAL_MS = 1000;

function listModels(rig) {
  const select = byId("model");
  const ready = rig.models.filter((model) => model.state === "ready");
  const names = [...new Set([...rig.models, ...rig.cold_models].map((model) => model.name))].sort();
  if (names.join("\n") === [...select.options].map((option) => option.value).join("\n")) return;
  const chosen = names.includes(select.value) ? select.value : (ready[0]?.name ?? names[0]);
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}

async function refresh() {
  try {
    const rig = await (await ask("rig")).json();
    byId("login").hidden = true;
    byId("health").textContent = rig.health;
    listModels(rig);
    drawRig(rig);
  } catch (error) {
    const needsKey = error.status === 401;
    byId("login").hidden = !needsKey;
    byId("wrong-key").hidden = !sessionStorage.getItem("key");
    byId("health").textContent = needsKey ? "" : error.status ? error.message : "no answer";
  }
}

// Each refusal is a line in the daemon's log, so nothing is asked while a key is lacking.
async function keepFresh() {
  if (!document.hidden && byId("login").hidden) await refresh();
  setTimeout(keepFresh, INTERVAL_MS);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  // No other character can be in a key, or be sent in a header.
  sessionStorage.setItem("key", byId("key").value.trim().replace(/[^!-~]/g, "?"));
  byId("key").value = "";
  refresh();
});

startChat();
keepFresh();
