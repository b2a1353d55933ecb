const PAGE = 100; // rows are drawn only this many at a time
const MOST_POINTS = 1500;

function findings() {
  const finding = (each) => el("div", { class: "finding" },
    el("b", {}, each.title), el("span", { class: "quiet" }, ` \u2013 up to ${duration(each.saving_us)} of each ${each.phase} step`),
    el("p", {}, each.evidence), quiet(`Try: ${each.advice}`));
  const check = (each) => el("p", { class: each.status === "ok" ? "quiet" : each.status }, each.message);
  const passed = data.checks.filter((each) => each.status === "ok");
  return [
    el("h2", {}, "Findings"),
    ...(data.findings.length ? data.findings.map(finding) : [quiet("Nothing that we look for takes a large share of a step.")]),
    el("h2", {}, "Checks"),
    ...data.checks.filter((each) => each.status !== "ok").map(check),
    el("details", {}, el("summary", { class: "quiet" }, `${passed.length} passed`), passed.map(check)),
  ];
}

// Inserts the nodes' rows after `anchor`, and returns a function that removes them again.
function treeRows(anchor, nodes, depth, wall, opened, from = 0) {
  const undo = [];
  if (nodes.length > from + PAGE) {
    const click = () => { undo.push(treeRows(more, nodes, depth, wall, opened, from + PAGE)); more.remove(); };
    const more = el("tr", {}, el("td", { colspan: 6, style: `padding-left:${24 + 18 * depth}px` },
      el("button", { class: "quiet", click }, `Show more of the other ${nodes.length - from - PAGE}`)));
    anchor.after(more);
    undo.push(() => more.remove());
  }
  for (const [name, time, calls, weights, floor, bound, children] of nodes.slice(from, from + PAGE).reverse()) {
    let close = null;
    const toggle = () => {
      close = close ? close() : treeRows(row, children, depth + 1, wall, opened);
      label.setAttribute("aria-expanded", Boolean(close));
    };
    const label = children?.length ? el("button", { "aria-expanded": false, click: toggle }, name)
      : el("span", { class: children ? "childless" : "childless quiet" }, name);
    const share = `${(wall ? (100 * time) / wall : 0).toFixed(1)}%`;
    const row = el("tr", {},
      el("td", { style: `padding-left:${8 + 18 * depth}px`, title: `${name} ${weights ?? ""}` }, label, weights && el("span", { class: "quiet" }, ` ${weights}`)),
      cell(duration(time), "number"), el("td", { class: "number bar", style: `--share:${share}` }, share),
      cell(calls ? String(calls) : "", "number"), cell(duration(floor), "number"), cell(bound ?? ""));
    anchor.after(row);
    undo.push(() => { close?.(); row.remove(); });
    if (opened && time > 0.1 * wall && children?.some((child) => child[6])) toggle();
  }
  return () => undo.forEach((each) => each());
}

function tree(phase, label) {
  const anchor = el("tr", { hidden: "" });
  const body = el("tbody", { id: "tree" }, anchor);
  const folded = label === "Layers folded";
  treeRows(anchor, folded ? phase.folded : phase.model, 0, phase.wall_us, folded);
  const columns = [["Module or op", "auto"], ["Time", "90px", "number"], ["Share", "170px", "number"],
    ["Calls", "70px", "number"], ["Floor", "90px", "number"], ["Bound", "80px"]];
  return [table(columns, body)];
}

