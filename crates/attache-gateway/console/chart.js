// Bars and lines over time. The drawing stretches to its box, so its labels are outside it.

import { h } from "./dom.js";

const HEIGHT = 100;

/** The next of 1, 2, 4, 6, 8 times a power of ten, so that half of it is round too. */
function roundUp(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  return [1, 2, 4, 6, 8, 10].find((step) => step * power >= most) * power;
}

/** Each of `layers` is `{label, tone, value(point)}`. Bars are stacked in that order. */
export function chart({ title, points, layers, stacked, format, when }) {
  const heights = (point) => layers.map((layer) => layer.value(point) ?? 0);
  const peak = (point) => (stacked ? heights(point).reduce((a, b) => a + b) : Math.max(...heights(point)));
  const top = roundUp(Math.max(2, ...points.map(peak)));
  const y = (value) => HEIGHT - (value / top) * HEIGHT;

  const bars = (point, x) => {
    let below = 0;
    return heights(point).map((value, index) => {
      below += value;
      return value > 0 && h(`rect.${layers[index].tone}`, { x: x + 0.12, width: 0.76, y: y(below), height: HEIGHT - y(value) });
    });
  };
  // A point without a neighbour is a line of no length, which its round cap shows as a dot.
  const line = (layer) =>
    points.map((point, x) => {
      const [here, before] = [layer.value(point), x > 0 ? layer.value(points[x - 1]) : null];
      const from = before == null ? { x1: x + 0.5, y1: y(here) } : { x1: x - 0.5, y1: y(before) };
      return here != null && h(`line.${layer.tone}`, { ...from, x2: x + 0.5, y2: y(here) });
    });
  const tip = (point, x) => {
    const figures = layers.map((layer) => `${layer.label}: ${format(layer.value(point))}`);
    return h("rect.tip", { x, width: 1, height: HEIGHT }, h("title", [when(point), ...figures].join("\n")));
  };

  const box = { viewBox: `0 0 ${points.length} ${HEIGHT}`, preserveAspectRatio: "none", role: "img" };
  const drawing = h("svg", { ...box, "aria-label": `${title}, at most ${format(Math.max(...points.map(peak)))}` },
    [0, 0.5, 1].map((part) => h("line.grid", { x2: points.length, y1: part * HEIGHT, y2: part * HEIGHT })),
    stacked ? points.map(bars) : layers.map(line),
    points.map(tip),
  );
  const legend = h("div.legend", layers.map((layer) => h(`span.${layer.tone}`, layer.label)));
  const times = [0, points.length >> 1, points.length - 1].map((index) => h("span", when(points[index])));
  return h("section.panel",
    h("div.heading", h("h2", title), legend),
    h("div.chart", h("div.scale", [top, top / 2, 0].map((value) => h("span", format(value)))), drawing, h("div.times", times)),
  );
}
