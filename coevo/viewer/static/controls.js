// Applies filters as they are chosen, sorts short tables by their headings, and handles keys.
"use strict";

const TYPING_PAUSE_MS = 200;
const KEYS = { ArrowRight: "next", j: "next", ArrowLeft: "prev", k: "prev" };

let typingTimer;

function applyFilters(form) {
  const chosen = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `${form.action}?${new URLSearchParams(chosen)}`);
  update({ asked: true });
}

document.addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-at-once]")) return;
  if (target.name === "sort") target.form.elements.reverse.value = "";
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => applyFilters(target.form), target.type === "search" ? TYPING_PAUSE_MS : 0);
});

// A table that has pages is sorted by the server, through links. The others are sorted here.
const orders = new Map(); // by the id of the part that holds the table

function valueOf(cell) {
  const text = (cell?.dataset.value ?? cell?.textContent ?? "").trim();
  if (text === "" || text === "-") return null;
  if (!("value" in cell.dataset || cell.matches(".n"))) return text;
  return parseFloat(text.replace(/[~,]/g, ""));
}

function sortTable(table) {
  const order = orders.get(table.closest("[id]")?.id);
  if (!order) return;
  const compare = (a, b) => (typeof a === "number" ? a - b : a.localeCompare(b, undefined, { numeric: true }));
  const rows = [...table.tBodies[0].rows].map((row) => [row, row.matches(".total") ? null : valueOf(row.cells[order.column])]);
  rows.sort(([, a], [, b]) => (a === null || b === null ? (a === null) - (b === null) : order.sign * compare(a, b)));
  table.tBodies[0].append(...rows.map(([row]) => row), ...table.querySelectorAll(".total"));
  for (const heading of table.tHead.rows[0].cells) {
    heading.ariaSort = heading.cellIndex !== order.column ? null : order.sign > 0 ? "ascending" : "descending";
  }
}

function makeSortable(part) {
  for (const table of part.querySelectorAll("table.sortable")) {
    for (const heading of table.querySelectorAll("thead th:not([data-unsorted])")) {
      const button = Object.assign(document.createElement("button"), { type: "button", textContent: heading.textContent });
      button.addEventListener("click", () => {
        const sign = { ascending: -1, descending: 1 }[heading.ariaSort] ?? (heading.matches(".n") ? -1 : 1);
        orders.set(table.closest("[id]")?.id, { column: heading.cellIndex, sign });
        sortTable(table);
      });
      heading.replaceChildren(button);
    }
    sortTable(table);
  }
}

makeSortable(document);
document.addEventListener("replaced", ({ target }) => makeSortable(target));

document.addEventListener("keydown", (event) => {
  const hasItsOwnKeys = event.target.closest("input, select, figure, .scrolls, .code");
  if (hasItsOwnKeys || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search) {
    event.preventDefault();
    search.focus();
  } else if (event.key in KEYS) {
    document.querySelector(`a[rel=${KEYS[event.key]}]`)?.click();
  }
});
