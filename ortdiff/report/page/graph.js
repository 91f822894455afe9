// One run's data, as nodes that know their neighbours and findings.

const FIGURES = ["atol", "rtol", "avg", "median", "error", "local"];
const CAUSES = ["fault", "boundary", "precision"];

class GraphNode {
  children = [];
  findings = [];
  groups = []; // of the budget

  constructor(row, order, prefix) {
    [this.name, this.op, this.shape, this.ranOn, this.verdict, this.texts, this.sizes, this.parents, this.healed, this.detail] = row;
    this.order = order;
    this.prefix = prefix;
  }

  get address() {
    return `#${this.prefix}node=${encodeURIComponent(this.name).replaceAll("%2F", "/")}`;
  }

  get text() {
    return Object.fromEntries(FIGURES.map((name, place) => [name, this.texts[place]]));
  }

  size(figure) {
    return this.sizes[FIGURES.indexOf(figure)];
  }

  // Its verdict is only the gravest of its findings.
  get kinds() {
    if (!this.findings.length && !this.groups.length) return [this.verdict];
    const isCause = CAUSES.includes(this.verdict);
    return [...new Set([this.verdict, ...(this.groups.length && !isCause ? ["costly"] : []), ...this.findings.map((finding) => finding.kind)])];
  }
}

function readGraph(article) {
  const data = JSON.parse(article.querySelector(".data").textContent);
  const prefix = article.dataset.address;
  const nodes = data.nodes.map((row, order) => new GraphNode(row, order, prefix));
  const at = (places) => places.map((order) => nodes[order]);
  for (const node of nodes) {
    node.parents = at(node.parents);
    for (const parent of node.parents) parent.children.push(node);
  }
  const findings = [...article.querySelectorAll(".finding")].map((card, place) => {
    const finding = { ...data.findings[place], card, address: `#${prefix}finding=${place + 1}` };
    finding.nodes = at(finding.nodes);
    for (const node of finding.nodes) node.findings.push(finding);
    const accused = finding.nodes.filter((node) => node.verdict === finding.kind);
    finding.focus = [...accused, ...finding.nodes].find((node) => node.detail?.heatMap) ?? accused[0] ?? finding.nodes[0];
    return finding;
  });
  const budget = data.budget.map((group) => ({ ...group, nodes: at(group.nodes) }));
  for (const group of budget) for (const node of group.nodes) node.groups.push(group);
  const changes = data.changes.map((change) => ({ ...change, nodes: at(change.nodes) }));
  return { nodes, findings, budget, changes, steps: data.steps, verdicts: data.verdicts };
}
