"use strict";
const collator = new Intl.Collator(undefined, { numeric: true });

function compare(first, second) {
  const [a, b] = [first, second].map((cell) => Number(cell.dataset.value ?? (cell.textContent || NaN)));
  return Number.isNaN(a - b) ? collator.compare(first.textContent, second.textContent) : a - b;
}

function makeSortable(table) {
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) => {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    button.addEventListener("click", () => {
      const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const rows = [...table.tBodies[0].rows];
      table.tBodies[0].append(...rows.sort((a, b) => sign * compare(a.cells[column], b.cells[column])));
    });
  });
}

function makeFilterable(table) {
  const label = Object.assign(document.createElement("label"), { className: "filter" });
  const input = Object.assign(document.createElement("input"), { type: "search" });
  const count = document.createElement("output");
  label.append("Filter rows ", input, count);
  (table.closest(".scroll") ?? table).before(label);
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    const rows = [...table.tBodies[0].rows];
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
    count.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  });
}

for (const table of document.querySelectorAll("table.sortable")) {
  const rowCount = table.tBodies[0]?.rows.length ?? 0;
  if (rowCount > 2) makeSortable(table);
  if (rowCount > 10) makeFilterable(table);
}
for (const pane of document.querySelectorAll(".scroll")) {
  if (pane.scrollWidth > pane.clientWidth) pane.tabIndex = 0;
}
