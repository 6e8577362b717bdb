// Draws the page's figure with Plotly, and lets a pointer or the keyboard read and open its points.
"use strict";

const AXES = ["xaxis", "yaxis"];
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

function themed(layout) {
  const axis = { gridcolor: colour("--rule"), zerolinecolor: colour("--rule"), automargin: true };
  return {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, color: colour("--faint") },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // On a touch screen, dragging must scroll.
    uirevision: "keep the traces that were hidden",
    ...layout,
    margin: { l: 50, r: 12, t: 30, b: 44, ...layout.margin },
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  };
}

class Chart {
  constructor(figure) {
    const part = (tag, className) =>
      figure.appendChild(Object.assign(document.createElement(tag), { className }));
    Object.assign(this, { figure, plot: part("div", ""), ring: part("i", "ring"), tip: part("p", "tip") });
    Object.assign(this, { zoom: {}, drawings: 0 });
    this.tip.ariaLive = "polite";
    this.show(null);
    figure.addEventListener("keydown", (event) => this.press(event));
    figure.addEventListener("blur", () => this.show(null));
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
    this.draw().then(() => {
      this.plot.on("plotly_hover", ({ points }) => this.show(points[0]));
      this.plot.on("plotly_unhover", () => this.show(null));
      this.plot.on("plotly_click", ({ points }) => this.open(points[0]));
      this.plot.on("plotly_relayout", (change) => this.noteZoom(change));
      this.plot.on("plotly_doubleclick", () => this.zoomOut());
      figure.dataset.drawn = "";
    });
  }

  draw() {
    const { data, layout } = JSON.parse(this.figure.querySelector("script").textContent, (key, value) =>
      key === "color" && value.startsWith?.("--") ? colour(value) : value,
    );
    const readable = data.filter((trace) => trace.customdata);
    readable.forEach((trace) => (trace.hoverinfo = "none"));
    this.points = readable
      .flatMap(({ x, y, customdata }) => x.map((_, i) => ({ x: x[i], y: y[i], customdata: customdata[i] })))
      .sort((a, b) => a.x - b.x || b.y - a.y);
    // Plotly forgets a zoom when new data changes an axis's range, so the zoom is kept here instead.
    this.drawings += 1;
    for (const axis of AXES) layout[axis] = { ...layout[axis], ...this.zoom[axis], uirevision: this.drawings };
    return Plotly.react(this.plot, data, themed(layout), { responsive: true, displayModeBar: false, doubleClick: false });
  }

  noteZoom(change) {
    for (const axis of AXES) {
      if (Object.keys(change).some((key) => key.startsWith(`${axis}.range`))) {
        this.zoom[axis] = { range: [...this.plot.layout[axis].range], autorange: false };
      }
    }
  }

  zoomOut() {
    this.zoom = {};
    setTimeout(() => this.draw()); // after Plotly's own handler has ended
  }

  show(point) {
    this.tip.hidden = this.ring.hidden = !point;
    if (!point) return;
    const [heading, text] = point.customdata;
    this.tip.replaceChildren(Object.assign(document.createElement("b"), { textContent: heading }), text);
    const { xaxis, yaxis } = this.plot._fullLayout;
    const [x, y] = [xaxis._offset + xaxis.l2p(point.x), yaxis._offset + yaxis.l2p(point.y)];
    const left = Math.min(x - this.tip.offsetWidth / 2, this.figure.clientWidth - this.tip.offsetWidth);
    Object.assign(this.ring.style, { left: `${x}px`, top: `${y}px` });
    Object.assign(this.tip.style, { left: `${Math.max(left, 0)}px`, top: `${y + 18}px` });
  }

  open(point) {
    if (point?.customdata[2]) location.href = document.body.dataset.root + point.customdata[2];
  }

  press(event) {
    const at = this.at ?? -1;
    const moves = { ArrowRight: at + 1, ArrowDown: at + 1, ArrowLeft: at - 1, ArrowUp: at - 1, Home: 0, End: Infinity };
    if (event.key === "Enter") this.open(this.points[at]);
    if (!(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.at = Math.max(0, Math.min(moves[event.key], this.points.length - 1));
    this.show(this.points[this.at]);
  }
}

const chart = document.querySelector("figure") && new Chart(document.querySelector("figure"));
