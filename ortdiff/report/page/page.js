// The address says what is shown: `#node=NAME` or `#finding=2`, after `run=3&` where there are several runs.

const panel = document.getElementById("selected");
const articles = [...document.querySelectorAll(".run")];
const runs = new Map(); // those that have been shown; the others cost nothing
const tables = history.state ?? []; // how each run's table is filtered and sorted
let opener = null; // what gets the focus back when the panel closes

function start(article) {
  const graph = readGraph(article);
  for (const { card, nodes, focus } of graph.findings) {
    // The names keep their order, unless that would hide the node that has the heat map.
    const listed = nodes.indexOf(focus) < 3 ? nodes : [focus, ...nodes.filter((node) => node !== focus)];
    if (focus) card.querySelector(".more").append(nodeList(listed, 3));
  }
  for (const entry of article.querySelectorAll(".entry")) {
    const { nodes } = graph.budget[entry.dataset.entry];
    if (nodes.length) entry.append(nodeList(nodes, 6));
  }
  article.querySelectorAll(".change").forEach((entry, place) => {
    const { nodes, names } = graph.changes[place];
    if (names.length) entry.append(nodeList(nodes, 6, names));
  });
  for (const button of article.querySelectorAll(".code .copy")) copyOnClick(button, () => button.previousSibling.textContent);
  const [depth, steps] = [".depth", ".steps"].map((selector) => article.querySelector(selector));
  new ResizeObserver(() => {
    if (depth) drawDepth(depth, graph);
    if (steps) drawSteps(steps, graph.steps);
  }).observe(depth ?? article);
  return { graph, table: new NodeTable(article, graph, tables[articles.indexOf(article)], remember) };
}

// In the history's entry, where Back and a reload find it.
function remember() {
  for (const [article, run] of runs) tables[articles.indexOf(article)] = run.table.state;
  history.replaceState(tables, "");
}

function showRun(number) {
  const article = articles[number] ?? articles[document.getElementById("matrix")?.dataset.first ?? 0];
  for (const other of articles) other.hidden = other !== article;
  for (const row of document.querySelectorAll("#matrix tbody tr")) row.ariaCurrent = articles[row.dataset.run] === article;
  if (!runs.has(article) && article.querySelector(".data")) runs.set(article, start(article));
  return article;
}

function readingPlace() {
  const isAbove = (part, limit) => part.getBoundingClientRect().top < limit;
  if (opener?.matches(".run *") && !isAbove(opener, 0) && isAbove(opener, innerHeight)) return opener;
  const sections = [...document.querySelectorAll(".run:not([hidden]) > section")];
  return scrollY ? sections.findLast((section) => isAbove(section, innerHeight / 2)) : null;
}

function showPanel(parts) {
  const hadFocus = panel.contains(document.activeElement);
  if (!hadFocus) opener = document.activeElement;
  const anchor = readingPlace(); // the panel takes its room from the page, which must not move under the reader
  const top = anchor?.getBoundingClientRect().top;
  panel.replaceChildren(...parts);
  panel.hidden = !parts.length;
  panel.scrollTop = 0;
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
  const staysInTable = opener?.matches(".nodes tr") && panel.getBoundingClientRect().left > 0;
  if (!panel.hidden && (hadFocus || !staysInTable)) panel.focus();
  else if (hadFocus) opener?.focus({ preventScroll: true });
}

function closePanel() {
  const { address } = articles.find((article) => !article.hidden).dataset;
  history.pushState(null, "", `#${address.slice(0, -1)}`); // unlike a link to "#", this does not scroll
  follow({ scrolls: false });
}

function follow({ scrolls }) {
  const asked = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  const article = showRun(asked.get("run") - 1);
  const run = runs.get(article);
  const name = asked.get("node");
  const node = run?.graph.nodes.find((each) => each.name === name);
  const unknown = () => [titleOf(name, closePanel), caption("This report has no node of that name.")];
  showPanel(node ? inspect(node, closePanel) : name === null ? [] : unknown());
  run?.table.select(node);

  const card = run?.graph.findings[asked.get("finding") - 1]?.card;
  card?.closest("details")?.setAttribute("open", "");
  const wanted = card ?? (scrolls && name === null && asked.has("run") ? article : null);
  wanted?.focus({ preventScroll: true });
  wanted?.scrollIntoView();
  remember();
}

for (const row of document.querySelectorAll("#matrix tbody tr")) {
  row.addEventListener("click", (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) row.querySelector("a").click();
  });
}
// A link to where the address already is changes nothing, and should still lead there.
addEventListener("click", (event) => {
  if (event.target.closest("a")?.getAttribute("href") === location.hash) follow({ scrolls: true });
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !panel.hidden) closePanel();
});
addEventListener("hashchange", () => follow({ scrolls: panel.hidden }));
follow({ scrolls: true });
