// Numbers as an operator reads them.

/** @type {(value: number) => string} */
export const count = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

/** @type {(value: number) => string} */
export function bytes(value) {
  const power = value < 1000 ? 0 : Math.min(Math.floor(Math.log10(value) / 3), 4);
  return `${count(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  const parts = [
    [seconds / 86400, "d"],
    [(seconds / 3600) % 24, "h"],
    [(seconds / 60) % 60, "m"],
    [seconds % 60, "s"],
  ];
  const first = parts.findIndex(([amount, unit]) => amount >= 1 || unit === "s");
  return parts
    .slice(first, first + 2)
    .map(([amount, unit]) => Math.floor(amount) + unit)
    .join(" ");
}
