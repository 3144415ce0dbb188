// What is taken off nodes: evictions, and a plan's drains and moves.

function changesView(scene) {
  const { model, finds } = scene;
  const moves = Map.groupBy(finds.moves, (each) => each.isDone);
  const nodeLink = (name) => name && link("node", name);
  const evictionCells = ({ pod, node, by, why }) => [podLink(scene, pod), nodeLink(node), by && podLink(scene, by), why];
  const moveCells = ({ pod, node, to, purpose }) => (
    [podLink(scene, pod), nodeLink(node), nodeLink(to) ?? h("span.trouble", "finds no node"), purpose]);
  const list = (title, id, titles, rows, cells) => (
    rows?.length && section([title, muted(number(rows.length))], table(id, titles, rows, cells)));
  return [
    list("Evicted", "evictions", ["Pod", "Node", "For", "Why"], finds.evictions, evictionCells),
    list("Moved", "moved", ["Pod", "From", "To", "Purpose"], moves.get(true), moveCells),
    list("Moves that are proposed", "proposed", ["Pod", "From", "To", "Purpose"], moves.get(false), moveCells),
    model.seeksMoves && !model.moves.length && section("Moves", h("p.muted", "None were found.")),
  ];
}

function changesOn(scene, { name }) {
  const { evictions, moves } = scene.model;
  const list = (title, rows, describe) => {
    const [shown, more] = some(`${title} ${name}`, rows, 30);
    const row = (each) => h("li", podLink(scene, each.pod), h("p.muted", describe(each)));
    return rows.length && section([title, muted(number(rows.length))], h("ul.digest.tight", shown.map(row)), more);
  };
  return [
    list("Evicted from here", evictions.filter((each) => each.node === name), ({ by, why }) => (by ? `for ${by}` : why)),
    list("Moves", moves.filter((each) => [each.node, each.to].includes(name)), ({ node, to, isDone }) => (
      `${isDone ? "" : "proposed: "}from ${node} to ${to ?? "no node"}`)),
  ];
}

/** Above every view, since all of them show the cluster as the plan leaves it. */
function outcome({ outcome: verdict, moves }) {
  const counts = Map.groupBy(moves, (each) => each.isDone);
  const mention = (rows, words) => rows && [" ", h("a", { href: addressWith({ view: "changes" }) }, words(rows.length))];
  return h("div", verdict && h("p.outcome", h("b", "After the plan. "), verdict,
    mention(counts.get(true), (count) => `${counted(count, "pod")} drained or moved.`),
    mention(counts.get(false), (count) => `${counted(count, "move")} proposed.`)));
}