function opTable({ ops }) {
  const columns = [["op", "Op", "auto"], ["scope", "Scope", "auto"], ["category", "Category", "100px"],
    ["attributed_by", "Known from", "105px"], ["shape", "Shape", "140px"], ["per_step_us", "Time", "85px", duration],
    ["percent", "Share", "65px", (value) => (value == null ? "" : `${value.toFixed(1)}%`)],
    ["flops", "FLOPs", "70px", amount], ["bytes", "Bytes", "70px", amount]];
  const all = ops.op.map((_, row) => row);
  let texts, shown = PAGE, order = all, sortedBy = "per_step_us";
  const body = el("tbody", { id: "ops" }), count = el("span", { class: "quiet", id: "matches" });
  const more = el("button", { click: () => { shown += 2 * PAGE; draw(); } }, "Show more");
  const search = el("input", { type: "search", placeholder: "Search ops, scopes, shapes and source files", "aria-label": "Search ops", input: () => { shown = PAGE; draw(); } });
  function draw() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) texts ??= all.map((row) => ["op", "program", "scope", "category", "attributed_by", "shape", "source"].map((key) => ops[key][row]).join(" ").toLowerCase());
    const rows = words.length ? order.filter((row) => words.every((word) => texts[row].includes(word))) : order;
    count.textContent = `${rows.length.toLocaleString("en")} ops, ${duration(rows.reduce((sum, row) => sum + ops.per_step_us[row], 0))}`;
    more.hidden = rows.length <= shown;
    body.replaceChildren(...rows.slice(0, shown).map((row) => {
      const cells = columns.map(([key, , , format]) => (format ? cell(format(ops[key][row]), "number") : cell(ops[key][row])));
      cells[0].title = [ops.op[row], ops.program[row], ops.source[row]].join("\n");
      return el("tr", {}, cells);
    }));
  }
  const sort = (key, numeric) => () => {
    const values = ops[key];
    const compare = numeric ? (a, b) => (values[b] ?? -1) - (values[a] ?? -1) : (a, b) => (values[a] > values[b]) - (values[a] < values[b]);
    order = key === sortedBy ? [...order].reverse() : [...all].sort(compare);
    sortedBy = key;
    draw();
  };
  draw();
  const heads = columns.map(([key, name, width, format]) => [el("button", { click: sort(key, format) }, name), width, format && "number"]);
  return [el("h2", {}, "Ops"), el("div", { class: "controls" }, search, count), table(heads, body), el("div", { class: "controls" }, more)];
}

// An axis is {ticks, text, name, log}, and spans its ticks. `marks` gets the two scales.
function chart(id, across, up, marks) {
  const scale = ({ ticks, log }, from, to) => {
    const f = log ? Math.log10 : (value) => value;
    return (value) => from + ((to - from) * (f(value) - f(ticks[0]))) / (f(ticks.at(-1)) - f(ticks[0]));
  };
  const x = scale(across, 66, 540), y = scale(up, 270, 26);
  return el("svg", { id, viewBox: "0 0 560 312", role: "img", "aria-label": `${up.name} against ${across.name}` },
    across.ticks.map((tick) => el("text", { x: x(tick), y: 286, "text-anchor": "middle" }, across.text(tick))),
    up.ticks.flatMap((tick) => [el("line", { class: "grid", x1: 66, x2: 540, y1: y(tick), y2: y(tick) }),
      el("text", { x: 60, y: y(tick) + 4, "text-anchor": "end" }, up.text(tick))]),
    el("text", { x: 303, y: 306, "text-anchor": "middle" }, across.name), el("text", { x: 66, y: 12 }, up.name), marks(x, y));
}

function evenTicks(most, least = 0) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = Math.max([1, 2, 5, 10].map((each) => each * power).find((each) => 6 * each >= most), least);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

function decades(values) {
  const low = Math.floor(Math.log10(Math.min(...values))), high = Math.floor(Math.log10(Math.max(...values))) + 1;
  return Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
}

function stepChart(name, phase) {
  const steps = data.steps.filter((step) => step[0] === name);
  if (steps.length < 2) return null;
  const stride = Math.ceil(steps.length / MOST_POINTS), points = [];
  for (let at = 0; at < steps.length; at += stride) points.push(steps.slice(at, at + stride).reduce((a, b) => (b[3] > a[3] ? b : a)));
  const across = { ticks: evenTicks(Math.max(1, ...points.map((step) => step[1])), 1), text: String, name: "step" };
  const up = { ticks: evenTicks(Math.max(phase.floor_us, ...points.map((step) => step[3]))), text: duration, name: "time" };
  const marks = (x, y) => [
    phase.floor_us && el("line", { class: "roof", x1: 66, x2: 540, y1: y(phase.floor_us), y2: y(phase.floor_us) }),
    ...points.map(([, number, traced, wall]) => el("circle", { cx: x(number), cy: y(wall), r: 3, class: traced ? "traced" : "" }, el("title", {}, `step ${number}: ${duration(wall)}`)))];
  const note = `Traced steps are orange.${phase.floor_us ? " The dashed line is the floor." : ""}${stride > 1 ? ` Each point is the slowest of ${stride}.` : ""}`;
  return el("div", {}, el("h2", {}, "Step times"), chart("steps", across, up, marks), quiet(note));
}

