const collator = new Intl.Collator(undefined, { numeric: true });
const INITIAL_ROW_LIMIT = 25; // the layout of thousands of rows would delay the page

// Filters, sorts and truncates a table. All rows stay in the DOM.
class TableController {
  constructor(element) {
    this.element = element;
    this.body = element.querySelector("tbody");
    this.output = element.querySelector("output");
    this.showAllButton = element.querySelector(".show-all");
    this.rowLimit = element.matches(".loci, .long") ? INITIAL_ROW_LIMIT : Infinity;
    this.updateRows();
    element.classList.add("ready");

    this.showAllButton.addEventListener("click", () => {
      this.rowLimit = Infinity;
      this.updateRows();
    });
    const input = element.querySelector("input");
    if (input) listenToControls([input], () => this.filterRows(input.value, ""));
    for (const button of element.querySelectorAll("th button")) {
      button.addEventListener("click", () => this.sortRows(button.parentElement));
    }
  }

  // Replaces the rows with one for each of `records`. `createCells` returns a record's {text, sortKey, link} by column.
  replaceRows(records, createCells) {
    const headings = Array.from(this.element.querySelectorAll("th"));
    for (const heading of headings) heading.ariaSort = null;
    const rows = document.createDocumentFragment();
    for (const record of records) {
      const row = rows.appendChild(document.createElement("tr"));
      createCells(record).forEach(({ text, sortKey, link }, index) => {
        const cell = Object.assign(row.insertCell(), { className: headings[index].className });
        cell.dataset.sortKey = sortKey;
        if (text) cell.append(createLink(text, link));
      });
    }
    this.body.replaceChildren(rows);
    this.updateRows();
  }

  filterRows(query, status) {
    const terms = parseQuery(query);
    this.texts ??= new Map(Array.from(this.body.rows, (row) => [row, getSearchableText(row)]));
    for (const [row, text] of this.texts) {
      const isMatch = matchesQuery(terms, text, getSpan(row)) && (status === "" || row.dataset.status === status);
      row.classList.toggle("unmatched", !isMatch);
      if (isMatch && row.dataset.genes) row.dataset.note = describeMatchingGenes(terms, row.dataset.genes, getVisibleText(row));
    }
    this.criteria = [terms.length && `“${query.trim()}”`, status && `status ${status}`].filter(Boolean).join(" and ");
    this.updateRows();
  }

  sortRows(heading) {
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = direction === 1 ? "ascending" : "descending";

    const compare = heading.classList.contains("numeric")
      ? (a, b) => a.dataset.sortKey - b.dataset.sortKey
      : (a, b) => collator.compare(a.textContent, b.textContent);
    const isEmpty = (cell) => cell.textContent.trim() === "";
    const cells = Array.from(this.body.rows, (row) => row.cells[heading.cellIndex]);
    // Empty cells go last in both directions.
    cells.sort((a, b) => isEmpty(a) - isEmpty(b) || direction * compare(a, b));
    this.body.append(...cells.map((cell) => cell.parentElement));
    this.updateRows();
    // The headings are sticky, so the first rows may be above the viewport.
    if (this.element.getBoundingClientRect().top < 0) this.element.scrollIntoView();
  }

  updateRows(rowLimit = this.rowLimit) {
    const matching = this.body.querySelectorAll("tr:not(.unmatched)");
    const titles = Array.from(this.element.querySelectorAll("th button"), (button) => button.textContent);
    matching.forEach((row, index) => {
      if (row.classList.toggle("truncated", index >= rowLimit)) return;
      // CSS displays the label of a cell that is not under its heading.
      for (const cell of row.querySelectorAll(".minor, .detail")) cell.dataset.label = titles[cell.cellIndex];
    });
    const matchCount = matching.length.toLocaleString("en");
    const messages = [];
    if (this.criteria) messages.push(`${matchCount} of ${formatCount(this.texts.size, "row", "rows")} match ${this.criteria}.`);
    if (matching.length > rowLimit) messages.push(`The first ${rowLimit} of ${matchCount} are shown.`);
    this.element.querySelector(".matching")?.toggleAttribute("hidden", !this.criteria || !matching.length);
    this.element.querySelector(".rows").hidden = !this.body.rows.length;
    this.output.textContent = messages.join(" ");
    this.showAllButton.hidden = matching.length <= rowLimit;
  }
}

function getVisibleText(row) {
  return Array.from(row.cells, (cell) => cell.textContent).join(" ");
}

function getSearchableText(row) {
  return normaliseText(`${getVisibleText(row)} ${row.dataset.genes ?? ""}`);
}

// Returns the span of the locus in `row`, or null if the row is no locus.
function getSpan(row) {
  if (!row.dataset.span) return null;
  const [chrom, ...positions] = row.dataset.span.split(" ");
  const [first, last, lead] = positions.map(Number);
  return { chrom, first, last, lead };
}

function getTableController(sectionSelector) {
  return tableControllers.get(document.querySelector(`${sectionSelector} .table`));
}

const tableControllers = new Map(Array.from(document.querySelectorAll(".table"), (element) => [element, new TableController(element)]));

// A printout is not interactive, so it has every matching row and every <details> open.
let detailsOpenedForPrint = [];
addEventListener("beforeprint", () => {
  detailsOpenedForPrint = document.querySelectorAll("details:not([open])");
  for (const details of detailsOpenedForPrint) details.open = true;
  for (const controller of tableControllers.values()) controller.updateRows(Infinity);
});
addEventListener("afterprint", () => {
  for (const details of detailsOpenedForPrint) details.open = false;
  for (const controller of tableControllers.values()) controller.updateRows();
});
