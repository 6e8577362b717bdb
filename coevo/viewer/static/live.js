// Follows a running campaign: when the store changes, the parts of the page that differ are replaced.
// Whatever the reader has done to a part, such as scrolling or unfolding it, is carried over.
"use strict";

const PAUSE_MS = 1500;
const IDLE_SHARE = 8; // Wait this many times as long as a refresh took, so as not to slow the run.
const FOCUSABLE = "a, summary, button, input, [tabindex]";
const SCROLLERS = ".scrolls, .code";

const parts = (page) => [...page.querySelectorAll("#state, main [id]")].filter((part) => !part.closest("figure div"));
const sources = (page) => new Map(parts(page).map((part) => [part.id, part.cloneNode(true)]));
const served = sources(document);
const behind = document.getElementById("behind");

function isInUse(part) {
  const selection = getSelection();
  const isBeingFilledIn = part.matches("form") && part.contains(document.activeElement);
  return isBeingFilledIn || (!selection.isCollapsed && selection.containsNode(part, true));
}

function replace(part, fresh) {
  const name = (element) => element.dataset.name ?? element.getAttribute("href") ?? (element.value || element.textContent);
  const focused = part.contains(document.activeElement) && name(document.activeElement);
  const folds = new Map([...part.querySelectorAll("summary")].map((summary) => [name(summary), summary.parentElement.open]));
  for (const summary of fresh.querySelectorAll("summary")) {
    summary.parentElement.open = folds.get(name(summary)) ?? summary.parentElement.open;
  }
  const ticked = [...part.querySelectorAll("[type=checkbox]:checked")].map(name);
  for (const box of fresh.querySelectorAll("[type=checkbox]")) box.checked = ticked.includes(name(box));
  const scrolls = [...part.querySelectorAll(SCROLLERS)].map((box) => [box.scrollLeft, box.scrollTop]);
  part.replaceWith(fresh);
  fresh.dispatchEvent(new Event("replaced", { bubbles: true }));
  fresh.querySelectorAll(SCROLLERS).forEach((box, index) => box.scrollTo(...(scrolls[index] ?? [0, 0])));
  [...fresh.querySelectorAll(FOCUSABLE)].find((one) => name(one) === focused)?.focus({ preventScroll: true });
}

// Return what is being read: a row under the focus or the pointer, or else the topmost row or part in view.
// At the top of the page, with no row chosen, there is none, and new rows come into view.
function readingPlace() {
  const inView = (element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return bottom > Math.max(top, 0) && top < innerHeight;
  };
  const rows = (selector) => [...document.querySelectorAll(`main tr[data-key]${selector}`)];
  const candidates = [...rows(":focus-within"), ...rows(":hover"), ...(scrollY ? [...rows(""), ...parts(document)] : [])];
  const element = candidates.find(inView);
  if (!element) return null;
  const [part, key] = [element.closest("[id]").id, element.dataset.key];
  const selector = key ? `#${part} tr[data-key="${CSS.escape(key)}"]` : `#${part}`;
  return { part, selector, top: element.getBoundingClientRect().top };
}

function returnTo(place) {
  const element = place && document.querySelector(place.selector);
  if (element) scrollBy(0, element.getBoundingClientRect().top - place.top);
}

// Load the page again, and show what differs. `asked` means that the reader has asked for that.
async function update({ asked = false } = {}) {
  const address = location.href;
  const page = new DOMParser().parseFromString(await (await fetch(address)).text(), "text/html");
  if (!page.body.dataset.revision || address !== location.href) return;
  const fresh = sources(page);
  if ([...fresh.keys()].join() !== [...served.keys()].join()) return location.reload();
  const place = asked ? null : readingPlace();
  // A row that has left its list, or moved to the next page, must not vanish under the reader's eyes.
  const heldPart = place && !page.querySelector(place.selector) ? place.part : null;
  let [allReplaced, redraws] = [true, false];
  for (const [id, source] of fresh) {
    const part = document.getElementById(id);
    if (source.isEqualNode(served.get(id))) continue;
    if (id === "chart") {
      part.querySelector("script").textContent = source.querySelector("script").textContent;
      redraws = true;
    } else if (id === heldPart || isInUse(part)) {
      allReplaced = false;
      continue;
    } else {
      replace(part, source.cloneNode(true));
    }
    served.set(id, source);
  }
  behind.hidden = !heldPart;
  returnTo(place);
  if (redraws) await chart.draw();
  if (allReplaced) document.body.dataset.revision = page.body.dataset.revision;
}

async function refresh() {
  const answer = await fetch(`${document.body.dataset.root}/revision`);
  if (answer.status === 403) throw new Error("Another viewer, with another token, has this port.");
  if ((await answer.text()) !== document.body.dataset.revision) await update();
}

async function follow() {
  const start = performance.now();
  try {
    if (!document.hidden) await refresh();
  } catch {
    const stopped = { className: "tag bad", textContent: "viewer stopped", hidden: false };
    served.set("state", Object.assign(document.getElementById("state"), stopped).cloneNode(true));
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
behind.addEventListener("click", () => update({ asked: true }));
setTimeout(follow, PAUSE_MS);
