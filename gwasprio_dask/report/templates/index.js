// Searches the loci of all traits, and lists those that two traits share. report/index.py defines the data.
const lociSearch = document.querySelector("#loci input");
const traitSelects = Array.from(document.querySelectorAll("#shared select"));
let traitsPromise;

// Resolves to the traits by name. Each locus is an object with a reference to its trait.
function loadTraits() {
  traitsPromise ??= loadAttachments().then(({ fields, traits }) => {
    for (const trait of traits) {
      trait.loci = trait.loci.map((values) => ({ trait, ...Object.fromEntries(fields.map((field, index) => [field, values[index]])) }));
      for (const locus of trait.loci) locus.text = normaliseText(`${trait.name} ${locus.id} ${locus.nearest} ${locus.topGene} ${locus.genes}`);
    }
    return new Map(traits.map((trait) => [trait.name, trait]));
  });
  return traitsPromise;
}

function createPositionCell({ trait, chrom, lead, order, region }) {
  return { text: `${chrom}:${lead.toLocaleString("en")}`, sortKey: order, link: trait.link && `${trait.link}#${region}` };
}

async function searchLoci() {
  const traits = await loadTraits();
  const terms = parseQuery(lociSearch.value);
  const candidates = terms.length ? Array.from(traits.values()).flatMap((trait) => trait.loci) : [];
  const loci = candidates.filter((locus) => matchesQuery(terms, locus.text, locus)).sort((a, b) => a.order - b.order);
  const traitCount = new Set(loci.map((locus) => locus.trait)).size;
  document.querySelector("#loci [role=status]").textContent = terms.length
    ? `${formatCount(loci.length, "locus", "loci")} in ${formatCount(traitCount, "trait", "traits")}.`
    : "";
  getTableController("#loci").replaceRows(loci, (locus) => [
    { text: locus.trait.name, link: locus.trait.link },
    { text: locus.status },
    createPositionCell(locus),
    { text: locus.p, sortKey: -locus.negLog10P },
    { text: locus.trait.build },
    { text: [locus.nearest, describeMatchingGenes(terms, locus.genes, locus.nearest)].filter(Boolean).join("; ") },
    { text: locus.topGene },
    { text: locus.cautions },
  ]);
}

// Returns the pairs of significant loci within the locus distance, as the view `shared_loci` does.
function findSharedLoci(trait, other) {
  const [loci, otherLoci] = [trait, other].map(({ loci }) => loci.filter(({ status }) => status === "kept" || status === "gained"));
  const distance = Math.min(trait.locusDistance, other.locusDistance);
  const isNear = (a, b) => a.chrom === b.chrom && Math.max(a.first - b.last, b.first - a.last) <= distance;
  const pairs = loci.flatMap((a) => otherLoci.filter((b) => isNear(a, b)).map((b) => [a, b]));
  return pairs.sort(([a], [b]) => a.order - b.order);
}

// Whether `locus` was gained with the evidence of the trait `other`, or of a third trait that `other` used too.
function isBorrowed(locus, other) {
  return locus.status === "gained" && locus.trait.used.some((name) => name === other.name || other.used.includes(name));
}

function findPairingError(trait, other) {
  if (trait === other) return "Choose two different traits.";
  const untested = [trait, other].find(({ isWeighting }) => !isWeighting);
  if (untested) return `${untested.name} has no results of a method that tests loci.`;
  return trait.build === other.build ? null : `${trait.name} is in ${trait.build} and ${other.name} in ${other.build}, so their positions cannot be compared.`;
}

async function showSharedLoci() {
  const traits = await loadTraits();
  const [trait, other] = traitSelects.map((select) => traits.get(select.value));
  const error = findPairingError(trait, other);
  const pairs = error ? [] : findSharedLoci(trait, other);
  const isPairBorrowed = ([a, b]) => isBorrowed(a, other) || isBorrowed(b, trait);
  const borrowedCount = pairs.filter(isPairBorrowed).length;
  document.querySelector("#shared [role=status]").textContent =
    error ?? `${formatCount(pairs.length, "pair", "pairs")} of loci, ${borrowedCount.toLocaleString("en")} borrowed.`;
  const evidence = [[trait, other], [other, trait]].flatMap(([target, related]) =>
    target.evidence.filter(([name]) => name === related.name).map(([, text]) => {
      const item = document.createElement("li");
      item.append(createLink(related.name, related.link), " as evidence for ", createLink(target.name, target.link), `: ${text}`);
      return item;
    }),
  );
  document.querySelector("#shared ul").replaceChildren(...evidence);
  getTableController("#shared").replaceRows(pairs, ([a, b]) => [
    createPositionCell(a),
    { text: a.status },
    createPositionCell(b),
    { text: b.status },
    { text: isPairBorrowed([a, b]) ? "borrowed" : "" },
    { text: a.nearest },
  ]);
}

// A report links to a pair of traits as #trait=A&other=B&version=V. The version identifies B if it has since been renamed.
async function selectLinkedPair() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (!parameters.has("trait")) return;
  const traits = await loadTraits();
  const evidence = traits.get(parameters.get("trait"))?.evidence ?? [];
  const currentNames = evidence.filter(([, , version]) => version === parameters.get("version")).map(([name]) => name);
  const linkedName = parameters.get("other");
  const names = [parameters.get("trait"), currentNames.includes(linkedName) ? linkedName : (currentNames[0] ?? linkedName)];
  if (!names.every((name) => traits.has(name))) return;
  traitSelects.forEach((select, index) => (select.value = names[index]));
  document.getElementById("shared").scrollIntoView();
  showSharedLoci();
}

if (lociSearch) listenToControls([lociSearch], searchLoci);
if (traitSelects.length) {
  selectLinkedPair();
  addEventListener("hashchange", selectLinkedPair);
  listenToControls(traitSelects, showSharedLoci);
}
