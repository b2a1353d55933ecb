"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
const SVG_TAGS = new Set(["svg", "line", "polyline", "circle", "text", "title"]);

// Children that are strings become text nodes, so nothing from a trace is ever parsed as markup.
function el(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function duration(us) {
  if (us == null) return "";
  const size = Math.abs(us);
  return size >= 1e6 ? `${(us / 1e6).toFixed(2)} s` : size >= 1e3 ? `${(us / 1e3).toFixed(2)} ms` : `${us.toFixed(1)} us`;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const amount = (value) => (value == null ? "" : compact.format(value).replace("B", "G").replace("K", "k"));
const cell = (text, kind = "") => el("td", { class: kind, title: text }, text);
const quiet = (text) => el("p", { class: "quiet" }, text);

// Each column is [heading, width, class].
function table(columns, body) {
  const heads = columns.map(([name, width, kind]) => el("th", { class: kind ?? "", style: `width:${width}` }, name));
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, el("tr", {}, heads)), body));
}

function cards(list) {
  const card = ([name, figure, note]) => el("div", { class: "card" }, el("small", {}, name), el("b", {}, figure), el("small", {}, note));
  return el("div", { class: "cards" }, list.map(card));
}

// Buttons of which one is pressed, above what `show` makes for it.
function switcher(labels, first, show, kind = "") {
  const content = el("div", {});
  const choose = (label) => {
    buttons.forEach((button) => button.setAttribute("aria-pressed", button.textContent === label));
    content.replaceChildren(...show(label));
  };
  const buttons = labels.map((label) => el("button", { click: () => choose(label) }, label));
  choose(first);
  return [el("div", { class: `controls ${kind}` }, buttons), content];
}

document.title = data.title;
main.replaceChildren(el("h1", {}, data.title));
