// Where in a tensor the errors lie, and how large they are.

const MAX_TICKS = 6;

const heatCell = (level, x, y) =>
  shape("rect", { x, y, width: 1, height: 1, ...(level === "!" ? { class: "stray" } : { opacity: (level / 9) ** 1.5 * 0.9 + 0.1 }) });

function cellGrid(className, rows) {
  const cells = rows.flatMap((row, y) => [...row].flatMap((level, x) => (level === "0" ? [] : [heatCell(level, x, y)])));
  const viewBox = `0 0 ${rows[0].length} ${rows.length}`;
  return shape("svg", { class: className, viewBox, preserveAspectRatio: "none", "aria-hidden": true }, ...cells);
}

// Each tick is at the edge where its cell begins.
function ticks(className, side, { starts }) {
  const every = Math.ceil(starts.length / (starts.at(-1) > 9999 && side === "left" ? MAX_TICKS / 2 : MAX_TICKS));
  const marks = starts.flatMap((start, cell) => {
    const style = `${side}: ${(100 * cell) / starts.length}%`;
    return cell % every ? [] : [element("span", { style }, grouped(start))];
  });
  return element("div", { className, style: `--digits: ${grouped(starts.at(-1)).length}` }, ...marks);
}

function heatMapOf({ rows, down, across, scale }) {
  const keys = scale ? [`a difference of ${scale[0]} or less`, cellGrid("ramp", ["123456789"]), scale[1]] : [];
  if (rows.some((row) => row.includes("!"))) keys.push(element("span", {}, cellGrid("ramp one", ["!"]), " NaN or infinite"));
  return block(
    "Where the errors lie",
    element("div", { className: "heat-map" }, ticks("down", "top", down), cellGrid("cells", rows), ticks("across", "left", across)),
    element("p", { className: "caption scale" }, ...keys),
    caption(`Down: ${down.title}. Across: ${across.title}. A cell shows the largest error among its elements.`),
  );
}

function histogramOf(bins) {
  const tallest = Math.log1p(Math.max(...bins.map(([, count]) => count)));
  const rows = bins
    .filter(([, count]) => count)
    .flatMap(([label, count]) => [
      element("span", {}, label),
      element("span", { className: "bar" }, element("i", { style: `width: ${(100 * Math.log1p(count)) / tallest}%` })),
      element("span", { className: "number" }, grouped(count)),
    ]);
  const bars = element("div", { className: "histogram" }, ...rows);
  return block("Elements by error", bars, caption("Errors are shares of the tensor's range. The bars are logarithmic."));
}
