function section([title, header, rows]) {
  const kind = (column) => (column && header.length > 3 ? "number" : "");
  const sign = (text, column) => (column === 1 && kind(column) ? { "+": " slower", "-": " faster" }[text[0]] ?? "" : "");
  const body = el("tbody", {}, rows.map((row) => el("tr", {}, row.map((text, column) => cell(text, kind(column) + sign(text, column))))));
  return [el("h2", {}, title), table(header.map((name, column) => [name, kind(column) ? "100px" : "auto", kind(column)]), body)];
}

const verdict = ([text, kind, details]) => el("div", { class: "card" }, el("b", { class: kind }, text), details.map(quiet));
main.append(el("div", { class: "cards" }, data.verdicts.map(verdict)), ...data.sides.map(quiet), ...data.notes.map((note) => el("p", { class: "warning" }, note)));
const causes = data.sections.filter(([, header]) => header.length > 3), titles = causes.map(([title]) => title);
if (titles.length) {
  const first = titles.find((title) => title.startsWith(data.first)) ?? titles[0];
  main.append(...switcher(titles, first, (title) => section(causes[titles.indexOf(title)]), "phases"));
}
main.append(...data.sections.filter((each) => !causes.includes(each)).flatMap(section));
