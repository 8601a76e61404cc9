// The capability and the chosen signals, in panels over one step axis.
// Another section may give `data.shaded_until`, the last steps of some named spans, and
// `data.opening_curves`, the names of those to show at first.
const MOST_PANELS = 6;
const CONTROLS = {
  gaussian: ["Gaussian control", COLOURS[1], "dash"],
  shuffle: ["shuffle control", COLOURS[2], "dot"],
  floor: ["two seeds on one checkpoint", COLOURS[4], "dashdot"],
};
const BY_EVENT = ["#440154", "#414487", "#2a788e", "#22a884", "#7ad151"];
let chosen = [];

function runTraces(signal, isCapability) {
  const { steps: x, values, floor, seeds } = signal.runs[0];
  const around = (scale) => values.map((value, i) => (floor[i] === null ? null : value + scale * floor[i]));
  const traces = [];
  if (floor) {
    const quiet = { x, mode: "lines", hoverinfo: "skip" };
    const reach = 1.96 / Math.sqrt(seeds);
    const edge = { ...quiet, name: "noise floor (±1 s.d.)", line: { width: 0.7, color: "#555" } };
    traces.push(
      { ...quiet, y: around(-reach), line: { width: 0 } },
      { ...quiet, y: around(reach), line: { width: 0 }, fill: "tonexty", fillcolor: "#0072B230", name: "95% interval over seeds" },
      { ...edge, y: around(-1) },
      { ...edge, y: around(1) },
    );
  }
  const mode = x.length > 1 ? "lines" : "markers";
  for (const [kind, curve] of Object.entries(signal.controls)) {
    const [name, color, dash] = CONTROLS[kind];
    traces.push({ x: curve.steps, y: curve.values, name, mode, line: { color, dash, width: 1.5 } });
  }
  const color = isCapability ? COLOURS[6] : COLOURS[0];
  return [...traces, { x, y: values, mode, line: { color, width: 2 }, hoverinfo: "x+y" }];
}

// Runs share a few traces, by when they emerge, which keeps a large study quick.
function studyTraces(signal) {
  const events = data.drawn_runs.map((run) => run.event).filter((step) => step !== null).sort((a, b) => a - b);
  const traces = [...BY_EVENT, GREY].map((color) => ({
    x: [], y: [], text: [], mode: "lines", opacity: 0.75, hoverinfo: "x+y+text",
    line: { color, width: 1, dash: color === GREY ? "dot" : "solid" },
  }));
  signal.runs.forEach((curve, i) => {
    if (!curve) return;
    const { event, name } = data.drawn_runs[i];
    const group = event === null ? BY_EVENT.length : Math.floor((BY_EVENT.length * events.indexOf(event)) / events.length);
    traces[group].x.push(...curve.steps, null);
    traces[group].y.push(...curve.values, null);
    traces[group].text.push(...Array(curve.steps.length + 1).fill(plain(name)));
  });
  return traces.reverse();
}

// A loss that falls by orders of magnitude needs a log scale, and a wild control mustn't flatten its signal.
function valueAxis(signal) {
  const values = signal.runs.flatMap((curve) => curve?.values ?? []).filter((value) => value !== null);
  const [low, high] = [values.reduce((a, b) => Math.min(a, b), Infinity), values.reduce((a, b) => Math.max(a, b), -Infinity)];
  if (low > 0 && high > 1000 * low && /loss/i.test(signal.metric)) return { type: "log", exponentformat: "power" };
  const wild = Object.values(signal.controls).some((curve) => curve.values.some((value) => value > 3 * high));
  return low >= 0 && high > 0 && wild ? { range: [-0.1 * high, 3 * high] } : {};
}

