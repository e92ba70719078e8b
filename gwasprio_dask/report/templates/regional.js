// Draws a regional plot as SVG from a RegionPlotData object. plots/regional.py defines the data, and has the same
// layout for Matplotlib. Lengths are in points.
const COLOURS = {
  blue: "#0072b2", vermilion: "#d55e00", orange: "#e69f00", green: "#009e73",
  black: "#1c2530", grey: "#7b8794", lightGrey: "#c3cad3",
};
const PLOT_WIDTH = 338;
const MARGINS = { left: 48, right: 12, top: 23, bottom: 36 };
const AXES_RIGHT = PLOT_WIDTH - MARGINS.right;
const TITLE_HEIGHT = 14; // above y = 0
const TRACK_SPACING = 9;
const GENE_ROW_COUNT = 3;
const LINEAR_FRACTION = 0.62; // of the length of a compressed axis

function createRegionalPlot(data) {
  const svg = createSvgElement("svg", {
    "font-family": "DejaVu Sans,Verdana,Arial,sans-serif", "font-size": 8.5, fill: COLOURS.black,
  });
  const tracks = [
    [drawPValues, 130],
    [drawMethodValues, 38],
    data.related && [drawRelatedTrait, 52],
    data.scores && [drawScores, 14],
    [drawGenes, 50],
  ];
  let bottom = MARGINS.top - TRACK_SPACING;
  for (const [drawTrack, height] of tracks.filter(Boolean)) {
    bottom += TRACK_SPACING + height;
    drawTrack(new Track(svg, data.window, bottom, height), data);
  }
  svg.append(createTitle(data.title, PLOT_WIDTH, 8.5));
  svg.setAttribute("viewBox", `0 ${-TITLE_HEIGHT} ${PLOT_WIDTH} ${TITLE_HEIGHT + bottom + MARGINS.bottom}`);
  return svg;
}

function createTitle(text, figureWidth, fontSize) {
  const attributes = { class: "title", x: figureWidth / 2, y: -3, "text-anchor": "middle", "font-size": fontSize };
  return Object.assign(createSvgElement("text", attributes), { textContent: text });
}

// One panel of the plot. `toFraction` maps a y value to a fraction of the panel's height.
class Track {
  toFraction = (value) => value;

  constructor(svg, [start, end], bottom, height) {
    Object.assign(this, { svg, start, end, bottom, height });
  }

  toX(pos) {
    return MARGINS.left + ((pos - this.start) / (this.end - this.start)) * (AXES_RIGHT - MARGINS.left);
  }

  toY(value) {
    return this.bottom - this.toFraction(value) * this.height;
  }

  drawPath(d, attributes) {
    this.svg.append(createSvgElement("path", { d: d.replace(/(\.\d\d)\d+(?![\de])/g, "$1"), ...attributes }));
  }

  drawLine(d, stroke, width = 0.75, attributes = {}) {
    this.drawPath(d, { fill: "none", stroke, "stroke-width": width, ...attributes });
  }

  // `y` is the vertical centre of the text.
  drawText(x, y, text, anchor, attributes = {}) {
    const element = createSvgElement("text", { x, y, dy: "0.35em", "text-anchor": anchor, ...attributes });
    element.textContent = text;
    this.svg.append(element);
    return element;
  }

  // A zero-length segment with round caps is a dot.
  drawDotsAt(points, colour, size) {
    this.drawLine(points.map(([x, y]) => `M${x} ${y}h0`).join(""), colour, size, { "stroke-linecap": "round" });
  }

  drawDots(positions, values, colour, size) {
    this.drawDotsAt(positions.map((pos, index) => [this.toX(pos), this.toY(values[index])]), colour, size);
  }

  drawDiamondAt(x, y) {
    this.drawPath(`M${x} ${y - 4}l4 4-4 4-4-4z`, { fill: COLOURS.vermilion, stroke: "#fff", "stroke-width": 0.5 });
  }

  drawTriangleAt(x, y) {
    this.drawPath(`M${x} ${y + 3.5}l3.5-7h-7z`, { stroke: "#fff", "stroke-width": 0.5 });
  }

  drawLead(pos, value) {
    if (value !== null) this.drawDiamondAt(this.toX(pos), this.toY(value));
  }

  drawHorizontalLine(value, colour, attributes) {
    this.drawLine(`M${MARGINS.left} ${this.toY(value)}H${AXES_RIGHT}`, colour, 0.75, attributes);
  }

  drawXAxis(label) {
    const ticks = computeLinearTicks(this.start, this.end, 5);
    const tickMarks = ticks.map((pos) => `M${this.toX(pos)} ${this.bottom}v3`).join("");
    this.drawLine(`M${MARGINS.left} ${this.bottom}H${AXES_RIGHT}${tickMarks}`, COLOURS.grey);
    for (const pos of ticks) this.drawText(this.toX(pos), this.bottom + 11, (pos / 1e6).toFixed(1), "middle");
    this.drawText((MARGINS.left + AXES_RIGHT) / 2, this.bottom + 25, label, "middle");
  }

  drawYAxis(label, ticks) {
    const tickMarks = ticks.map((value) => `M${MARGINS.left} ${this.toY(value)}h-3`).join("");
    this.drawLine(`M${MARGINS.left} ${this.bottom}v${-this.height}${tickMarks}`, COLOURS.grey);
    for (const value of ticks) this.drawText(MARGINS.left - 6, this.toY(value), value, "end");
    const centre = this.bottom - this.height / 2;
    this.drawText(9, centre, label, "middle", { transform: `rotate(-90 9 ${centre})` });
  }

