// The keyboard. Everything is also a link or a button, which Tab and Enter reach.

const KEYS = [
  ["/", "Search; Enter opens what has that name, or else the first match"],
  ["1 … 9", "Go to a view"],
  ["j, k, arrows", "Move among nodes or rows"],
  ["Enter", "Open"],
  ["Arrows, Page Down", "Scroll the panel, once it is open"],
  ["Esc", "Close the panel, then clear the search"],
  ["t", "Light or dark"],
  ["?", "These keys"],
];

const stops = () => [...byId("view").querySelectorAll(".stop")];

function step(by) {
  const all = stops();
  const at = all.indexOf(document.activeElement);
  (at < 0 ? byId("view").querySelector(".stop[aria-current]") ?? all[0] : all[at + by])?.focus();
}

/** To the nearest stop in the next line above or below. */
function stepLine(by) {
  const all = stops();
  const from = document.activeElement.getBoundingClientRect();
  let best;
  for (let at = all.indexOf(document.activeElement) + by; all[at]; at += by) {
    const { top, left } = all[at].getBoundingClientRect();
    if (Math.abs(top - from.top) < 4) continue;
    if (best && Math.abs(top - best.top) >= 4) break;
    const distance = Math.abs(left - from.left);
    if (!best || distance < best.distance) best = { stop: all[at], top, distance };
  }
  best?.stop.focus();
}

function escape() {
  if (here.kind) {
    (byId("view").querySelector(".stop[aria-current]") ?? byId("view")).focus();
    location.hash = addressOf();
  } else if (here.search) {
    location.hash = addressWith({ search: "" });
  }
}

function commandFor({ key, target }) {
  if (byId("help").open) return null;
  if (target.id === "search") {
    const first = () => stops()[0];
    return {
      Enter() {
        render();
        const exact = source.model && addressOfNamed(source.model, here.search, here.view);
        if (exact) location.hash = exact;
        else first()?.click();
      },
      ArrowDown: () => first()?.focus(),
      Escape: () => (search(""), byId("view").focus()),
    }[key];
  }
  if (target.matches("input")) return null;
  if (/^[1-9]$/.test(key)) return () => byId("tabs").children[key - 1]?.click();
  const arrows = target.matches("#view .stop") && {
    ArrowLeft: () => step(-1),
    ArrowRight: () => step(1),
    ArrowUp: () => stepLine(-1),
    ArrowDown: () => stepLine(1),
  };
  return {
    "/": () => byId("search").select(),
    "?": ACTIONS.help,
    t: ACTIONS.theme,
    j: () => step(1),
    k: () => step(-1),
    Escape: escape,
    ...arrows,
  }[key];
}

function onKey(event) {
  const command = !(event.ctrlKey || event.metaKey || event.altKey) && commandFor(event);
  if (command) {
    event.preventDefault();
    command();
  }
}
