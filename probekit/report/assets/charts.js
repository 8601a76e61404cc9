// What all charts share: the data, the colours, drawing, and downloads.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
// Okabe and Ito's colours, which stay apart with colour blindness.
const COLOURS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#222222"];
const GREY = "#9aa0a6";
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "pentagon", "cross"];
const OUTCOMES = [[true, "emerged", COLOURS[0], "circle"], [false, "no event by then", COLOURS[3], "triangle-right-open"]];
// Takes an index in `data.signals`. The timelines' section defines it.
let openTimeline;
const counted = (number) => number.toLocaleString("en-US");

// Plotly reads tags in labels, so users' names are escaped before it sees them.
function plain(text, longest = 200) {
  const cut = text.length > longest ? `${text.slice(0, longest / 2)}…${text.slice(1 - longest / 2)}` : text;
  return cut.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

// Fills a menu, and draws its first choice.
function offer(select, options, onChange) {
  select.replaceChildren(...options.map(([value, label]) => element("option", label, { value })));
  select.onchange = onChange;
  onChange();
}

function axis(title, more = {}) {
  return { title: { text: title, standoff: 6 }, automargin: true, zeroline: false, gridcolor: "#eceef1", ...more };
}

// `rows` is the chart's data as a table, with its header first.
function draw(id, traces, layout, rows, onClick) {
  const chart = byId(id);
  const shared = {
    font: { family: "system-ui, sans-serif", size: 12, color: "#1c1e21" },
    margin: { l: 50, r: 12, t: 16, b: 40 },
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom" },
    hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  chart.style.height = `${layout.height}px`;
  chart.rows = rows;
  Plotly.react(chart, traces, { ...shared, ...layout }, { responsive: true, displayModeBar: false });
  chart.removeAllListeners("plotly_click");
  if (onClick) chart.on("plotly_click", (event) => onClick(event.points[0]));
}

// `z` has a row for each label, and a column for each step.
function heatmap(id, steps, labels, z, title) {
  const trace = { type: "heatmap", x: steps.map(counted), y: labels.map((label) => plain(String(label), 30)), z, colorscale: "Viridis", colorbar: { thickness: 12 } };
  const layout = { height: 380, xaxis: axis("training step", { type: "category", nticks: 8 }), yaxis: axis(title, { type: "category", nticks: 24 }) };
  draw(id, [trace], layout, () => [[title, "step", "value"], ...z.flatMap((row, i) => row.map((value, j) => [labels[i], steps[j], value]))]);
}

// A name can't become a spreadsheet formula.
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
}

function download(name, rows) {
  const text = rows.map((row) => row.map(cell).join(",")).join("\n") + "\n";
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", "", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

for (const button of document.querySelectorAll("[data-chart]")) {
  button.onclick = () => download(button.dataset.chart, byId(button.dataset.chart).rows());
}