function roofline(phase) {
  const points = phase.roofline.filter((point) => point[3] >= 0.002 * phase.wall_us)
    .map(([scope, flops, bytes, time]) => ({ scope, time, intensity: flops / bytes, rate: (1e6 * flops) / time })).sort((a, b) => b.time - a.time);
  if (!points.length) return el("div", {}, el("h2", {}, "Roofline"), quiet("No module's FLOPs and bytes are known."));
  const bandwidth = 1e9 * data.peaks?.bandwidth_gb_per_s, roofs = Object.entries(data.peaks?.tflops ?? {}).map(([type, rate]) => [type, 1e12 * rate]);
  const across = { ticks: decades([...points.map((point) => point.intensity), ...roofs.map(([, rate]) => rate / bandwidth)]), text: amount, name: "FLOPs for each byte moved", log: true };
  const left = across.ticks[0], right = across.ticks.at(-1);
  const up = { ticks: decades([...points.map((point) => point.rate), ...roofs.flatMap(([, rate]) => [rate, left * bandwidth])]), text: amount, name: "FLOP/s", log: true };
  const marks = (x, y) => [
    ...roofs.map(([, rate]) => el("polyline", { class: "roof", points: [x(left), y(left * bandwidth), x(rate / bandwidth), y(rate), x(right), y(rate)].join(" ") })),
    ...points.map(({ scope, time, intensity, rate }) => el("circle", { cx: x(intensity), cy: y(rate), r: 3 + 14 * Math.sqrt(time / phase.wall_us) },
      el("title", {}, `${scope}: ${duration(time)}, ${amount(rate)}FLOP/s, ${amount(rate / intensity)}B/s`)))];
  const peaks = data.peaks ? `Peaks: ${amount(bandwidth)}B/s; ${roofs.map(([type, rate]) => `${type} ${amount(rate)}FLOP/s`).join(", ")} (${data.peaks.source}).` : "The device's peaks are not known.";
  return el("div", {}, el("h2", {}, "Roofline"), chart("roofline", across, up, marks), quiet(`A circle is a module, sized by its time; point at it for its name. ${peaks}`));
}

function spans() {
  if (!data.spans.length) return [];
  const idle = data.spans.reduce((sum, span) => sum + span.device_idle_us, 0);
  const row = (span) => {
    const share = idle && span.device_idle_us != null ? `${((100 * span.device_idle_us) / idle).toFixed(1)}%` : "";
    return el("tr", {}, cell(span.name), cell(span.category), cell(String(span.count ?? ""), "number"),
      ["total_us", "self_us", "p50_us", "p99_us", "device_idle_us"].map((key) => cell(duration(span[key]), "number")),
      el("td", { class: "number bar", style: `--share:${share || "0%"}` }, share));
  };
  const columns = [["Span", "auto"], ["Category", "100px"], ...["Count", "Total", "Self", "Median", "p99", "Device idle"].map((name) => [name, "95px", "number"]), ["Share of idle", "130px", "number"]];
  const ranked = [...data.spans].sort((a, b) => b.device_idle_us - a.device_idle_us);
  return [el("h2", {}, "Host spans"),
    quiet(`Times are for the whole run.${idle ? ` While it was traced, a device was idle for ${duration(idle)}; each moment of that goes to the open span that started last.` : ""}`),
    table(columns, el("tbody", { id: "spans" }, ranked.map(row)))];
}

function phaseView(name) {
  const phase = data.phases[name];
  return [
    el("h2", {}, `Where ${name === "other" ? "the time" : `a ${name} step`} went: ${duration(phase.wall_us)}${phase.traced > 1 ? `, mean of ${phase.traced} traced` : ""}`),
    quiet(`By kind: ${phase.kinds}. Scopes known from: ${phase.evidence}.`),
    ...switcher(["Layers folded", "Every layer"], "Layers folded", (label) => tree(phase, label)),
    el("div", { class: "charts" }, stepChart(name, phase), roofline(phase)),
    ...opTable(phase),
  ];
}

main.append(cards(data.cards), ...findings());
if (data.first) main.append(...switcher(Object.keys(data.phases), data.first, phaseView, "phases"));
else main.append(...Array.from(new Set(data.steps.map((step) => step[0])), (name) => stepChart(name, { floor_us: 0 }) ?? ""));
main.append(...spans());