function marks(isLog) {
  const across = { xref: "x", yref: "paper", y0: 0, y1: 1, layer: "below" };
  const shapes = [];
  let start = data.signals[0].runs[0]?.steps[0];
  Object.entries(data.shaded_until ?? {}).forEach(([name, end], i) => {
    const fillcolor = ["#e4e6e9", "#f6f7f9", "#d3d7dc"][i % 3];
    const x0 = isLog ? Math.max(start, 1) : start;
    shapes.push({ ...across, type: "rect", x0, x1: end, fillcolor, line: { width: 0 }, name, showlegend: true });
    start = end;
  });
  const { event } = data.all_runs[0];
  if (data.all_runs.length === 1 && event !== null) {
    const line = { color: COLOURS[3], dash: "dash", width: 1.5 };
    shapes.push({ ...across, type: "line", x0: event, x1: event, line, name: `event, step ${counted(event)}`, showlegend: true });
  }
  return shapes;
}

function timelineRows() {
  const rows = [["curve", "series", "step", "value", "noise_floor"]];
  for (const { name, runs, controls } of chosen.map((index) => data.signals[index])) {
    for (const [series, curve] of [...runs.map((each, i) => [data.drawn_runs[i].name, each]), ...Object.entries(controls)]) {
      curve?.steps.forEach((step, i) => rows.push([name, series, step, curve.values[i], curve.floor?.[i]]));
    }
  }
  return rows;
}

function drawTimelines() {
  const isLog = byId("log-steps").checked;
  const [count, legends, traces] = [chosen.length, new Set(), []];
  const layout = { height: 175 * count + 90, shapes: marks(isLog), annotations: [], showlegend: true };
  chosen.forEach((index, panel) => {
    const [signal, id, top] = [data.signals[index], panel ? panel + 1 : "", 1 - panel / count];
    const own = data.all_runs.length > 1 ? studyTraces(signal) : runTraces(signal, index === 0 && data.has_capability);
    for (const trace of own) {
      traces.push({ ...trace, yaxis: `y${id}`, legendgroup: trace.name, showlegend: Boolean(trace.name) && !legends.has(trace.name) });
      legends.add(trace.name);
    }
    layout[`yaxis${id}`] = axis("", { domain: [Math.max(0, top - 1 / count), top - 0.2 / count], nticks: 5, ...valueAxis(signal) });
    layout.annotations.push({
      text: `<b>${plain(signal.name, 48)}</b>`, xref: "paper", yref: "paper", x: 0, y: top - 0.2 / count,
      xanchor: "left", yanchor: "bottom", showarrow: false,
    });
  });
  layout.xaxis = axis("training step", { type: isLog ? "log" : "linear", anchor: `y${count > 1 ? count : ""}` });
  draw("timelines", traces, layout, timelineRows);
  byId("chosen").replaceChildren(...chosen.slice(1).map((index) => {
    const { name } = data.signals[index];
    const onclick = () => {
      chosen = chosen.filter((each) => each !== index);
      drawTimelines();
      byId("add-signal").focus();
    };
    return element("button", `${name} ×`, { onclick, ariaLabel: `Remove ${name}` });
  }));
}

// The newest choice goes right under the capability.
openTimeline = (index, scroll = true) => {
  chosen = [...new Set([0, index, ...chosen])].slice(0, MOST_PANELS);
  drawTimelines();
  if (scroll) {
    const section = Object.assign(byId("timelines").closest("section"), { tabIndex: -1 });
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  }
};

const find = (test) => data.signals.findIndex(test);
const opening = data.opening_curves?.map((name) => find((s) => s.name === name)) ?? [1];
const usual = [find((s) => s.metric === "edges"), find((s) => s.metric === "effective_rank"), 2, 3];
chosen = [...new Set([0, ...opening, ...usual])].filter((index) => data.signals[index]).slice(0, 4);
const steps = data.signals[0].runs.find(Boolean).steps;
byId("log-steps").checked = steps.length > 5 && steps[Math.floor(steps.length / 3)] < steps.at(-1) / 50;
byId("log-steps").onchange = drawTimelines;
const names = data.signals.map((signal, index) => [index, signal.name]).sort((a, b) => a[1].localeCompare(b[1]));
const select = byId("add-signal");
offer(select, [["", "choose…"], ...names], () => (select.value === "" ? drawTimelines() : openTimeline(Number(select.value), false)));
