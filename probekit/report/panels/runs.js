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
