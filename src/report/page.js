"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

// How many lines are added to the page at once.
const PAGE_LINES = 400;
// The height of a dispatch's row, and the room for the arcs beside it.
const ROW = 20;
const MARGIN = 90;

// Strings among the children become text nodes, so no name from a model is ever parsed.
function fill(element, attributes, children) {
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);

const number = (value, digits) => html("td", { class: "number" }, value?.toFixed(digits) ?? "");
const share = (value, max) => html("td", {}, html("meter", { value, max }));
const sum = (values) => values.reduce((a, b) => a + b, 0);

function showLines(box, lines, classOf = () => "") {
  let shown = 0;
  const more = html("button", {});
  const add = () => {
    const next = lines.slice(shown, (shown += PAGE_LINES));
    more.before(...next.map((line) => html("div", { class: classOf(line) }, line)));
    more.textContent = `Show more of the other ${lines.length - shown} lines`;
    more.hidden = shown >= lines.length;
  };
  box.replaceChildren(more);
  more.onclick = add;
  add();
}

// Makes one of some elements the chosen one on a click or Enter, starting with the first.
function choosable(elements, choose) {
  elements.forEach((element, position) => {
    element.setAttribute("tabindex", 0);
    element.onclick = () => {
      elements.forEach((other) => other.classList.toggle("chosen", other === element));
      choose(position);
    };
    element.onkeydown = (event) => event.key === "Enter" && element.onclick();
  });
  elements[0]?.onclick();
}

function showSteps() {
  const steps = [{ name: "(as read)", rules: [], text: data.imported }, ...data.steps];
  const longest = Math.max(...data.steps.map((step) => step.ms));
  const rows = steps.map((step) => {
    const rules = step.rules.map(([rule, count]) => `${rule}\u00a0${count}`).join(", ");
    const time = [number(step.ms, 2), share(step.ms ?? 0, longest)];
    return html("tr", {}, html("td", {}, step.name), ...time, html("td", {}, rules));
  });
  byId("step-rows").append(...rows);
  choosable(rows, (position) => {
    const { name, text, diff } = steps[position];
    const classOf = (line) => (diff && { "+": "added", "-": "removed", "@": "hunk" }[line[0]]) || "";
    const lines = (text ?? (diff || "It changed nothing.")).trimEnd().split("\n");
    const filter = byId("step-filter");
    filter.oninput = () => showLines(byId("step-text"), lines.filter((line) => line.includes(filter.value)), classOf);
    byId("step-name").textContent = text ? "The program as read" : `What ${name} changed`;
    filter.oninput();
  });
}

// One row for each dispatch, in the order that they run, with an arc from each that it reads.
function showDispatches() {
  const middle = (position) => ROW * (position + 0.5);
  const arcs = data.dispatches.flatMap(({ reads }, to) =>
    reads.map((from) => {
      const bend = MARGIN - Math.min(MARGIN * 1.3, 18 * Math.log2(to - from));
      const d = `M${MARGIN} ${middle(from)} C${bend} ${middle(from)} ${bend} ${middle(to)} ${MARGIN} ${middle(to)}`;
      return { from, to, path: svg("path", { d }) };
    }),
  );
  const rows = data.dispatches.map(({ node, type }, position) =>
    svg(
      "g",
      {},
      svg("circle", { cx: MARGIN, cy: middle(position), r: 4 }),
      svg("text", { x: MARGIN + 12, y: middle(position) + 4 }, node, svg("tspan", { dx: 8 }, type)),
    ),
  );
  const widest = data.dispatches.reduce((most, { node, type }) => Math.max(most, node.length + type.length), 0);
  const graph = fill(byId("graph"), { height: ROW * rows.length, width: MARGIN + 30 + 7.5 * widest }, []);
  [...arcs.map((arc) => arc.path), ...rows].forEach((part) => graph.append(part));
  choosable(rows, (position) => {
    const { node, kernel } = data.dispatches[position];
    const uses = data.dispatches.filter((other) => other.kernel === kernel).length;
    arcs.forEach(({ from, to, path }) => path.classList.toggle("chosen", from === position || to === position));
    const sharing = uses > 1 ? `, which ${uses} dispatches share` : "";
    byId("kernel-name").textContent = `${node}: kernel ${kernel}${sharing}`;
    showLines(byId("kernel-ir"), data.kernels[kernel].ir.split("\n"));
    showLines(byId("kernel-code"), data.kernels[kernel].code.split("\n"));
  });
}

function showProfile() {
  const { Ok: profile, Err: reason } = data.profile;
  const lines = profile?.lines ?? [];
  const total = `The launches of one run take ${sum(lines.map((line) => line.ms)).toFixed(3)} ms.`;
  const peak = profile?.peak_gflops ? ` This machine peaks at ${profile.peak_gflops.toFixed(0)} GFLOP/s.` : "";
  byId("profile-note").textContent = profile ? total + peak : `There is no profile: ${reason}`;
  for (const { ms, launches, gflops, gigabytes, name } of lines) {
    const cells = [number(ms, 4), share(ms, lines[0].ms), number(launches, 0), number(gflops, 0), number(gigabytes, 1)];
    byId("profile-rows").append(html("tr", {}, ...cells, html("td", {}, name)));
  }
}

function showView() {
  const links = [...document.querySelectorAll("nav a")];
  const current = links.find((link) => link.hash === location.hash) ?? links[0];
  for (const link of links) {
    link.toggleAttribute("aria-current", link === current);
    byId(`view-${link.hash.slice(1)}`).hidden = link !== current;
  }
}

document.title = byId("title").textContent = data.title;
byId("summary").textContent =
  `Target ${data.target}: ${data.steps.length} steps in ${sum(data.steps.map((step) => step.ms)).toFixed(1)} ms, ` +
  `${data.dispatches.length} dispatches, ${data.kernels.length} kernels`;
showSteps();
showDispatches();
showProfile();
showView();
window.onhashchange = showView;
