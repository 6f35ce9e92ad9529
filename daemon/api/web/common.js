// What the chat and the rig's picture share.

export const byId = (id) => document.getElementById(id);

// Strings among the children become text, never markup.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function describeEstimate({ share_done: share, seconds_left: left }) {
  if (!share) return "";
  return `: ${Math.round(100 * share)}%` + (left == null ? "" : `, ${Math.round(left)} s left`);
}

// Throws the daemon's own message, with its status, if it refuses.
export async function ask(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { headers, ...options });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  const error = new Error(answer.error?.message ?? `The daemon answered ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}
