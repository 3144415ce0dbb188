// The nodes: each card and core in the colour of the queue that holds it.

const MOST_TILES = 150;
const MOST_GROUPS = 24;
const MOST_DOTS = 10000;
const DOT_PIXELS = 12;

function nodesView(scene) {
  const { model, finds } = scene;
  if (!model.nodes.size) return empty("No nodes", "Nothing can be placed until there is one.");
  const [nodes, more] = some("nodes", finds.nodes, MOST_DOTS);
  const isDense = nodes.length > MOST_TILES;
  const paint = painter(scene, isDense);
  const draw = isDense ? nodeDot : nodeTile;
  const groups = groupedByHardware(nodes).map(([title, members]) => h(
    "section.group",
    h("h2.minor", title, muted(counted(members.length, "node")), groupRoom(members)),
    h(isDense ? "div.dots" : "div.tiles", members.map((node, at) => draw(node, paint, at))),
  ));
  return [gauges(finds.nodes, paint), legend(scene, isDense), h("div.groups", groups), more];
}

function hardwareOf(node) {
  const banks = node.banks.map((bank) => `${sum(bank.cards, (card) => card.size)} × ${bank.name}`);
  return node.isPool ? "Devices that several nodes reach" : banks.join(" + ") || "CPUs only";
}

/** Those with the most cards first. */
function groupedByHardware(nodes) {
  const groups = [...Map.groupBy(nodes, hardwareOf)];
  const weight = ([, members]) => members[0].room.total * members.length;
  groups.sort((a, b) => weight(b) - weight(a) || naturally(a[0], b[0]));
  const rest = groups.splice(MOST_GROUPS).flatMap(([, members]) => members);
  return rest.length ? [...groups, ["Other hardware", rest]] : groups;
}

function groupRoom(nodes) {
  const [total, free, stranded] = ["total", "free", "stranded"].map((key) => sum(nodes, (n) => n.room[key]));
  return total && muted(`${counted(free, "card")} free`, stranded && `, ${number(stranded)} stranded`);
}

/** By colour, how much is taken. */
function takenOfCards(cards, paint, totals = new Map()) {
  for (const card of cards) for (const part of card.parts) add(totals, paint(part.pod), part.taken);
  return totals;
}

function takenOfStock(pods, resource, paint, totals = new Map()) {
  for (const pod of pods) add(totals, paint(pod), pod.amounts[resource] ?? 0);
  return totals;
}

/** A background of the totals side by side, out of `whole`. The rest shows through. */
function stripes(totals, whole, direction = "right") {
  let edge = 0;
  const stops = [...totals].sort().filter(([, taken]) => taken).map(([colour, taken]) => {
    edge += (100 * taken) / (whole || 1);
    return `${colour} 0 ${edge.toFixed(1)}%,`;
  });
  return `linear-gradient(to ${direction},${stops.join("")}#0000 0 100%)`;
}

const filled = (fill, isStranded) => `background-image:${fill}${isStranded ? ",var(--hatch)" : ""}`;

function gauges(nodes, paint) {
  const ofCards = (title, cards) => gauge(title, capacity(cards), takenOfCards(cards, paint), number);
  const ofStock = (title, resource) => gauge(
    title,
    capacity(nodes.map((node) => stockOf(node, resource))),
    nodes.reduce((totals, node) => takenOfStock(node.pods, resource, paint, totals), new Map()),
    (value) => amount(resource, value),
  );
  return h("div.gauges",
    ofCards("Cards", nodes.flatMap((node) => node.cards)),
    ofStock("CPUs", "cpu"),
    ofStock("Memory", "memory"),
    ofCards("Other devices", nodes.flatMap((node) => cardsOf(node, false))));
}

function gauge(title, { total, free, stranded, why }, totals, format) {
  const causes = [...why].map(([cause, lost]) => `${format(lost)}: ${cause}`).join("\n");
  return total && h("div.gauge", { "data-gauge": title },
    h("h2.minor", title, muted(`${percent(1 - (free + stranded) / total)} used`)),
    h("p", h("b", format(free)), ` free of ${format(total)}`,
      stranded && h("a.lost", { href: addressWith({ search: "stranded" }), title: causes },
        `${format(stranded)} stranded`)),
    h("div.bar", { style: filled(stripes(totals, total)) },
      stranded && h("i.hatched", { style: `width:${(100 * stranded) / total}%` })));
}

function legend(scene, isDense) {
  const { model, palette } = scene;
  const key = (mark, title) => h("span", mark, title);
  const has = (test) => model.pods.some((pod) => HAS_ROOM.has(pod.state) && test(pod));
  return h("div.legend",
    palette.legend.map((path) => queueLink(scene, path)),
    palette.hasOthers && key(swatch("var(--c-other)"), "other queues"),
    has((pod) => !pod.queue) && key(swatch("var(--unqueued)"), "in no queue"),
    key(swatch("var(--free)"), "free"),
    key(isDense ? swatch("var(--stranded)") : h("i.swatch.hatched"), "stranded"),
    !isDense && scene.finds.nodes.some((node) => node.cores?.reserved) && key(swatch("var(--reserved)"), "reserved"),
    !isDense && model.kind !== "replay" && has(isNew) && key(h("i.swatch.card.new"), model.kind === "cluster" ? "not yet bound" : "newly placed"),
    isDense && h("p", "A square is a node's cards, or else its CPUs, in the colour of its largest queue. ",
      `Search for ${MOST_TILES} nodes or fewer to see each card and core.`));
}

