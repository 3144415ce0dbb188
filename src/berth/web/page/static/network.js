// The trees of domains, such as blocks and racks, with their free room.

function networkView({ model, finds }) {
  const found = new Set(finds.domains);
  return model.trees.map((tree, at) => {
    const domains = tree.domains.filter((domain) => found.has(domain));
    const widest = domains.reduce((most, domain) => Math.max(most, domain.cards), 1);
    const row = (domain) => [
      h("div.branch", { style: `--depth:${finds.isOn ? 0 : domain.depth}` },
        domainLink(domain, finds.isOn), " ", h("small.muted", domain.level)),
      number(domain.nodes),
      number(domain.idle),
      domain.cards ? domainMeter(domain, widest) : muted("–"),
    ];
    const titles = ["Domain", "Nodes", "Idle nodes", "Cards"];
    return domains.length && section(tree.name, table(`domains-${at}`, titles, domains, row, 200));
  });
}

/** It leads to the domain's nodes. */
function domainLink({ path }, inFull) {
  const href = addressWith({ view: "nodes", search: `/${path}/` });
  return h("a.stop.name", { href }, inFull ? path : path.split("/").at(-1));
}

function domainMeter({ cards, free }, widest) {
  return h("div.meter", { style: `--colour:var(--c-other)` },
    h("div.bar", { style: `width:${Math.max((100 * cards) / widest, 10)}%` },
      h("i.used", { style: `width:${100 - (100 * free) / cards}%` })),
    h("p", h("b", number(Math.floor(free))), ` of ${number(cards)} free`));
}
