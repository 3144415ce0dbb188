// Numbers, amounts and times, for people to read.

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const FINE_NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const TIME_UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

const number = (value) => NUMBER.format(value);
const percent = (share) => `${number(100 * share)}%`;
const counted = (count, noun) => `${number(count)} ${noun}${number(count) === "1" ? "" : "s"}`;
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

function amount(name, value) {
  const [resource] = name.split(" on nodes with ");
  if (["cpu", "GPU"].includes(resource)) return (value < 1000 ? FINE_NUMBER : NUMBER).format(value / 1000);
  if (!/^(memory$|ephemeral-storage$|hugepages-)/.test(resource) || !value) return number(value);
  const power = Math.min(Math.floor(Math.log2(value) / 10), BYTE_UNITS.length - 1);
  return `${number(value / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

/** `gpu` for `nvidia.com/gpu`, and `gpu.nvidia.com` for the devices of that class. */
function shortName(resource) {
  return resource.replace(/\.deviceclass\.resource\.k8s\.io\/devices$/, "").replace(/\S*\//g, "");
}

/** Devices first, as they are what is scarce. Pod slots are left out. */
function inOrder(resources) {
  const rank = (name) => ["cpu", "memory"].indexOf(name);
  return [...new Set(resources)]
    .filter((name) => name !== "pods")
    .sort((a, b) => rank(a) - rank(b) || naturally(a, b));
}

function amounts(all) {
  const one = (name) => `${amount(name, all[name])}${name === "memory" ? "" : ` ${shortName(name)}`}`;
  return inOrder(Object.keys(all)).filter((name) => all[name]).map(one).join(" · ");
}

function duration(seconds) {
  let left = Math.max(Math.round(seconds), 0);
  const parts = [];
  for (const [unit, length] of TIME_UNITS) {
    const count = Math.floor(left / length);
    left %= length;
    if (count || parts.length) parts.push(count ? count + unit : "");
  }
  return parts.slice(0, 2).join(" ").trim() || "0s";
}

function clock(time, now) {
  const date = new Date(time * 1000);
  const isToday = date.toDateString() === new Date(now * 1000).toDateString();
  const day = isToday ? "" : `${date.toLocaleDateString([], { month: "short", day: "numeric" })} `;
  return day + date.toLocaleTimeString([], { hourCycle: "h23" });
}

/** The numbers in a list such as `0-3,8`. */
function cpusOf(list) {
  return list.split(",").filter(Boolean).flatMap((span) => {
    const [first, last = first] = span.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
  });
}