  drawName(name) {
    this.drawText(MARGINS.left - 6, this.bottom - this.height / 2, name, "end");
  }
}

function drawPValues(track, data) {
  const [knee, maximum] = data.scale;
  const compress = (ratio) =>
    LINEAR_FRACTION * Math.min(ratio, 1) + ((1 - LINEAR_FRACTION) * Math.log(Math.max(ratio, 1))) / Math.log(maximum / knee);
  track.toFraction = (value) => (maximum > knee ? compress(value / knee) : value / knee) / 1.05;

  const series = data.weighted_neg_log10_p
    ? [["raw", COLOURS.lightGrey, ...data.neg_log10_p], ["weighted", COLOURS.blue, ...data.weighted_neg_log10_p]]
    : [["variants", COLOURS.blue, ...data.neg_log10_p]];
  const legend = [];
  for (const [label, colour, values] of series) {
    track.drawDots(data.pos, values, colour, 3);
    legend.push([label, (x, y) => track.drawDotsAt([[x, y]], colour, 4)]);
  }
  track.drawHorizontalLine(data.threshold, COLOURS.black, { "stroke-dasharray": "3 2" });

  const [rawLead, finalLead] = [series[0], series.at(-1)].map(([, , , lead]) => lead);
  track.drawLine(`M${track.toX(data.lead_pos)} ${track.toY(rawLead)}V${track.toY(finalLead)}`, COLOURS.vermilion);
  track.drawDots([data.lead_pos], [rawLead], COLOURS.vermilion, 3.5);
  track.drawLead(data.lead_pos, finalLead);
  legend.push(["lead", (x, y) => track.drawDiamondAt(x, y)]);
  if (data.neighbour) {
    track.drawTriangleAt(track.toX(data.neighbour[0]), track.toY(data.neighbour[1]));
    legend.push(["neighbour", (x, y) => track.drawTriangleAt(x, y)]);
  }
  track.drawYAxis("−log₁₀ p", data.p_value_ticks);

  let x = MARGINS.left;
  for (const [label, drawMarker] of legend) {
    drawMarker(x + 5, 12);
    track.drawText(x + 13, 12, label, "start");
    x += 22 + 5.2 * label.length;
  }
}

function drawMethodValues(track, data) {
  const isWeighted = data.weighted_neg_log10_p !== null;
  const transform = isWeighted ? Math.log : (value) => value;
  const [low, high] = data.method_limits.map(transform);
  const [values, lead] = data.method_values;
  track.toFraction = (value) => (transform(value) - low) / (high - low);
  if (isWeighted) track.drawHorizontalLine(1, COLOURS.lightGrey);
  track.drawYAxis(isWeighted ? "Weight" : "Posterior", data.method_ticks);
  track.drawDots(data.pos, values, COLOURS.blue, 2);
  track.drawLead(data.lead_pos, lead);
}

function drawRelatedTrait(track, { related, lead_pos }) {
  const [values, lead] = related.neg_log10_p;
  track.toFraction = (value) => value / (1.3 * related.maximum); // leaves space for the name above the points
  track.drawDots(related.pos, values, COLOURS.green, 2.5);
  track.drawLead(lead_pos, lead);
  track.drawYAxis("−log₁₀ p", computeLinearTicks(0, related.maximum, 3));
  track.drawText(MARGINS.left + 5, track.bottom - track.height + 3, related.trait, "start", { fill: COLOURS.green });
}

function drawScores(track, { scores: [positions, values] }) {
  const outline = positions.map((pos, index) => `L${track.toX(pos)} ${track.toY(values[index])}`).join("");
  track.drawPath(`M${track.toX(positions[0])} ${track.bottom}${outline}V${track.bottom}z`, { fill: COLOURS.orange });
  track.drawYAxis("", []);
  track.drawName("Score");
}

function drawGenes(track, data) {
  track.drawName("Genes");
  track.drawXAxis(data.x_label);
  if (!data.genes.length) {
    track.drawText((MARGINS.left + AXES_RIGHT) / 2, track.toY(0.5), "none in this region", "middle", { fill: COLOURS.grey });
    return;
  }
  track.drawLine(`M${track.toX(data.lead_pos)} ${track.bottom}v${-track.height}`, COLOURS.lightGrey);
  for (const [text, textPos, start, end, colour, row] of data.genes) {
    const y = track.toY(1 - row / GENE_ROW_COUNT) + 2;
    track.drawLine(`M${track.toX(start) - 0.5} ${y}H${track.toX(end) + 0.5}`, colour, 2);
    track.drawText(track.toX(textPos), y + 6.5, text, "middle", { "font-size": 7, fill: colour === COLOURS.grey ? COLOURS.black : colour });
  }
}

// Returns the multiples of 1, 2 or 5 times a power of ten that lie in [low, high].
function computeLinearTicks(low, high, maxIntervals) {
  const minStep = (high - low) / maxIntervals;
  const decade = 10 ** Math.floor(Math.log10(minStep));
  const step = [1, 2, 5, 10].map((multiple) => multiple * decade).find((candidate) => candidate >= minStep);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function createSvgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

