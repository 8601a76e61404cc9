// The lead-lag heatmap. A click on a row opens a timeline.
const MOST_HEATMAP_ROWS = 30;

function drawLeadLag() {
  const size = (signal) => Math.max(...signal.lags.map((r) => Math.abs(r ?? 0)));
  const every = data.signals.filter((signal) => signal.probe === byId("leadlag-probe").value && signal.lags?.some((r) => r !== null));
  const shown = every.sort((a, b) => size(b) - size(a)).slice(0, MOST_HEATMAP_ROWS);
  const lags = shown[0].lags.map((_, i) => i + 1);
  const trace = {
    type: "heatmap", x: lags, z: shown.map((signal) => signal.lags), zmin: -1, zmax: 1, xgap: 1, ygap: 1,
    colorscale: [[0, "#56a0d3"], [0.5, "#f7f7f7"], [1, "#ef8a52"]], textfont: { color: "#1c1e21" }, showscale: false, hoverongaps: false,
    texttemplate: lags.length <= 12 ? "%{z:+.2f}" : "", hovertemplate: "lag %{x}: %{z:+.2f}<extra></extra>",
  };
  const longest = innerWidth < 600 ? 18 : 44;
  const ticks = { tickvals: shown.map((_, i) => i), ticktext: shown.map((signal) => plain(signal.metric, longest)) };
  const more = every.length > shown.length ? ` (the strongest ${shown.length} of ${every.length} signals)` : "";
  const layout = {
    height: 22 * shown.length + 80,
    xaxis: axis(`lag, in checkpoints${more}`, { dtick: Math.ceil(lags.length / 12), showgrid: false, fixedrange: true }),
    yaxis: axis("", { ...ticks, autorange: "reversed", showgrid: false, fixedrange: true }),
  };
  const rows = () => [["signal", "lag", "mean_r"], ...every.flatMap((s) => s.lags.map((r, i) => [s.name, i + 1, r]))];
  draw("leadlag", [trace], layout, rows, (point) => openTimeline(data.signals.indexOf(shown[point.y])));
}

const probes = new Set(data.signals.filter((signal) => signal.lags?.some((r) => r !== null)).map((signal) => signal.probe));
const label = (probe) => (probe === "plain" ? "the model as a whole" : `probe ${probe}`);
if (probes.size) offer(byId("leadlag-probe"), [...probes].map((probe) => [probe, label(probe)]), drawLeadLag);