/** Its cards or else its CPUs, as a level. Borders are far quicker to draw than backgrounds. */
function nodeDot(node, paint, at) {
  const hasCards = node.room.total > 0;
  const { total, free, stranded } = hasCards ? node.room : capacity([stockOf(node, "cpu")]);
  const totals = hasCards ? takenOfCards(node.cards, paint) : takenOfStock(node.pods, "cpu", paint);
  let [colour, most] = [FADED, 0];
  totals.forEach((taken, each) => {
    if (each !== FADED && taken > most) [colour, most] = [each, taken];
  });
  if (colour === FADED && node.pods.length) colour = node.pods.map(paint).find((each) => each !== FADED) ?? FADED;
  const lost = Math.round((DOT_PIXELS * stranded) / (total || 1));
  const spare = Math.ceil((DOT_PIXELS * free) / (total || 1));
  const used = total ? Math.max(DOT_PIXELS - lost - spare, free + stranded < total ? 1 : 0) : 0;
  const dot = document.createElement("a");
  dot.href = addressOf("node", node.name);
  dot.className = node.notes.length ? "stop amiss" : "stop";
  dot.tabIndex = at ? -1 : 0;
  dot.title = `${node.name}: ${hasCards ? `${Math.round(free * 10) / 10} cards` : `${free / 1000} CPUs`} free`;
  dot.style.cssText = `color:${colour};border-width:${Math.min(lost, DOT_PIXELS - used)}px 0 ${used}px`;
  if (isChosen("node", node.name)) dot.setAttribute("aria-current", "true");
  return dot;
}

/** Tab reaches one node of each group, and the arrow keys the others. */
function nodeTile(node, paint, at) {
  const attributes = {
    href: addressOf("node", node.name),
    "aria-current": isChosen("node", node.name) && "true",
    tabindex: at ? -1 : 0,
    class: node.notes.length && "amiss",
  };
  return h("a.tile.stop", attributes,
    h("div.title", h("b", node.name), h("span", { title: node.notes.join("\n") }, node.notes[0] ?? node.zone)),
    nodeBody(node, paint));
}

function nodeBody(node, paint) {
  return [
    node.banks.map((bank) => h("div.cards", { class: !bank.isAccelerator && "minor" },
      bank.cards.map((card) => cardCell(card, paint)))),
    node.cores && coreGrid(node, paint),
    !node.isPool && h("div.stocks", stockBar(node, "cpu", "CPU", paint), stockBar(node, "memory", "Mem", paint)),
  ];
}

const isNew = (pod) => pod?.state === "placed" || pod?.state === "kept";

function holderName(pod) {
  return pod ? podKey(pod) : "an unknown holder";
}

function cardCell(card, paint) {
  const lines = [
    card.name,
    ...card.parts.map(({ pod, taken }) => holderName(pod) + (taken < 1 ? `: ${percent(taken)}` : "")),
    card.free && (card.stranded ? `stranded: ${card.stranded}` : "free"),
  ];
  const isHeap = card.size > 1;
  return h("i.card", {
    title: lines.filter(Boolean).join("\n"),
    class: card.parts.some(({ pod }) => isNew(pod)) && "new",
    style: filled(stripes(takenOfCards([card], paint), card.size, isHeap ? "right" : "top"), card.stranded),
  });
}

/** A block for each NUMA node, and in it a column for each core. */
function coreGrid({ cores }, paint) {
  const colours = new Map(cpusOf(cores.reserved).map((cpu) => [cpu, ["var(--reserved)", "reserved"]]));
  for (const { pod, cpus } of cores.pinned) {
    for (const cpu of cpusOf(cpus)) colours.set(cpu, [paint(pod), holderName(pod)]);
  }
  const cell = (threads) => h("i", {
    title: threads.map((cpu) => `CPU ${cpu}: ${colours.get(cpu)?.[1] ?? "not pinned"}`).join("\n"),
    style: filled(`linear-gradient(${threads.map((cpu, at) => (
      `${colours.get(cpu)?.[0] ?? "#0000"} 0 ${(100 * (at + 1)) / threads.length}%`
    ))})`),
  });
  return h("div.cores", cores.layout.map((numa) => h("div", numa.map(cell))));
}

function stockBar(node, resource, title, paint) {
  const { size, free, stranded } = stockOf(node, resource);
  return [
    muted(title),
    h("div.bar", { style: filled(stripes(takenOfStock(node.pods, resource, paint), size), stranded) }),
    h("span", { class: stranded && free ? "trouble" : "muted" }, `${amount(resource, free)} left`),
  ];
}
