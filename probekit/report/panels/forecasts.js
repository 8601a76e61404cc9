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
