// Bars and lines over time. The drawing stretches to its box, so its labels are outside it.

import { h } from "../core/dom.js";
import { panelWithActions } from "./layout.js";

const HEIGHT = 100;

/**
 * @template P
 * @typedef {object} Chart
 * @property {string} title
 * @property {P[]} points
 * @property {{label: string, tone: Tone, value: (point: P) => number | null}[]} layers
 * @property {boolean} [isStacked] Bars on top of each other, in place of lines.
 * @property {(value: number) => string} format
 * @property {(point: P) => string} when
 * @property {(point: P, index: number) => string | null} addressOf Where a point leads, if it has calls.
 */

/** @template P @param {Chart<P>} chart */
export function chartPanel({ title, points, layers, isStacked, format, when, addressOf }) {
  const series = layers.map((layer) => points.map(layer.value));
  const peaks = points.map((_, x) => {
    const values = series.map((one) => one[x] ?? 0);
    return isStacked ? values.reduce((a, b) => a + b) : Math.max(...values);
  });
  const top = roundUp(Math.max(2, ...peaks));
  const scaled = series.map((one) => one.map((value) => value && (value / top) * HEIGHT));
  const tones = layers.map((layer) => layer.tone);

  const links = points.flatMap((point, x) => {
    const figures = layers.map(({ label }, index) => {
      const value = series[index][x];
      return `${label}: ${value == null ? "–" : format(value)}`;
    });
    const [href, tip] = [addressOf(point, x), `${when(point)}, ${figures.join(", ")}`];
    if (!href) return [];
    const attributes = { href, tabindex: -1, "aria-label": tip, "data-identity": `${title} ${href}` };
    return h("svg-a", attributes, h("rect.tip", { x, width: 1, height: HEIGHT }, h("title", tip)));
  });
  links.at(-1)?.setAttribute("tabindex", "0");

  const box = { viewBox: `0 0 ${points.length} ${HEIGHT}`, preserveAspectRatio: "none" };
  const drawing = h(
    "svg",
    { ...box, role: "group", "aria-label": `${title} over time`, onkeydown: moveFocus },
    [0, HEIGHT / 2, HEIGHT].map((y) => h("line.grid", { x2: points.length, y1: y, y2: y })),
    isStacked ? bars(scaled, tones) : scaled.map((heights, index) => line(heights, tones[index])),
    links,
  );
  const legend = h(
    "div.legend",
    layers.map((layer) => h(`span.${layer.tone}`, layer.label)),
  );
  const times = [0, points.length >> 1, points.length - 1].map((index) => h("span", when(points[index])));
  const scale = [top, top / 2, 0].map((value) => h("span", format(value)));
  return panelWithActions(
    title,
    legend,
    h("div.chart", h("div.scale", scale), drawing, h("div.times", times)),
  );
}

/** The next of 1, 2, 4, 6, 8 times a power of ten, so that half of it is round too. @param {number} most */
function roundUp(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  return ([1, 2, 4, 6, 8].find((step) => step * power >= most) ?? 10) * power;
}

/** @param {(number | null)[][]} layers @param {Tone[]} tones */
function bars(layers, tones) {
  return layers[0].map((_, x) => {
    let y = HEIGHT;
    return layers.map((heights, index) => {
      const height = heights[x] ?? 0;
      y -= height;
      return height > 0 && h(`rect.${tones[index]}`, { x: x + 0.12, width: 0.76, y, height });
    });
  });
}

/**
 * A point without a neighbour is a line of no length, which its round cap shows as a dot.
 * @param {(number | null)[]} heights @param {Tone} tone
 */
function line(heights, tone) {
  return heights.map((here, x) => {
    if (here == null) return null;
    const before = heights[x - 1];
    const [x1, y1] = before == null ? [x + 0.5, HEIGHT - here] : [x - 0.5, HEIGHT - before];
    return h(`line.${tone}`, { x1, y1, x2: x + 0.5, y2: HEIGHT - here });
  });
}

/**
 * A chart is one stop of the Tab key, and the arrow keys go from point to point.
 * @param {KeyboardEvent} event
 */
function moveFocus(event) {
  const here = /** @type {SVGElement} */ (event.target);
  const next = { ArrowLeft: here.previousElementSibling, ArrowRight: here.nextElementSibling }[event.key];
  if (!(next instanceof SVGAElement)) return;
  event.preventDefault();
  next.focus();
}
