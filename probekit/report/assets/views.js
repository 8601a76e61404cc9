// The charts that only some results have: layers, spectra, a study's runs, and forecasts.
function heatmap(id, steps, labels, z, title) {
  const trace = { type: "heatmap", x: steps.map(counted), y: labels.map((label) => plain(String(label), 30)), z, colorscale: "Viridis", colorbar: { thickness: 12 } };
  const layout = { height: 380, xaxis: axis("training step", { type: "category", nticks: 8 }), yaxis: axis(title, { type: "category", nticks: 24 }) };
  draw(id, [trace], layout, () => [[title, "step", "value"], ...z.flatMap((row, i) => row.map((value, j) => [labels[i], steps[j], value]))]);
}

// A sweep's probes are named like `sparse.3`.
function sweeps() {
  const found = new Map();
  for (const signal of data.signals ?? []) {
    const [sweep, ...layer] = signal.probe.split(".");
    const key = `${sweep}: ${signal.metric}`;
    if (layer.length && signal.runs[0]) found.set(key, [...(found.get(key) ?? []), [layer.join("."), signal.runs[0]]]);
  }
  return new Map([...found].filter(([, layers]) => layers.length > 1).sort());
}

const layered = sweeps();
if (layered.size) {
  byId("layer-section").hidden = false;
  const keys = [...layered.keys()].sort((a, b) => b.endsWith(": edges") - a.endsWith(": edges"));
  const ofRun = data.all_runs.length > 1 ? ` (${data.drawn_runs[0].name})` : "";
  offer(byId("layer-signal"), keys.map((key) => [key, key + ofRun]), () => {
    const layers = layered.get(byId("layer-signal").value).sort((a, b) => a[0].localeCompare(b[0], "en", { numeric: true }));
    const steps = [...new Set(layers.flatMap(([, curve]) => curve.steps))].sort((a, b) => a - b);
    const z = layers.map(([, curve]) => steps.map((step) => curve.values[curve.steps.indexOf(step)] ?? null));
    heatmap("layers", steps, layers.map(([layer]) => layer), z, "layer");
  });
}

if (byId("spectrum")) {
  offer(byId("spectrum-kind"), data.spectra.map((spectrum, i) => [i, spectrum.title]), () => {
    const { title, steps, values } = data.spectra[byId("spectrum-kind").value];
    const [x, y] = [values.map((_, i) => i + 1), values.map((row) => row[0])];
    if (steps.length > 1) return heatmap("spectrum", steps, x, values, "frequency");
    const yaxis = axis(title, title.startsWith("Loss") ? { type: "log", exponentformat: "power" } : {});
    const layout = { height: 380, xaxis: axis(`frequency, at step ${counted(steps[0])}`), yaxis };
    draw("spectrum", [{ type: "bar", x, y, marker: { color: COLOURS[0] } }], layout, () => [["frequency", "value"], ...x.map((k, i) => [k, y[i]])]);
  });
}

const OUTCOMES = [[true, "emerged", COLOURS[0], "circle"], [false, "no event by then", COLOURS[3], "triangle-right-open"]];

if (byId("runs")) {
  const configs = [...new Set(data.all_runs.map((run) => run.config))];
  const traces = OUTCOMES.map(([emerged, name, color, symbol]) => {
    const own = data.all_runs.filter((run) => (run.event !== null) === emerged);
    return {
      x: own.map((run) => run.event ?? run.last), y: own.map((run, i) => configs.indexOf(run.config) + 0.6 * ((i * 0.618) % 1) - 0.3),
      text: own.map((run) => plain(run.name)), hoverinfo: "x+text", name, mode: "markers", marker: { color, symbol, size: 7, opacity: 0.75 },
    };
  });
  const ticks = { tickvals: configs.map((_, i) => i), ticktext: configs.map((config) => plain(config || "all runs", 24)) };
  const layout = { height: Math.min(900, 150 + 42 * configs.length), showlegend: true, xaxis: axis("step of the event", { rangemode: "tozero" }), yaxis: axis("", { ...ticks, range: [configs.length - 0.5, -0.5] }) };
  draw("runs", traces, layout, () => [["run", "config", "event_step", "last_step"], ...data.all_runs.map((run) => [run.name, run.config, run.event, run.last])]);
}

function drawForecasts() {
  const f = data.forecast;
  const rows = f.run.map((_, i) => i).filter((i) => f.share[i] === Number(byId("forecast-share").value));
  const capped = (step) => Math.min(step, 1.25 * f.budget);
  const ranged = rows.filter((i) => f.emerged[i]);
  const traces = [
    { x: [0, f.budget], y: [0, f.budget], mode: "lines", line: { color: GREY, width: 1 }, hoverinfo: "skip", showlegend: false },
    {
      x: ranged.flatMap((i) => [f.true_step[i], f.true_step[i], null]), y: ranged.flatMap((i) => [f.low[i], capped(f.high[i]), null]),
      mode: "lines", line: { color: "#0072B230", width: 1 }, hoverinfo: "skip", name: "90% interval",
    },
    ...OUTCOMES.map(([emerged, name, color, symbol]) => {
      const own = rows.filter((i) => Boolean(f.emerged[i]) === emerged);
      const text = own.map((i) => `${plain(f.run[i])}: forecast ${counted(f.expected_step[i])}`);
      return { x: own.map((i) => f.true_step[i]), y: own.map((i) => capped(f.expected_step[i])), text, hoverinfo: "x+text", name, mode: "markers", marker: { color, symbol, size: 6 } };
    }),
  ];
  const columns = ["run", "true_step", "emerged", "expected_step", "low", "high"];
  const layout = { height: 420, xaxis: axis("true step"), yaxis: axis("forecast step (the top is “later”)") };
  draw("forecasts", traces, layout, () => [columns, ...rows.map((i) => columns.map((column) => f[column][i]))]);
}

if (byId("forecasts")) {
  byId("forecast-share").onchange = drawForecasts;
  drawForecasts();
  const x = data.forecast.by_share.map((each) => each.share);
  const traces = [
    ["forecaster", (each) => each.median_error_emerged],
    ["without internals", (each) => each.baseline_error_emerged],
    ["weight norm", (each) => each.comparisons_emerged.weight_norm],
    ["without SAE signals", (each) => each.comparisons_emerged.without_saes],
  ]
    .map(([name, read], i) => ({ x, y: data.forecast.by_share.map(read), name, line: { color: COLOURS[i] }, marker: { symbol: SYMBOLS[i] } }))
    .filter((trace) => trace.y.some((value) => value !== undefined));
  const percent = { tickformat: ".0%", rangemode: "tozero" };
  const layout = { height: 420, xaxis: axis("made at this share of the usual delay", percent), yaxis: axis("median error, among runs that emerged", percent) };
  draw("earliness", traces, layout, () => [["method", "share", "median_error"], ...traces.flatMap((t) => t.y.map((y, i) => [t.name, x[i], y]))]);
}
