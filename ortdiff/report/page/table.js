// The table of nodes. Only the rows in view exist, so any number stays quick.

const ROWS_IN_VIEW = 18, SPARE_ROWS = 6;
const CONTROLS = [[".search", "value"], [".ops", "value"], [".kinds", "value"], [".differing", "checked"]];

const textColumn = (title, key) => ({
  title,
  className: key,
  rank: (node) => node[key],
  cell: (node) => element("td", { className: key, title: node[key] }, element("bdi", {}, node[key])),
});
const figureColumn = (title) => ({
  title,
  className: `number ${title}`,
  isFigure: true,
  rank: (node) => node.size(title),
  cell: (node) => element("td", { className: `number ${title}` }, node.text[title]),
});

class NodeTable {
  #drawn = new Map(); // the row that exists for a node
  #selected = null;

  // `kept` is an earlier `state`, and `onchange` is called whenever there is a new one.
  constructor(article, graph, kept, onchange) {
    this.find = (selector) => article.querySelector(selector);
    this.nodes = graph.nodes;
    this.viewport = this.find(".viewport");
    this.body = this.find(".nodes tbody");
    this.search = searchOf(this.nodes);
    this.#addColumns(graph.verdicts);
    this.ops = this.#offer(".ops", this.nodes.map((node) => node.op), (a, b) => a.localeCompare(b));
    this.#offer(".kinds", this.nodes.flatMap((node) => node.kinds), (a, b) => graph.verdicts.indexOf(a) - graph.verdicts.indexOf(b));
    this.find(".controls").oninput = () => this.#refresh();
    this.viewport.onscroll = () => this.#draw();
    this.body.onkeydown = (event) => this.#move(event);
    this.body.addEventListener("focusin", () => this.#draw());
    for (const [selector, property] of CONTROLS) if (kept) this.find(selector)[property] = kept[selector];
    this.#sort(this.columns[kept?.column ?? 0], kept?.direction ?? 1);
    this.onchange = onchange;
    new ResizeObserver(() => this.#draw()).observe(this.viewport);
  }

  get state() {
    const values = CONTROLS.map(([selector, property]) => [selector, this.find(selector)[property]]);
    return { ...Object.fromEntries(values), column: this.columns.indexOf(this.column), direction: this.direction };
  }

  // It depends on the window's width.
  get #rowHeight() {
    return parseFloat(getComputedStyle(this.viewport).getPropertyValue("--row"));
  }

  select(node) {
    this.#selected = node;
    const place = this.rows.indexOf(node);
    if (place >= 0) this.#reveal(place);
    this.#draw();
  }

  #addColumns(verdicts) {
    const gravest = (node) => Math.min(...node.kinds.map((kind) => verdicts.indexOf(kind)));
    const labels = (node) => element("td", { className: "labels", title: node.kinds.join(", ") }, ...node.kinds.map(badge));
    this.columns = [
      textColumn("#", "order"),
      textColumn("node", "name"),
      textColumn("op", "op"),
      { title: "verdict", className: "labels", rank: gravest, cell: labels },
      textColumn("shape", "shape"),
      ...FIGURES.map(figureColumn),
      textColumn("ran on", "ranOn"),
    ];
    for (const column of this.columns) {
      const properties = { className: column.className, title: GLOSSARY.columns[column.title] ?? "" };
      column.header = element("th", { ...properties, onclick: () => this.#turn(column) }, element("button", {}, column.title));
      this.find(".nodes thead tr").append(column.header);
    }
  }

  // Fills a menu with the values that occur, and returns how often each does.
  #offer(selector, values, order) {
    const counts = new Map();
    for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
    for (const value of [...counts.keys()].sort(order)) {
      this.find(selector).append(element("option", { value }, `${value} (${grouped(counts.get(value))})`));
    }
    return counts;
  }

  // The worst first, then the reverse, and then the graph's order again, whose own column may be hidden.
  #turn(column) {
    const first = column.isFigure ? -1 : 1;
    if (column !== this.column) this.#sort(column, first);
    else if (this.direction === first) this.#sort(column, -first);
    else this.#sort(this.columns[0], 1);
  }

