"use strict";

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const cells = Array.from(body.rows, (row) => row.cells[heading.cellIndex]);
  const number = (cell) => Number(cell.textContent.replace(/[,%<]/g, ""));
  const numeric = heading.cellIndex > 0 && cells.every((cell) => !Number.isNaN(number(cell)));
  const before = heading.getAttribute("aria-sort");
  const rising = before ? before === "descending" : !numeric;
  const { compare } = new Intl.Collator(undefined, { numeric: true });
  const order = (a, b) => (numeric ? number(a) - number(b) : compare(a.textContent, b.textContent));
  // Empty cells go last in either direction.
  cells.sort((a, b) => !a.textContent - !b.textContent || (rising ? order(a, b) : order(b, a)));
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
  body.replaceChildren();
  for (const cell of cells) body.append(cell.parentElement);
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}

for (const box of document.querySelectorAll("input[data-table]")) {
  box.addEventListener("input", () => {
    const wanted = box.value.trim().toLowerCase();
    const rows = Array.from(document.getElementById(box.dataset.table).tBodies[0].rows);
    for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
    const found = rows.filter((row) => !row.hidden).length;
    const outcome = found ? `${found.toLocaleString("en")} found` : "No input matches.";
    box.nextElementSibling.value = wanted ? outcome : "";
  });
}

// Scrolling sideways in a small box would cut figures, so there each row becomes a block.
const SMALL_BOX = 780;
function stackIfTooWide(box) {
  const table = box.firstElementChild;
  box.classList.remove("stacked");
  if (!table.tHead || box.clientWidth > SMALL_BOX || table.offsetWidth <= box.clientWidth) return;
  const headings = Array.from(table.tHead.rows[0].cells, (cell) => cell.textContent);
  for (const row of table.tBodies[0].rows) {
    headings.forEach((heading, place) => (row.cells[place].dataset.heading = heading));
  }
  box.classList.add("stacked");
}

let fittedWidth;
function fitTables() {
  if (fittedWidth === innerWidth) return; // A phone also resizes as it scrolls.
  fittedWidth = innerWidth;
  document.querySelectorAll(".scroll").forEach(stackIfTooWide);
}
addEventListener("resize", fitTables);
fitTables();

// In a notebook's frame, following "#…" would load the notebook's own address.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  });
}
