// Changes the page in place, so that a refresh keeps focus, scroll and selected text. Data is only ever set as text.

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => document.getElementById(id);

/** @type {(element: HTMLElement, text: string) => void} */
export function setText(element, text) {
  // These would let a client reorder or hide what an operator reads.
  const shown = text.replace(/[\p{Bidi_Control}\p{Cc}]/gu, (found) => ("\t\n\r".includes(found) ? found : "\uFFFD"));
  if (element.textContent !== shown) element.textContent = shown;
}

/**
 * Sets the text of each `data-slot` that `values` names.
 * @type {(element: HTMLElement, values: Record<string, string | number>) => void}
 */
export function fill(element, values) {
  for (const slot of element.querySelectorAll("[data-slot]")) {
    if (slot.dataset.slot in values) setText(slot, String(values[slot.dataset.slot]));
  }
}

/**
 * Makes `parent` hold a copy of the template for each item, and keeps the element of a key that stays.
 * @template T
 * @param {HTMLElement} parent
 * @param {string} template
 * @param {T[]} items
 * @param {(item: T) => string | number} key
 * @param {(element: HTMLElement, item: T) => void} update
 */
export function list(parent, template, items, key, update) {
  const keys = items.map((item) => String(key(item)));
  const kept = new Map();
  for (const element of [...parent.children]) {
    if (keys.includes(element.dataset.key)) kept.set(element.dataset.key, element);
    else element.remove();
  }
  items.forEach((item, index) => {
    const element = kept.get(keys[index]) ?? byId(template).content.firstElementChild.cloneNode(true);
    element.dataset.key = keys[index];
    update(element, item);
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
  });
}
