// Building blocks. Text enters the page only as text nodes.

const BATCH = 200; // of a long list, shown at each click

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const grouped = (count) => count.toLocaleString("en");
const badge = (kind) => element("span", { className: `badge ${kind}`, title: GLOSSARY.verdicts[kind] }, kind);
const caption = (...text) => element("p", { className: "caption" }, ...text);
const block = (title, ...children) => element("section", {}, element("h3", {}, title), ...children);

function copyButton(label, text) {
  const button = element("button", { className: "copy" }, label);
  copyOnClick(button, text);
  return button;
}

function copyOnClick(button, text) {
  button.onclick = () => {
    // navigator.clipboard does not exist on a page that a CI server hands out over plain HTTP.
    document.oncopy = (event) => {
      event.clipboardData.setData("text/plain", text());
      event.preventDefault();
    };
    button.dataset.result = document.execCommand("copy") ? "Copied" : "Refused";
    document.oncopy = null;
    setTimeout(() => delete button.dataset.result, 1500);
  };
}

function chip(node) {
  const about = element("small", {}, `${node.op} · ${node.verdict} · error ${node.text.error}`);
  return element("a", { className: `chip ${node.verdict}`, href: node.address }, node.name, about);
}

// Links to the first `limit` nodes, and a button for the rest.
function chips(nodes, limit) {
  const list = element("div", { className: "chips" });
  let shown = 0;
  const more = element("button", { className: "rest", onclick: () => extend(BATCH)[0].focus() });
  const extend = (count) => {
    const added = nodes.slice(shown, shown + count).map(chip);
    shown += added.length;
    more.textContent = `and ${grouped(nodes.length - shown)} more`;
    more.remove();
    list.append(...added, ...(shown < nodes.length ? [more] : []));
    return added;
  };
  extend(limit);
  return list;
}

// The names are copied as a list that JavaScript, Python and TOML all read.
function nodeList(nodes, limit, names = nodes.map((node) => node.name)) {
  const copy = names.length > 1 ? copyButton(`Copy ${grouped(names.length)} names`, () => JSON.stringify(names)) : copyButton("Copy name", () => names[0]);
  return element("div", { className: "node-list" }, chips(nodes, limit), copy);
}
