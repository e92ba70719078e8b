const dialog = document.querySelector("dialog");
const search = document.querySelector(".search");

function downloadFile(name, text, type) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

async function showRegion() {
  const link = document.querySelector(`.loci a[href="${CSS.escape(location.hash)}"]`);
  if (!link) return dialog.close();
  const name = location.hash.slice(1);
  dialog.querySelector("[role=img]").replaceChildren(createRegionalPlot((await loadAttachments())[name]));
  dialog.querySelector("figure").dataset.name = name;
  dialog.querySelector("h3").textContent = `${document.querySelector("h1").textContent} at ${link.textContent}`;

  const headings = link.closest("table").querySelectorAll("th button");
  const createElement = (tag, text) => Object.assign(document.createElement(tag), { textContent: text });
  const nonEmptyCells = Array.from(link.closest("tr").cells).filter((cell) => cell.textContent.trim() && !cell.contains(link));
  const definitions = nonEmptyCells.flatMap((cell) => [createElement("dt", headings[cell.cellIndex].textContent), createElement("dd", cell.textContent)]);
  dialog.querySelector("dl").replaceChildren(...definitions);
  if (!dialog.open) dialog.showModal();
}

async function drawLeadingRegions() {
  for (const container of document.querySelectorAll("[data-region]")) {
    container.replaceChildren(createRegionalPlot((await loadAttachments())[container.dataset.region]));
  }
}

function filterLoci() {
  const [query, status] = Array.from(search.children, (control) => control.value);
  for (const element of document.querySelectorAll(".table.loci")) tableControllers.get(element).filterRows(query, status);
}

// Returns the header of `tsv` and the records of the loci in `rows`. A quoted field may contain a tab or a newline.
function selectTsvRecords(tsv, rows) {
  const splitFields = (record) => record.match(/(?:"[^"]*"|[^"\t\n])*[\t\n]/g).map((field) => field.slice(0, -1));
  const [header, ...records] = tsv.match(/(?:"[^"]*"|[^"\n])*\n/g);
  const keyIndices = ["chrom", "lead_pos"].map((name) => splitFields(header).indexOf(name));
  const keys = new Set(Array.from(rows, getSpan).map(({ chrom, lead }) => `${chrom}:${lead}`));
  const getKey = (fields) => keyIndices.map((index) => fields[index]).join(":");
  return header + records.filter((record) => keys.has(getKey(splitFields(record)))).join("");
}

async function downloadLoci(button) {
  let name = button.dataset.name;
  let tsv = (await loadAttachments())[name];
  if (button.classList.contains("matching")) {
    tsv = selectTsvRecords(tsv, button.closest(".table").querySelectorAll("tbody tr:not(.unmatched)"));
    name = name.replace(/tsv$/, "matching.tsv");
  }
  downloadFile(name, tsv, "text/tab-separated-values");
}

// Returns a copy of `svg` with `title` above it, for a figure that the page names only in its heading and caption.
function addTitle(svg, title) {
  const { width, height } = svg.viewBox.baseVal;
  const copy = svg.cloneNode(true);
  copy.setAttribute("viewBox", `0 ${-TITLE_HEIGHT} ${width} ${height + TITLE_HEIGHT}`);
  copy.append(createTitle(title, width, Math.min(8.5, (1.5 * width) / title.length)));
  return copy;
}

function saveFigure(figure) {
  const name = figure.dataset.name ?? figure.id;
  let svg = figure.querySelector("svg");
  if (!svg.querySelector(".title")) svg = addTitle(svg, `${document.querySelector("h1").textContent}: ${name}`);
  downloadFile(`${document.querySelector("header").dataset.fileStem}.${name}.svg`, new XMLSerializer().serializeToString(svg), "image/svg+xml");
}

if (search) listenToControls(Array.from(search.children), filterLoci);
for (const button of document.querySelectorAll(".download")) button.addEventListener("click", () => downloadLoci(button));
for (const button of document.querySelectorAll(".save")) button.addEventListener("click", () => saveFigure(button.closest("figure")));
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
// If the URL kept the plot's fragment, its link would not fire hashchange again.
dialog.addEventListener("close", () => {
  const name = dialog.querySelector("figure").dataset.name;
  if (location.hash === `#${name}`) history.replaceState(null, "", location.pathname);
});
addEventListener("hashchange", showRegion);
drawLeadingRegions();
showRegion();
