// Follows a running campaign: when the store changes, the parts of the page that differ are replaced.
"use strict";

const PAUSE_MS = 1500;
const IDLE_SHARE = 8; // Wait this many times as long as a refresh took, so as not to slow the run.
const LINKS = "a, summary, [tabindex]";

const parts = (page) => [...page.querySelectorAll("#state, main [id]")].filter((part) => !part.closest("figure div"));
const sources = (page) => new Map(parts(page).map((part) => [part.id, part.cloneNode(true)]));
const served = sources(document);

function isBeingRead(part) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(part, true);
}

function replace(part, fresh) {
  const name = (element) => element.getAttribute("href") ?? element.textContent;
  const focused = part.contains(document.activeElement) && name(document.activeElement);
  const folds = new Map([...part.querySelectorAll("summary")].map((summary) => [name(summary), summary.parentElement.open]));
  for (const summary of fresh.querySelectorAll("summary")) {
    summary.parentElement.open = folds.get(name(summary)) ?? summary.parentElement.open;
  }
  part.replaceWith(fresh);
  [...fresh.querySelectorAll(LINKS)].find((link) => name(link) === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const answer = await fetch("/revision");
  if (answer.status === 403) throw new Error("Another viewer, with another token, has this port.");
  const revision = await answer.text();
  if (revision === document.body.dataset.revision) return;
  const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  if (!page.body.dataset.revision) return;
  const fresh = sources(page);
  if ([...fresh.keys()].join() !== [...served.keys()].join()) return location.reload();
  let allReplaced = true;
  for (const [id, source] of fresh) {
    const part = document.getElementById(id);
    if (source.isEqualNode(served.get(id))) continue;
    if (id === "chart") {
      part.querySelector("script").textContent = source.querySelector("script").textContent;
      await chart.draw();
    } else if (isBeingRead(part)) {
      allReplaced = false;
      continue;
    } else {
      replace(part, source.cloneNode(true));
    }
    served.set(id, source);
  }
  if (allReplaced) document.body.dataset.revision = page.body.dataset.revision;
}

async function follow() {
  const start = performance.now();
  try {
    if (!document.hidden) await refresh();
  } catch {
    const state = Object.assign(document.getElementById("state"), { className: "tag bad", textContent: "viewer stopped" });
    served.set("state", state.cloneNode(true));
    document.body.dataset.revision = "lost";
  }
  setTimeout(follow, Math.max(PAUSE_MS, IDLE_SHARE * (performance.now() - start)));
}

// The token is in a cookie by now. In the address bar, it would be shown and copied with the address.
function hideToken() {
  const address = new URL(location.href);
  if (!address.searchParams.has("token")) return;
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

hideToken();
setTimeout(follow, PAUSE_MS);
