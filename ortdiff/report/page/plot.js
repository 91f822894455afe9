// The plots of error along the graph and by generated token, on the same logarithmic axis.

const MARGIN = { left: 62, right: 14, bottom: 44 };
const LOWEST = -8, HIGHEST = 1; // decades
const MARKER_ROOM = 16, TICK_ROOM = 110; // pixels

// Draws the axes for `count` places, and returns where things go. There is no frame while the plot has no room.
function frameOf(svg, top, count, { title, labelAt }) {
  const { width, height } = svg.getBoundingClientRect();
  const span = width - MARGIN.left - MARGIN.right;
  const floor = height - MARGIN.bottom;
  svg.replaceChildren();
  if (!count || span <= 0) return null;
  const xOf = (place) => MARGIN.left + (span * (place + 0.5)) / count;
  const yOf = (error) => {
    const decade = Math.min(Math.max(Math.log10(Math.max(error, 0)), LOWEST), HIGHEST);
    return floor - ((floor - top) * (decade - LOWEST)) / (HIGHEST - LOWEST);
  };
  for (let decade = LOWEST; decade <= 0; decade += 2) {
    const y = yOf(10 ** decade);
    const label = `${decade === LOWEST ? "≤" : ""}${decade < -6 ? `1e${decade + 2}` : Number(`1e${decade + 2}`)}%`;
    svg.append(shape("line", { class: "grid", x1: MARGIN.left, x2: MARGIN.left + span, y1: y, y2: y }));
    svg.append(shape("text", { x: MARGIN.left - 6, y: y + 4, "text-anchor": "end" }, label));
  }
  const every = Math.ceil(count / Math.ceil(span / TICK_ROOM));
  for (let place = 0; place < count; place += every) {
    if (xOf(place) < width - 30 || !place) svg.append(shape("text", { x: xOf(place), y: floor + 20, "text-anchor": "middle" }, labelAt(place)));
  }
  svg.append(shape("text", { x: MARGIN.left + span / 2, y: floor + 36, "text-anchor": "middle" }, title));
  const partAt = (event, parts) => {
    const share = (event.clientX - svg.getBoundingClientRect().left - MARGIN.left) / span;
    return Math.min(Math.max(Math.floor(share * parts), 0), parts - 1);
  };
  const upright = (x, className) => shape("line", { class: className, x1: x, x2: x, y1: top, y2: floor });
  return { span, top, floor, xOf, yOf, partAt, upright };
}

// Nodes that share a pixel column are drawn as their worst.
function drawDepth(svg, graph) {
  // Constants and shapes are always exact, and would cut the line to pieces.
  const nodes = graph.nodes.filter((node) => node.ranOn !== "host" || node.findings.length);
  const frame = frameOf(svg, 36, nodes.length, {
    title: "nodes, in the order in which they ran",
    labelAt: (place) => `#${nodes[place].order}`,
  });
  if (!frame) return;
  const { span, floor, yOf } = frame;
  const places = new Map(nodes.map((node, place) => [node, place]));
  const xOf = (node) => frame.xOf(places.get(node));
  const count = Math.min(nodes.length, Math.floor(span / 2) + 1);
  const columns = Array.from({ length: count }, () => []);
  nodes.forEach((node, place) => columns[Math.floor((place * count) / nodes.length)].push(node));
  const worst = (column, figure) => column.reduce((a, b) => (b.size(figure) > a.size(figure) ? b : a));

  let total = `M${MARGIN.left},${floor}`;
  let local = "";
  columns.forEach((column, place) => {
    total += `V${yOf(worst(column, "error").size("error"))}H${MARGIN.left + (span * (place + 1)) / count}`;
    const maker = worst(column, "local");
    if (maker.size("local") > 0) local += `M${xOf(maker)},${yOf(maker.size("local"))}h0.01`;
    const healed = column.find((node) => node.healed);
    if (healed) svg.append(frame.upright(xOf(healed) + span / count / 2, "healed"));
  });
  const cursor = frame.upright(-1, "cursor");
  svg.append(shape("path", { class: "total", d: `${total}V${floor}` }), shape("path", { class: "local", d: local }), cursor);

  const marked = drawMarkers(svg, frame, graph.findings.filter((finding) => finding.focus), xOf);
  const nodeAt = (event) => marked.get(event.target.closest(".marker")) ?? worst(columns[frame.partAt(event, count)], "error");
  svg.onpointermove = (event) => {
    const node = nodeAt(event);
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, xOf(node));
    const figures = `error ${node.text.error}, local ${node.text.local}`;
    svg.nextElementSibling.replaceChildren(element("b", {}, node.name), ` #${node.order} · ${node.op} · ${node.kinds.join(", ")} · ${figures}`);
  };
  svg.onclick = (event) => {
    if (!event.target.closest(".marker")) location.hash = nodeAt(event).address;
  };
}

// Markers stand side by side, so that each can be pointed at. Where room runs out, the gravest have it.
function drawMarkers(svg, frame, findings, xOf) {
  const shown = findings.slice(0, Math.floor(frame.span / MARKER_ROOM)).sort((a, b) => xOf(a.focus) - xOf(b.focus));
  let previous = -Infinity;
  const entries = shown.map((finding, place) => {
    const x = xOf(finding.focus);
    const last = MARGIN.left + frame.span - (shown.length - 1 - place) * MARKER_ROOM;
    const cx = (previous = Math.min(Math.max(x, previous + MARKER_ROOM), last));
    svg.append(shape("path", { class: `leader ${finding.kind}`, d: `M${cx},14L${x},${frame.top}V${frame.floor}` }));
    const title = shape("title", {}, `${finding.kind}: ${finding.focus.name}`);
    const dot = shape("circle", { cx, cy: 14, r: finding.fails ? 7.5 : 6 });
    return [shape("a", { class: `marker ${finding.kind}`, href: finding.focus.address }, title, dot), finding.focus];
  });
  svg.append(...entries.map(([marker]) => marker));
  return new Map(entries);
}

function drawSteps(svg, steps) {
  const frame = frameOf(svg, 10, steps.length, {
    title: "generated token",
    labelAt: (step) => step + 1,
  });
  if (!frame) return;
  const width = Math.min((0.8 * frame.span) / steps.length, 36);
  const bars = steps.map(({ size, state }, step) => {
    const y = Math.min(frame.yOf(size), frame.floor - 2);
    const own = Math.max(width, state === "right" ? 0 : 3);
    return shape("rect", { class: `step ${state}`, x: frame.xOf(step) - own / 2, y, width: own, height: frame.floor - y });
  });
  svg.append(...bars);
  svg.onpointermove = svg.onclick = (event) => {
    const step = frame.partAt(event, steps.length);
    const [reference, target] = steps[step].tokens;
    const chosen = reference === undefined ? "" : ` · the CPU chose id ${reference}, and the target ${target}`;
    svg.nextElementSibling.replaceChildren(element("b", {}, `token ${step + 1}`), ` · error ${steps[step].error}${chosen}`);
  };
}
