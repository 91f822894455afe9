// One node, closely: its findings, facts and neighbours.

const MAX_NEIGHBOURS = 4;

function inspect(node, close) {
  const { heatMap, histogram, worst } = node.detail ?? {};
  return [
    titleOf(node.name, close, copyButton("Copy name", () => node.name)),
    caption(badge(node.verdict), " ", GLOSSARY.verdicts[node.verdict]),
    ...(node.groups.length ? [block("In the error budget", ...node.groups.map(shareOf))] : []),
    ...(node.findings.length ? [block("Its findings", ...node.findings.map(mentionOf))] : []),
    ...(heatMap ? [heatMapOf(heatMap)] : []),
    factsOf(node),
    ...(heatMap ? [worstOf(worst), histogramOf(histogram)] : []),
    neighbours("Reads from", node.parents, "It reads only inputs and weights."),
    neighbours("Read by", node.children, "No node reads it."),
  ];
}

function titleOf(name, close, ...buttons) {
  return element("header", {}, element("h2", {}, name), ...buttons, element("button", { className: "close", onclick: close }, "Close"));
}

function mentionOf(finding) {
  const sentences = [...finding.card.querySelectorAll(".said > p")].map((line) => line.cloneNode(true));
  const link = element("a", { href: finding.address }, finding.rule || "the finding");
  return element("div", { className: `mention ${finding.kind}` }, element("p", {}, badge(finding.kind), " ", link), ...sentences);
}

function shareOf({ nodes, share }) {
  const others = nodes.length > 1 ? ` and the ${nodes.length > 2 ? `${grouped(nodes.length - 1)} others` : "other"} of its group are` : " is";
  return element("p", { className: "share" }, `${share} of the outputs' error goes when this node${others} made exact.`);
}

function neighbours(title, nodes, otherwise) {
  const worstFirst = [...nodes].sort((a, b) => b.size("error") - a.size("error"));
  return block(title, nodes.length ? chips(worstFirst, MAX_NEIGHBOURS) : caption(otherwise));
}

function factsOf(node) {
  const facts = node.detail?.facts ?? [["op", `${node.op}, ran on: ${node.ranOn}`], ["shape", node.shape]];
  const hasFigures = facts.some(([label]) => label === "figures");
  const figures = hasFigures ? [] : FIGURES.map((name) => [name, node.text[name]]);
  const entries = [...facts, ...figures].flatMap(([label, text]) => [
    element("dt", { title: (!hasFigures && GLOSSARY.columns[label]) || "" }, label),
    element("dd", { className: label === "where" ? "where" : "" }, text),
  ]);
  const advice = hasFigures ? [] : [caption("Run ortdiff with --node and this name for its ranges, worst elements and heat map.")];
  return block(`Node #${node.order}`, element("dl", { className: "facts" }, ...entries), ...advice);
}

function worstOf(worst) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((text, column) => element(tag, { className: column ? "number" : "" }, text)));
  const table = element("table", {}, row("th", ["index", "CPU", "target", "ULP"]), ...worst.map((cells) => row("td", cells)));
  const meaning = caption("ULP: how many steps of the tensor's type lie between the two values.");
  return block("Worst elements", element("div", { className: "scroller" }, table), meaning);
}
