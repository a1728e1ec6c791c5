import { element } from "./page.js";

const [WIDTH, HEIGHT, LEFT, BOTTOM, TOP] = [320, 130, 44, 112, 8];

function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Each series has a name, and points whose x runs from 0 to 1.
export function plot(title, series, { top, format, ends }) {
  const highest = top ?? Math.max(1e-3, ...series.flatMap((each) => each.points.map(([, y]) => y)));
  const at = ([x, y]) => [LEFT + x * (WIDTH - LEFT - 6), BOTTOM - (y / highest) * (BOTTOM - TOP)];
  const label = (x, y, text, anchor = "end") => svg("text", { x, y, "text-anchor": anchor }, text);
  const marks = series.flatMap(({ points }, number) => [
    svg("polyline", { class: `series${number}`, points: points.map(at).join(" ") }),
    ...points.map((point) =>
      svg("circle", { class: `series${number}`, cx: at(point)[0], cy: at(point)[1], r: 2 }, svg("title", {}, format(point[1]))),
    ),
  ]);
  return element(
    "figure",
    {},
    element("figcaption", {}, title, series.map(({ name }, number) => element("span", { className: `series${number}` }, name))),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
      svg("path", { class: "axis", d: `M${LEFT} ${TOP}V${BOTTOM}H${WIDTH}` }),
      label(LEFT - 4, TOP + 6, format(highest)),
      label(LEFT - 4, BOTTOM, "0"),
      label(LEFT, HEIGHT - 3, ends[0], "start"),
      label(WIDTH, HEIGHT - 3, ends[1]),
      ...marks,
    ),
  );
}