  #sort(column, direction) {
    this.direction = direction;
    this.column = column;
    for (const other of this.columns) {
      other.header.ariaSort = other !== column ? null : this.direction > 0 ? "ascending" : "descending";
    }
    const ranks = this.nodes.map(column.rank);
    this.sorted = [...this.nodes].sort(({ order: a }, { order: b }) => this.direction * ((ranks[a] > ranks[b]) - (ranks[a] < ranks[b])));
    this.#refresh();
  }

  #refresh() {
    const search = this.find(".search").value.trim().toLowerCase();
    const isFound = this.search(search);
    const [op, kind, differing] = [this.find(".ops").value, this.find(".kinds").value, this.find(".differing").checked];
    this.rows = this.sorted.filter(
      (node) =>
        (!op || node.op === op) &&
        (!kind || node.kinds.includes(kind)) &&
        (!differing || node.size("error") > 0 || node.verdict !== "ok") &&
        isFound(node),
    );
    this.#suggestOp(search);
    this.find(".count").textContent = `${grouped(this.rows.length)} of ${grouped(this.nodes.length)}`;
    this.find(".nodes").ariaRowCount = this.rows.length + 1;
    this.body.style.height = `calc(${Math.max(this.rows.length, 1)} * var(--row))`;
    this.body.replaceChildren();
    this.#drawn.clear();
    this.viewport.scrollTop = 0;
    this.#draw();
    this.onchange?.();
  }

  // A search for "Conv" also finds ConvTranspose, and every node with "conv" in its name.
  #suggestOp(search) {
    const op = [...this.ops.keys()].find((name) => name.toLowerCase() === search);
    const button = this.find(".exact");
    button.hidden = !op || this.rows.every((node) => node.op === op);
    if (button.hidden) return;
    button.textContent = `Only the op ${op} (${grouped(this.ops.get(op))})`;
    button.onclick = () => {
      this.find(".search").value = "";
      this.find(".ops").value = op;
      this.find(".ops").focus();
      this.#refresh();
    };
  }

  // Rows stay as long as they are wanted. So do the focused one and those beside it, which Tab goes to.
  #draw() {
    const first = Math.floor(this.viewport.scrollTop / this.#rowHeight) - SPARE_ROWS;
    const focused = this.body.contains(document.activeElement) ? document.activeElement.place : undefined;
    const inView = Array.from({ length: ROWS_IN_VIEW + 2 * SPARE_ROWS }, (_, offset) => first + offset);
    const places = [...new Set([...inView, focused - 1, focused, focused + 1])].filter((place) => this.rows[place]).sort((a, b) => a - b);
    for (const [node, row] of this.#drawn) {
      if (places.includes(row.place)) continue;
      row.remove();
      this.#drawn.delete(node);
    }
    let previous = null;
    for (const place of places) {
      const node = this.rows[place];
      if (!this.#drawn.has(node)) {
        this.#drawn.set(node, this.#rowOf(node, place));
        this.body.insertBefore(this.#drawn.get(node), previous ? previous.nextSibling : this.body.firstChild);
      }
      previous = this.#drawn.get(node);
      previous.ariaSelected = node === this.#selected;
    }
  }

  #rowOf(node, place) {
    const onclick = () => {
      if (getSelection().isCollapsed) location.hash = node.address;
    };
    const properties = { place, tabIndex: 0, ariaRowIndex: place + 2, style: `top: calc(${place} * var(--row))`, onclick };
    return element("tr", properties, ...this.columns.map((column) => column.cell(node)));
  }

  #reveal(place) {
    const top = place * this.#rowHeight;
    const lowest = top + 2 * this.#rowHeight - this.viewport.clientHeight; // the titles take one row
    this.viewport.scrollTop = Math.min(Math.max(this.viewport.scrollTop, lowest), top);
  }

  #move(event) {
    if (event.altKey || event.metaKey || event.ctrlKey) return;
    const { place } = event.target;
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: ROWS_IN_VIEW - 2, PageUp: 2 - ROWS_IN_VIEW, End: Infinity, Home: -Infinity };
    if (event.key in steps) {
      const next = Math.min(Math.max(place + steps[event.key], 0), this.rows.length - 1);
      this.#reveal(next);
      this.#draw();
      this.#drawn.get(this.rows[next]).focus();
    } else if (event.key === "Enter" || event.key === " ") {
      location.hash = this.rows[place].address;
    } else if (event.key === "ArrowRight" && this.#selected) {
      document.getElementById("selected").focus();
    } else {
      return;
    }
    event.preventDefault();
  }
}
