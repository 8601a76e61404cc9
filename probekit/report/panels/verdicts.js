// The sortable table of verdicts. A click on a row opens a timeline.
function sortKey(row, column) {
  const { dataset, textContent } = row.cells[column];
  return "value" in dataset ? Number(dataset.value) : textContent.trim();
}

function sortVerdicts(heading) {
  const body = byId("verdicts").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  body.append(...[...body.rows].sort((...rows) => {
    const [a, b] = rows.map((row) => sortKey(row, heading.cellIndex));
    if (typeof a === "string") return sign * a.localeCompare(b, "en", { numeric: true });
    // What is missing goes last, either way.
    return Number.isNaN(a) - Number.isNaN(b) || sign * (a - b);
  }));
}

const table = byId("verdicts");
for (const heading of table.tHead.rows[0].cells) heading.onclick = () => sortVerdicts(heading);
for (const row of table.tBodies[0].rows) row.onclick = () => openTimeline(Number(row.dataset.signal));
const content = (each) => ("value" in each.dataset && Number(each.textContent.replaceAll(",", ""))) || each.textContent.trim();
byId("download-verdicts").onclick = () => download("verdicts", [...table.rows].map((row) => [...row.cells].map(content)));
