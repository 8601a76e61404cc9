const keys = Object.keys(data.sweeps).sort((a, b) => b.endsWith(": edges") - a.endsWith(": edges"));
const ofRun = data.all_runs.length > 1 ? ` (${data.drawn_runs[0].name})` : "";
offer(byId("layer-signal"), keys.map((key) => [key, key + ofRun]), () => {
  const layers = data.sweeps[byId("layer-signal").value]
    .map(([layer, index]) => [layer, data.signals[index].runs[0]])
    .sort((a, b) => a[0].localeCompare(b[0], "en", { numeric: true }));
  const steps = [...new Set(layers.flatMap(([, curve]) => curve.steps))].sort((a, b) => a - b);
  const z = layers.map(([, curve]) => steps.map((step) => curve.values[curve.steps.indexOf(step)] ?? null));
  heatmap("layers", steps, layers.map(([layer]) => layer), z, "layer");
});
