// The timeline: stacked bars of CPU, on which a range and a baseline are dragged.

import { SVG, byId, span, styled, swatch } from "./dom.js";
import { clock, cores, duration, period } from "./format.js";
import { showState } from "./notice.js";
import { onChange, redraw } from "./redraw.js";
import { roundStep } from "./series.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { asBaseline, baselineOf, choosingRange, currentView, go, spanOf } from "./view.js";

/** @typedef {import("./series.js").Activity} Activity */
/** @typedef {import("./view.js").Span} Span */

/** In pixels: a shorter drag is a click, and ticks are at least so far apart. */
const [SHORTEST_DRAG, TICK_SPACING] = [4, 110];

const plot = byId("plot");
/** @type {Activity | undefined} */
let activity;
/** @type {{x: number, isBaseline: boolean, span?: Span} | undefined} */
let drag;

/** From 0 at the left to 1 at the right. @param {Activity} within @param {number} time */
const position = ({ span }, time) =>
  Math.min(1, Math.max(0, (time - span.from) / (span.until - span.from || 1)));

/** Hatches the time without data. What is before the timeline's start gets a note. @param {Activity} drawn */
function drawGaps(drawn) {
  const isEarlier = (/** @type {Span} */ gap) => gap.until <= drawn.span.from + 10;
  const marks = drawn.gaps
    .filter((gap) => !isEarlier(gap))
    .map((gap) => {
      const [left, right] = [position(drawn, gap.from), position(drawn, gap.until)];
      const place = { left: `${100 * left}%`, width: `${100 * (right - left)}%` };
      const inView = (gap.until - Math.max(gap.from, drawn.span.from)) / (gap.until - gap.from);
      return styled(span("missing", span("", `${duration(gap.seconds * inView)} ${gap.reason}`)), place);
    });
  byId("gaps").replaceChildren(...marks);
  const earlier = drawn.gaps.filter(isEarlier).map((gap) => `${duration(gap.seconds)} ${gap.reason}`);
  byId("earlier").textContent = earlier.length ? `No data for ${earlier.join(", ")}` : "";
}

const draw = onChange((/** @type {Activity} */ drawn, /** @type {number} */ pixels) => {
  const { bars, layers } = drawn;
  const peak = Math.max(
    0.01,
    ...bars.map((_, at) => layers.reduce((sum, layer) => sum + layer.cores[at], 0)),
  );
  const magnitude = 10 ** Math.floor(Math.log10(peak));
  const top = magnitude * ([1, 1.5, 2, 3, 4, 6, 8].find((it) => it * magnitude >= peak * 1.1) ?? 12);
  const gap = pixels / bars.length > 4 ? 1 / pixels : 0;
  const stacked = bars.map(() => 0);
  const paths = layers.map((layer) => {
    const shapes = bars.map(({ from, until }, at) => {
      const [bottom, height] = [1 - stacked[at], layer.cores[at] / top];
      stacked[at] += height;
      return height
        ? `M${position(drawn, from)} ${bottom}v${-height}H${position(drawn, until) - gap}v${height}z`
        : "";
    });
    const path = styled(document.createElementNS(SVG, "path"), { fill: layer.colour });
    path.setAttribute("d", shapes.join(""));
    return path;
  });
  byId("bars").replaceChildren(...paths);
  drawGaps(drawn);
  byId("level").textContent = cores(top);

  const { from, until } = drawn.span;
  const every = roundStep(until - from, Math.max(1, pixels / TICK_SPACING));
  const zone = new Date(from).getTimezoneOffset() * 60e3;
  const ticks = [];
  for (let time = Math.ceil((from - zone) / every) * every + zone; time < until - every / 2; time += every) {
    ticks.push(
      styled(span("", clock(time, { seconds: every < 60e3 })), { left: `${100 * position(drawn, time)}%` }),
    );
  }
  byId("ticks").replaceChildren(...ticks);
});

/** @param {string} id @param {Span | undefined} range */
function showRange(id, range) {
  const [left, right] = [range?.from, range?.until].map((time) =>
    activity && time ? position(activity, time) : 0,
  );
  styled(byId(id), { left: `${100 * left}%`, width: `${100 * (right - left)}%` }).hidden = left === right;
}

/** @param {import("./view.js").View} view @param {import("./latest.js").Latest<Activity>} state */
export function showTimeline(view, state) {
  showState(byId("timeline"), state);
  activity = state.value;
  if (activity) draw(activity, plot.clientWidth);
  const base = baselineOf(view);
  showRange("chosen-range", (drag?.isBaseline === false && drag.span) || spanOf(view));
  showRange("base-range", (drag?.isBaseline && drag.span) || (base && spanOf(base)));
}

/**
 * The index of the bar at a point of the window, or of the nearest.
 * @param {Activity} within
 * @param {number} x
 */
function barAt(within, x) {
  const { left, width } = plot.getBoundingClientRect();
  const at = within.bars.findIndex((bar) => position(within, bar.until) > (x - left) / width);
  return at < 0 ? within.bars.length - 1 : at;
}

plot.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  drag = { x: event.x, isBaseline: event.shiftKey };
  plot.setPointerCapture(event.pointerId);
});

plot.addEventListener("pointermove", (event) => {
  if (!activity?.bars.length) return;
  const { bars, layers } = activity;
  const at = barAt(activity, event.x);
  if (drag && (drag.span || Math.abs(event.x - drag.x) >= SHORTEST_DRAG)) {
    const start = barAt(activity, drag.x);
    drag.span = { from: bars[Math.min(start, at)].from, until: bars[Math.max(start, at)].until };
    showTooltip(event, period(drag.span), []);
    return redraw();
  }
  const busy = layers.filter((layer) => layer.cores[at]);
  /** @type {[import("./dom.js").Child, string][]} */
  const rows = busy.map((it) => [span("", swatch(it.colour), it.title), cores(it.cores[at])]);
  const gaps = activity.gaps.filter(
    (gap) => gap.from + 10 < bars[at].until && gap.until - 10 > bars[at].from,
  );
  for (const gap of gaps) rows.push([span("bad", "Missing"), gap.reason]);
  showTooltip(event, period(bars[at]), rows);
});

plot.addEventListener("pointerup", () => {
  if (!drag) return;
  const { span: range, isBaseline } = drag;
  drag = undefined;
  if (isBaseline) go(range ? asBaseline({ ...currentView(), id: "" }, range) : { base: "" });
  else go(choosingRange(range));
});

plot.addEventListener("lostpointercapture", () => {
  drag = undefined;
  redraw();
});
plot.addEventListener("pointerleave", hideTooltip);

plot.addEventListener("keydown", (event) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!direction || !activity?.bars.length || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const { bars, step, span: whole } = activity;
  const stride = step * Math.ceil(bars.length / 30);
  const chosen = spanOf(currentView());
  let { from, until } = chosen ?? { from: bars[Math.floor(bars.length * 0.8)].from, until: whole.until };
  if (chosen && event.shiftKey) {
    from = Math.min(Math.max(from + direction * stride, whole.from), until - step);
  } else if (chosen) {
    const shift = Math.min(Math.max(direction * stride, whole.from - from), whole.until - until);
    [from, until] = [from + shift, until + shift];
  }
  go(choosingRange({ from, until }), { replace: event.repeat });
});
