// Quantities as people read them. These follow units.py.
const scaled = (value, scales, digits) => {
  const [unit, size] = scales.find(([, least]) => Math.abs(value) >= least) ?? scales.at(-1);
  const places = size > 1 ? digits : 0;
  return `${(value / size).toLocaleString("en", { minimumFractionDigits: places, maximumFractionDigits: places })} ${unit}`;
};
const TIMES = [
  ["s", 1e9],
  ["ms", 1e6],
  ["us", 1e3],
  ["ns", 1],
];
const SIZES = [
  ["TB", 1e12],
  ["GB", 1e9],
  ["MB", 1e6],
  ["kB", 1e3],
  ["B", 1],
];

export const duration = (ns) => scaled(ns, TIMES, 2);
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const quantity = (value, unit) =>
  unit === "bytes" ? scaled(value, SIZES, 1) : `${+value.toPrecision(4)} ${unit}`;

// Round times between `from` and `to`, about `count` of them, each with as many digits as tell it from the next.
export function ticks(from, to, count) {
  const rough = Math.max((to - from) / count, 1),
    power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const [unit, size] = TIMES.find(([, least]) => Math.max(-from, to) >= 5 * least) ?? TIMES.at(-1);
  const places = Math.max(Math.ceil(Math.log10(size / step) - 1e-9), 0),
    found = [];
  for (let at = Math.ceil(from / step); at * step <= to; at++) {
    const digits = { minimumFractionDigits: places, maximumFractionDigits: places };
    found.push({ time: at * step, text: `${((at * step) / size + 0).toLocaleString("en", digits)} ${unit}` });
  }
  return found;
}
