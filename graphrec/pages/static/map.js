// The embedding map: colour, search, zoom and pan. Users' text is only ever set as text.
(() => {
  const byId = (name) => document.getElementById(`map-${name}`);
  if (!byId("data")) return;
  const { points, colorings } = JSON.parse(byId("data").textContent);
  const [svg, tip, search, chooser] = ["points", "tip", "search", "color"].map(byId);
  const live = svg.closest("[data-live]");
  const COLORS = (
    "#4f5bd5 #f28e2b #12a594 #e5484d #9b5de5 #e0b500 #2aa7ea #e668b3 #5aa632 #9c6644 #25508f #ff9e8a " +
    "#7fd1c7 #a61e4d #c3a6f2 #8a7d00 #9cc9f5 #7b2d8e #a9d45e #d4a373 #0b6b5e #c2500a #f5b8dc #5c6784"
  ).split(" ");
  const SIDE = 1000;
  const MARGIN = 28;
  const MOST_FOUND = 50;
  let view = { zoom: 1, x: SIDE / 2, y: SIDE / 2 };
  let only = null; // the value picked in the legend
  let drag = null;

  const make = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };
  const swatch = (color) => {
    const dot = make("span", { className: "swatch" });
    dot.style.background = color;
    return dot;
  };
  const coloring = () => colorings[chooser.selectedIndex];
  const valueOf = (point) => coloring()?.of[point.place] ?? 0;
  const colorOf = (value) => COLORS[value] ?? "#b4b9c8";
  const addressOf = (point) => `item?${new URLSearchParams({ id: point.item })}`;
  const scales = () => [svg.clientWidth, svg.clientHeight].map((side) => (view.zoom * (side - 2 * MARGIN)) / SIDE);

  points.forEach((point, place) => {
    const dot = document.createElementNS(svg.namespaceURI, "circle");
    Object.assign(point, { place, dot, text: `${point.title ?? ""} ${point.item}`.toLowerCase() });
    dot.point = point;
    svg.prepend(dot); // the most used come first, and so lie on top
  });

  function move(change = {}) {
    view = { ...view, ...change };
    const [across, down] = scales();
    const [width, height] = [svg.clientWidth, svg.clientHeight];
    const radius = Math.max(2, Math.min(7, Math.sqrt((view.zoom * width * height) / points.length) / 6));
    for (const { dot, x, y } of points) {
      dot.setAttribute("cx", width / 2 + (x - view.x) * across);
      dot.setAttribute("cy", height / 2 + (y - view.y) * down);
      dot.setAttribute("r", radius);
    }
    point(null);
  }

  function zoom(factor, toward = view) {
    if (!factor) return move({ zoom: 1, x: SIDE / 2, y: SIDE / 2 });
    const next = Math.max(1, Math.min(60, view.zoom * factor));
    const [x, y] = ["x", "y"].map((axis) => toward[axis] + ((view[axis] - toward[axis]) * view.zoom) / next);
    move({ zoom: next, x, y });
  }

  function point(at) {
    svg.querySelector(".chosen")?.classList.remove("chosen");
    tip.hidden = !at;
    if (!at) return;
    at.dot.classList.add("chosen");
    const facts = [at.title && at.item, coloring()?.values[valueOf(at)], `${at.users.toLocaleString()} users`];
    tip.replaceChildren(make("b", {}, at.title ?? at.item), make("span", {}, facts.filter(Boolean).join(" · ")));
    const within = (wanted, room) => `${Math.max(4, Math.min(wanted, room - 4))}px`;
    tip.style.left = "0";
    tip.style.left = within(at.dot.cx.baseVal.value + 12, svg.clientWidth - tip.offsetWidth);
    tip.style.top = within(at.dot.cy.baseVal.value + 12, svg.clientHeight - tip.offsetHeight);
  }

  function result(at) {
    const show = () => point(at);
    const entry = make(live ? "a" : "button", { onfocus: show, onmouseenter: show, onclick: show });
    if (live) entry.href = addressOf(at);
    entry.append(swatch(colorOf(valueOf(at))), at.title ?? at.item);
    return make("li", {}, entry);
  }

  function paint() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = [];
    for (const at of points) {
      const matches = words.length ? words.every((word) => at.text.includes(word)) : [null, valueOf(at)].includes(only);
      if (matches && words.length) found.push(at);
      at.dot.setAttribute("fill", colorOf(valueOf(at)));
      at.dot.setAttribute("class", !matches ? "faded" : words.length ? "found" : "");
    }
    const hint = coloring() ? "Choose a value to pick it out." : "Load item attributes to colour the map.";
    byId("status").textContent = words.length ? `${found.length || "None"} found on this map` : hint;
    byId("found").replaceChildren(...found.slice(0, MOST_FOUND).map(result));
    byId("legend").hidden = words.length > 0;
    for (const entry of byId("legend").querySelectorAll("button")) entry.ariaPressed = Number(entry.value) === only;
  }

  function recolor() {
    const values = [...(coloring()?.values.entries() ?? [])];
    if (coloring()?.of.includes(-1)) values.push([-1, "Other or none"]);
    const entry = ([value, label]) => {
      const onclick = () => {
        only = only === value ? null : value;
        paint();
      };
      return make("li", {}, make("button", { value, onclick }, swatch(colorOf(value)), label));
    };
    byId("legend").replaceChildren(...values.map(entry));
    only = null;
    paint();
  }

  chooser.onchange = recolor;
  search.oninput = paint;
  for (const button of document.querySelectorAll("[data-zoom]")) button.onclick = () => zoom(Number(button.dataset.zoom));
  svg.onpointerdown = (event) => (drag = { event, view, moved: false });
  svg.onpointerleave = () => {
    drag = null;
    point(null);
  };
  svg.onpointermove = (event) => {
    if (!drag || !event.buttons) return point(event.target.point);
    const [dx, dy] = [event.clientX - drag.event.clientX, event.clientY - drag.event.clientY];
    const [across, down] = scales();
    drag.moved ||= Math.hypot(dx, dy) > 4;
    if (drag.moved) move({ x: drag.view.x - dx / across, y: drag.view.y - dy / down });
  };
  svg.onclick = ({ target }) => {
    if (live && target.point && !drag?.moved) location.href = addressOf(target.point);
    else point(target.point);
  };
  svg.onwheel = (event) => {
    if (!event.ctrlKey && document.activeElement !== svg) return; // the page still scrolls past the map
    event.preventDefault();
    const [box, [across, down]] = [svg.getBoundingClientRect(), scales()];
    const x = view.x + (event.clientX - box.x - box.width / 2) / across;
    zoom(Math.exp(-event.deltaY / 400), { x, y: view.y + (event.clientY - box.y - box.height / 2) / down });
  };
  svg.onkeydown = (event) => {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    const factor = { "+": 1.6, "=": 1.6, "-": 0.625, 0: 0 }[event.key];
    if (event.ctrlKey || event.metaKey || (!step && factor === undefined)) return;
    event.preventDefault();
    if (step) move({ x: view.x + (step[0] * 100) / view.zoom, y: view.y + (step[1] * 100) / view.zoom });
    else zoom(factor);
  };
  new ResizeObserver(() => move()).observe(svg.parentElement);
  recolor();
})();
