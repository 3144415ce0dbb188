// A replay's runs, or the queues' use, side by side: plots, and their figures.

const PLOT = { width: 460, height: 270, left: 58, right: 22, top: 12, bottom: 42 };
const DASHES = ["", "7 3", "2 3"];
const TIME_STEPS = [1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const AXIS_FORMATS = { time: duration, share: percent, count: number };

const runColour = (at) => `var(--c${at % COLOURS})`;

const replayView = ({ model }) => sideBySide(model.comparison, true);
const usageView = ({ model }) => sideBySide(model.usage);

function sideBySide({ runs, figures, plots, rankings }, isRanked) {
  const keyed = (run, at) => h("span", swatch(runColour(at)), run);
  const titles = [...new Set(figures.flatMap(Object.keys))];
  const cell = (title) => (run, at) => {
    const ranking = Object.hasOwn(rankings, title) && rankings[title];
    const text = run[title] ?? "–";
    if (!ranking) return text;
    return ranking.best.includes(at) ? [h("b", text), " ", badge("best")] : [text, muted(` (${ranking.differences[at]})`)];
  };
  return [
    isRanked && runs.length > 1 && h("p.outcome", winner(runs, Object.values(rankings))),
    h("div.legend", runs.map(keyed)),
    h("div.plots", plots.map((each) => plot(each, runs))),
    table("figures", ["Figure", ...runs], titles, (title) => [title, ...figures.map(cell(title))]),
  ];
}

function winner(runs, rankings) {
  if (!rankings.length) return "The runs do not differ in any figure.";
  const wins = runs.map((_, at) => rankings.filter((each) => each.best.includes(at)).length);
  const most = Math.max(...wins);
  const leaders = runs.filter((_, at) => wins[at] === most);
  return [h("b", leaders.join("; ")), `: best in ${most} of the ${counted(rankings.length, "figure")} where the runs differ.`];
}

/** Round values from zero to at least `most`. */
function ticks(kind, most) {
  const least = Math.max(most, kind === "count" || kind === "time" ? 5 : 0.05) / 5;
  const unit = kind === "time" ? 86400 : 1;
  const power = 10 ** Math.floor(Math.log10(Math.max(least / unit, kind === "time" ? 1 : 0)));
  const steps = [...(kind === "time" ? TIME_STEPS : []), ...[1, 2, 5, 10].map((n) => n * power * unit)];
  const step = steps.find((each) => each >= least * 0.999);
  return Array.from({ length: Math.max(Math.ceil(most / step - 1e-6), 1) + 1 }, (_, at) => at * step);
}

function plot({ title, x, y, xTitle, lines }, runs) {
  const { width, height, left, right, top, bottom } = PLOT;
  const most = (axis) => Math.max(0, ...lines.flat().map((point) => point[axis]));
  const xEnd = most(0) || 1;
  const [xTicks, yTicks] = [ticks(x, xEnd).filter((tick) => tick <= xEnd * 1.001), ticks(y, most(1))];
  const across = (value) => left + (value / xEnd) * (width - left - right);
  const up = (value) => height - bottom - (value / yTicks.at(-1)) * (height - top - bottom);
  const curve = (points, at) => h("path", {
    d: points.map(([a, b], index) => `${index ? "L" : "M"}${across(a).toFixed(1)} ${up(b).toFixed(1)}`).join(""),
    style: `stroke:${runColour(at)}`,
    "stroke-dasharray": DASHES[Math.floor(at / 3) % DASHES.length],
    "data-run": runs[at],
  });
  return h("figure", h("h2.minor", title), h("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    yTicks.map((tick) => [
      h("line", { x1: left, x2: width - right, y1: up(tick), y2: up(tick) }),
      h("text", { x: left - 8, y: up(tick) + 4, "text-anchor": "end" }, AXIS_FORMATS[y](tick)),
    ]),
    xTicks.map((tick) => h("text", { x: across(tick), y: height - bottom + 17, "text-anchor": "middle" }, AXIS_FORMATS[x](tick))),
    h("text", { x: across(xEnd / 2), y: height - 4, "text-anchor": "middle" }, xTitle),
    lines.map(curve)));
}
