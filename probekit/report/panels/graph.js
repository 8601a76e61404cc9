// The co-activation graph through training, and the examples of the chosen feature.
let identity = null;

const currentTimeline = () => data.graphs[byId("graph-probe").value];
const currentFrame = () => currentTimeline().frames[byId("graph-frame").value];

function drawGrid(timeline, packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const values = timeline.side > 256 ? new Uint16Array(bytes.buffer) : bytes;
  const z = Array.from({ length: timeline.side }, () => Array(timeline.side).fill(0));
  const rows = [["a", "b", "share_of_strongest"]];
  for (let i = values.length - 3; i >= 0; i -= 3) {
    z[values[i]][values[i + 1]] = values[i + 2] / 255;
    rows.push([values[i], values[i + 1], values[i + 2] / 255]);
  }
  const colorscale = [[0, "#f3f4f6"], [0.004, "#b5d8ef"], [1, "#003a5d"]];
  const trace = { type: "heatmap", z, zmin: 0, zmax: 1, colorscale, showscale: false, hovertemplate: "a = %{y}, b = %{x}: %{z:.2f}<extra></extra>" };
  const layout = { height: 380, xaxis: axis("b", { constrain: "domain" }), yaxis: axis("a", { scaleanchor: "x", constrain: "domain" }) };
  draw("grid", [trace], layout, () => rows);
  return values.length / 3;
}

function exampleItem(timeline, [row, code]) {
  const item = element("li", timeline.kind === "text" ? "" : `input ${row}`);
  if (timeline.kind === "text") {
    const [before, token, after] = timeline.texts[row].map((piece) => piece.replaceAll("\n", "↵"));
    item.append(before, element("mark", token), after);
  }
  item.append(element("small", `activation ${code}`));
  return item;
}

function showFeature(timeline, frame, node) {
  const isListed = node >= 0 && timeline.kind !== "grid" && (timeline.kind !== "text" || Object.keys(timeline.texts).length > 0);
  byId("grid-holder").hidden = node < 0 || timeline.kind !== "grid";
  byId("examples").replaceChildren(...(isListed ? frame.examples[node].map((example) => exampleItem(timeline, example)) : []));
  if (node < 0) {
    byId("feature-caption").textContent = frame.features.length ? "That feature has no match among those drawn at this step." : "";
    return;
  }
  const shown = timeline.kind === "grid" ? drawGrid(timeline, frame.examples[node]) : byId("examples").children.length;
  byId("feature-caption").textContent =
    `It fires on ${counted(frame.firings[node])} of ${counted(timeline.samples)} samples, and has ${counted(frame.degrees[node])} edges. ` +
    (shown ? `These are its strongest ${shown}.` : "Its examples are left out of this page.");
}

function graphTraces(frame, node) {
  const along = (side) => frame.edges.flatMap(([a, b]) => [frame.places[a][side], frame.places[b][side], null]);
  const most = Math.max(1, ...frame.degrees);
  const ring = frame.places.slice(node, node + 1);
  return [
    { x: along(0), y: along(1), mode: "lines", line: { color: "#70767c66", width: 0.7 }, hoverinfo: "skip" },
    {
      x: frame.places.map((place) => place[0]), y: frame.places.map((place) => place[1]), mode: "markers",
      text: frame.features.map((feature) => `feature ${feature}`), hoverinfo: "text",
      marker: {
        color: frame.colours.map((colour) => COLOURS[colour] ?? GREY), symbol: frame.colours.map((colour) => SYMBOLS[colour] ?? "circle-open"),
        size: frame.degrees.map((degree) => 6 + 8 * Math.sqrt(degree / most)), opacity: 0.9, line: { width: 0.8, color: "#fff" },
      },
    },
    { x: ring.map((p) => p[0]), y: ring.map((p) => p[1]), mode: "markers", hoverinfo: "skip", marker: { symbol: "circle-open", size: 24, color: "#000", line: { width: 2 } } },
  ];
}

function drawGraph() {
  const [timeline, frame] = [currentTimeline(), currentFrame()];
  const node = frame.identities.indexOf(identity);
  const hidden = { visible: false, range: [-0.03, 1.03] };
  const layout = { height: Math.min(540, byId("graph").clientWidth), xaxis: hidden, yaxis: { ...hidden }, showlegend: false, margin: { l: 0, r: 0, t: 0, b: 0 } };
  const rows = () => [["feature", "other_feature", "weight"], ...frame.edges.map(([a, b, weight]) => [frame.features[a], frame.features[b], weight])];
  const choose = (chosenNode) => {
    identity = frame.identities[chosenNode];
    drawGraph();
  };
  draw("graph", graphTraces(frame, node), layout, rows, (point) => choose(point.pointIndex));
  const select = byId("graph-feature");
  select.replaceChildren(...frame.features.map((feature, value) => element("option", feature, { value })));
  select.value = node;
  select.onchange = () => choose(Number(select.value));
  byId("graph-step").textContent = byId("graph-frame").ariaValueText = `step ${counted(frame.step)}`;
  const isWhole = frame.features.length === frame.total_nodes && frame.edges.length === frame.total_edges;
  byId("graph-caption").textContent =
    `${timeline.site}, seed ${timeline.seed}: ${counted(frame.total_nodes)} features and ${counted(frame.total_edges)} edges. ` +
    (isWhole ? "" : `Drawn are the ${frame.features.length} with the most edges, and the strongest ${counted(frame.edges.length)} edges among them. `) +
    "Colour and shape mark the largest communities. A feature that is matched between checkpoints keeps its place.";
  showFeature(timeline, frame, node);
}

byId("graph-frame").oninput = drawGraph;
const density = (probe) => data.graphs[probe].frames.at(-1).total_edges > 1e5;
const probes = Object.keys(data.graphs).sort((a, b) => density(a) - density(b));
offer(byId("graph-probe"), probes.map((probe) => [probe, probe]), () => {
  const { frames } = currentTimeline();
  Object.assign(byId("graph-frame"), { max: frames.length - 1, disabled: frames.length === 1 }).value = frames.length - 1;
  const { identities, degrees } = frames.at(-1);
  identity = identities[degrees.indexOf(Math.max(...degrees))];
  drawGraph();
});
