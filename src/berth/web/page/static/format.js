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

/** By resource, its title and its unit. They come with each picture. */
let resources = new Map();
const titleOf = (name) => resources.get(name)?.[0] ?? name;
const unitOf = (name) => resources.get(name)?.[1] ?? { cpu: "thousandths", memory: "bytes" }[name];

function amount(name, value) {
  const unit = unitOf(name);
  if (unit === "thousandths") return FINE_NUMBER.format(value / 1000);
  if (unit === "percent") return `${number(value)}%`;
  if (unit === "MiB" && value < 100000) return `${number(value)} MiB`;
  if (!["bytes", "MiB"].includes(unit) || !value) return number(value);
  const bytes = unit === "MiB" ? value * 2 ** 20 : value;
  const power = Math.min(Math.floor(Math.log2(bytes) / 10), BYTE_UNITS.length - 1);
  return `${number(bytes / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

/** Devices first, as they are what is scarce. Pod slots are left out. */
function inOrder(names) {
  const rank = (name) => ["cpu", "memory"].indexOf(name);
  return [...new Set(names)]
    .filter((name) => name !== "pods")
    .sort((a, b) => rank(a) - rank(b) || naturally(a, b));
}

/** Beside its memory, a count of cards is one of shares. */
function amounts(all) {
  const names = inOrder(Object.keys(all)).filter((name) => all[name]);
  const titles = names.map((name) => titleOf(name).replace(/ \(.*\)$/, ""));
  const one = (name, at) => {
    const [title, figure] = [titles[at], amount(name, all[name])];
    if (name === "memory") return figure;
    if (titles.includes(`${title} memory`)) return counted(all[name], `${title} share`);
    return `${figure} ${titles.indexOf(title) === titles.lastIndexOf(title) ? title : titleOf(name)}`;
  };
  return names.map(one).join(" · ");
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
