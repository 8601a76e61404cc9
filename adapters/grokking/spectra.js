offer(byId("spectrum-kind"), data.spectra.map((spectrum, i) => [i, spectrum.title]), () => {
  const { title, is_logarithmic, steps, values } = data.spectra[byId("spectrum-kind").value];
  const [x, y] = [values.map((_, i) => i + 1), values.map((row) => row[0])];
  if (steps.length > 1) return heatmap("spectrum", steps, x, values, "frequency");
  const yaxis = axis(title, is_logarithmic ? { type: "log", exponentformat: "power" } : {});
  const layout = { height: 380, xaxis: axis(`frequency, at step ${counted(steps[0])}`), yaxis };
  draw("spectrum", [{ type: "bar", x, y, marker: { color: COLOURS[0] } }], layout, () => [["frequency", "value"], ...x.map((k, i) => [k, y[i]])]);
});
