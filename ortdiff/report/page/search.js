// What the search box finds: words, and the patterns and lists of names that the page prints.

const PRINTED_COUNT = / and [\d,]+ others?| \([\d,]+ (nodes|times)\)/g;

// Returns a function of the text, in lower case, which returns a test for a node.
function searchOf(nodes) {
  const names = nodes.map((node) => node.name.toLowerCase());
  const words = nodes.map((node) => {
    const rules = node.findings.map((finding) => finding.rule);
    return [node.name, node.op, node.ranOn, ...node.kinds, ...rules].join(" ").toLowerCase();
  });

  // In a printed pattern, * is a layer's number. Read as any text, it would take in other nodes too.
  function testOf(term) {
    const parts = term.split(/[*…]/);
    if (parts.length === 1) return ({ order }) => words[order].includes(term);
    const role = new RegExp(`^${parts.map((part) => part.replace(/\W/g, "\\$&")).join("\\d+")}$`);
    if (names.some((name) => role.test(name))) return ({ order }) => role.test(names[order]);
    return ({ order }) => holdsInOrder(words[order], parts);
  }

  function allOf(text) {
    const tests = text.split(/:?\s+/).map(testOf);
    return (node) => tests.every((test) => test(node));
  }

  return (text) => {
    const whole = allOf(text);
    if (nodes.some(whole)) return whole;
    const listed = text.replace(PRINTED_COUNT, "").split(/, | → /).map(allOf);
    return (node) => listed.some((test) => test(node));
  };
}

function holdsInOrder(text, parts) {
  let end = 0;
  return parts.every((part) => {
    const start = text.indexOf(part, end);
    end = start + part.length;
    return start >= 0;
  });
}
