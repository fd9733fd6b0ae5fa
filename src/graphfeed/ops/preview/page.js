"use strict";
// The records' text reaches the page only through textContent.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const svg = byId("graph");
const PALETTE = ["#3b73c8", "#e08a2c", "#3a9d74", "#9a6bc4", "#d45d79", "#2fa4b8", "#a5872b", "#7d8590"];
const CAPTION = 26;
const NAMES = ["title", "name", "summary", "login", "label", "term"];
const colours = new Map(data.labels.map(([label], index) => [label, PALETTE[index % PALETTE.length]]));

function add(parent, tag, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  element.textContent = text;
  return element;
}

function place(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

function fill(table, rows) {
  return rows.map((cells) => {
    const row = add(table, "tr");
    for (const cell of cells) add(row, "td", cell);
    return row;
  });
}

const nodes = data.nodes.map(([label, properties], index) => {
  const named = NAMES.map((name) => properties.find(([key]) => key === name || key.endsWith(`_${name}`)));
  const caption = (named.find(Boolean) ?? properties[0] ?? ["", label])[1];
  const [far, angle] = [30 * Math.sqrt(index + 1), index * 2.39996];
  return { label, properties, caption, edges: [], x: far * Math.cos(angle), y: far * Math.sin(angle), dx: 0, dy: 0 };
});
const edges = data.edges.map(([from, type, to, properties]) => ({ from: nodes[from], type, to: nodes[to], properties }));
for (const edge of edges) for (const end of new Set([edge.from, edge.to])) end.edges.push(edge);

// Nodes repel each other, edges pull, and the steps shrink until nothing moves.
function layOut() {
  const steps = nodes.length > 500 ? 120 : 500;
  const push = (a, b, strength) => {
    const [x, y] = [a.x - b.x, a.y - b.y];
    const force = strength(x * x + y * y + 1);
    a.dx += x * force, a.dy += y * force, b.dx -= x * force, b.dy -= y * force;
  };
  const [repel, pull] = [(square) => 2200 / square, (square) => -Math.sqrt(square) / 90];
  for (let step = 0; step < steps; step++) {
    for (const node of nodes) node.dx = -node.x * 0.22, node.dy = -node.y * 0.5;
    for (let a = 0; a < nodes.length; a++) for (let b = 0; b < a; b++) push(nodes[a], nodes[b], repel);
    for (const edge of edges) push(edge.from, edge.to, pull);
    for (const node of nodes) {
      const share = Math.min(1, (90 * (1 - step / steps) ** 2) / (Math.hypot(node.dx, node.dy) || 1));
      node.x += node.dx * share, node.y += node.dy * share;
    }
    if (step > steps * 0.7) for (let a = 0; a < nodes.length; a++) for (let b = 0; b < a; b++) part(nodes[a], nodes[b]);
  }
}

// Moves two nodes apart if they or their captions overlap.
function part(a, b) {
  const [x, y] = [a.x - b.x, a.y - b.y];
  const wide = 16 + 3.4 * (Math.min(a.caption.length, CAPTION) + Math.min(b.caption.length, CAPTION));
  const [overX, overY] = [wide - Math.abs(x), 46 - Math.abs(y)];
  if (overX <= 0 || overY <= 0) return;
  const [axis, shift] = overX < overY ? ["x", overX * (x < 0 ? -0.5 : 0.5)] : ["y", overY * (y < 0 ? -0.5 : 0.5)];
  a[axis] += shift, b[axis] -= shift;
}

function move(node) {
  place(node.circle, { cx: node.x, cy: node.y });
  place(node.text, { x: node.x, y: node.y + node.radius + 13 });
  for (const { from, to, line } of node.edges) {
    const short = to.radius / (Math.hypot(to.x - from.x, to.y - from.y) || 1);
    place(line, { x1: from.x, y1: from.y, x2: to.x - (to.x - from.x) * short, y2: to.y - (to.y - from.y) * short });
  }
}

function choose(chosen) {
  const panel = byId("chosen");
  const near = new Set([chosen, ...(chosen?.edges ?? []).flatMap((edge) => [edge.from, edge.to])]);
  for (const node of nodes) for (const drawn of [node.circle, node.text]) drawn.classList.toggle("dim", !!chosen && !near.has(node));
  for (const edge of edges) edge.line.classList.toggle("dim", !!chosen && edge.from !== chosen && edge.to !== chosen);
  panel.replaceChildren();
  if (!chosen) return;
  add(panel, "h2", chosen.label);
  const links = chosen.edges.map((edge) => [
    edge.from === chosen ? `${edge.type} →` : `← ${edge.type}`,
    [(edge.from === chosen ? edge.to : edge.from).caption, ...edge.properties.map((pair) => pair.join(": "))].join(", "),
  ]);
  fill(add(panel, "table"), [...chosen.properties, ...links]);
}

function draw() {
  for (const edge of edges) add((edge.line = add(byId("edges"), "line")), "title", edge.type);
  for (const node of nodes) {
    const signs = [...node.caption];
    node.radius = Math.min(6 + 2 * Math.sqrt(node.edges.length), 20);
    node.circle = add(byId("nodes"), "circle");
    node.text = add(byId("captions"), "text", signs.length > CAPTION ? `${signs.slice(0, CAPTION - 1).join("")}…` : node.caption);
    add(node.circle, "title", `${node.label}: ${node.caption}`);
    place(node.circle, { r: node.radius, fill: colours.get(node.label), tabindex: 0 });
    node.circle.addEventListener("focus", () => choose(node));
  }
  nodes.forEach(move);
  const { x, y, width, height } = byId("captions").getBBox();
  const [wide, high] = [Math.max(width + 60, 600), Math.max(height + 100, 400)];
  place(svg, { viewBox: `${x + (width - wide) / 2} ${y - 15 + (height - high) / 2} ${wide} ${high}` });
}

function listen() {
  const box = svg.viewBox.baseVal;
  const point = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  let held = null;
  svg.addEventListener("pointerdown", (event) => {
    held = { node: nodes.find((node) => node.circle === event.target), at: point(event) };
    svg.setPointerCapture(event.pointerId);
    choose(held.node);
  });
  svg.addEventListener("pointermove", (event) => {
    const { x, y } = point(event);
    if (held?.node) move(Object.assign(held.node, { x, y }));
    else if (held) box.x += held.at.x - x, box.y += held.at.y - y;
  });
  svg.addEventListener("lostpointercapture", () => (held = null));
  svg.addEventListener("wheel", (event) => {
    const [{ x, y }, scale] = [point(event), event.deltaY > 0 ? 1.15 : 1 / 1.15];
    event.preventDefault();
    box.x = x - (x - box.x) * scale, box.y = y - (y - box.y) * scale, box.width *= scale, box.height *= scale;
  }, { passive: false });
}

function describe() {
  const total = (counts) => counts.reduce((sum, [, count]) => sum + count, 0);
  const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
  const cut = total(data.labels) > nodes.length ? ` The first ${counted(nodes.length, "node")} are drawn.` : "";
  byId("title").textContent = document.title = data.title;
  byId("summary").textContent =
    `${counted(data.records, "record")}, ${counted(total(data.labels), "node")}, ${counted(total(data.patterns), "edge")}.${cut}`;
  fill(byId("labels"), data.labels).forEach((row, index) => row.style.setProperty("--colour", colours.get(data.labels[index][0])));
  fill(byId("patterns"), data.patterns.map(([[from, type, to], count]) => [`${from} ${type} → ${to}`, count]));
  if (data.rejects.length) {
    add(byId("rejects"), "h2", "Rejected");
    fill(add(byId("rejects"), "table"), data.rejects);
  }
}

describe();
layOut();
draw();
listen();
