// Helpers that the report and the index share: embedded data, and the syntax of a search.
let attachmentsPromise;

// Resolves to the page's embedded data, by name.
function loadAttachments() {
  if (!attachmentsPromise) {
    const compressed = Uint8Array.from(atob(document.getElementById("attachments").dataset.gzip), (c) => c.charCodeAt(0));
    attachmentsPromise = new Response(new Blob([compressed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  }
  return attachmentsPromise;
}

// After Back, a browser restores the values of `controls` without an input event, and possibly only after pageshow.
function listenToControls(controls, update) {
  for (const control of controls) control.addEventListener("input", update);
  addEventListener("pageshow", () => setTimeout(() => controls.some((control) => control.value) && update()));
}

function formatCount(count, singular, plural) {
  return `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
}

function createLink(text, href) {
  return href ? Object.assign(document.createElement("a"), { textContent: text, href }) : text;
}

function normaliseText(text) {
  return text.toLowerCase().replaceAll(",", "").replace(/[\p{Dash}]/gu, "-");
}

// Returns a term for each word. One such as chr9, 2:136,608,646 or chr2:135000000–137000000 has a `range`.
function parseQuery(query) {
  const words = normaliseText(query).replace(/(:\d+)\s*-\s*(?=\d|$)/g, "$1-").split(/\s+/).filter(Boolean);
  return words.map((word) => {
    const match = word.match(/^(?:chr|(?=\w+:))(\d{1,2}|x|y|mt?)(?::(?:(\d+)(?:-(\d*))?)?)?$/);
    if (!match) return { word };
    const [, chrom, start, end] = match;
    const ends = start ? [Number(start), Number(end || start)] : [0, Infinity];
    return { word, range: { chrom: chrom === "m" ? "mt" : chrom, first: Math.min(...ends), last: Math.max(...ends) } };
  });
}

// `text` is normalised. `span` has the chrom, first and last of a locus, and is absent for any other row.
function matchesQuery(terms, text, span) {
  return terms.every(({ word, range }) => {
    if (range && span) return range.chrom === span.chrom.toLowerCase() && range.first <= span.last && range.last >= span.first;
    // An id such as 1:35599128:A:G must not match one on chromosome 21.
    return /^\d+:/.test(word) ? [" ", "chr"].some((prefix) => ` ${text}`.includes(prefix + word)) : text.includes(word);
  });
}

// Names the space-separated `genes` of a locus that match the search although `visibleText` lacks them.
function describeMatchingGenes(terms, genes, visibleText) {
  const words = terms.filter(({ range }) => !range).map(({ word }) => word);
  const matching = genes.split(" ").filter((gene) => words.some((word) => normaliseText(gene).startsWith(word)));
  const hidden = matching.filter((gene) => !visibleText.split(/[\s,]+/).includes(gene));
  return hidden.length ? `contains ${hidden.slice(0, 5).join(", ")}${hidden.length > 5 ? ", …" : ""}` : "";
}
