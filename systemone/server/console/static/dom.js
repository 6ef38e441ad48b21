// Builds the page. A string only ever becomes a text node, never markup.

const SVG = "http://www.w3.org/2000/svg";
const ICONS = {
  close: "M6 6l12 12M18 6L6 18",
  plus: "M12 5v14M5 12h14",
  play: "M7 4.5v15l12-7.5z",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  theme: "M12 3a9 9 0 1 0 9 9 7 7 0 0 1-9-9z",
  key: "M14 10a5 5 0 1 0-1.5 3.5L19 20l2-2M17 18l2-2M8 9h.01",
  undo: "M9 14L4 9l5-5M4 9h10a6 6 0 0 1 0 12h-3",
  redo: "M15 14l5-5-5-5M20 9H10a6 6 0 0 0 0 12h3",
  bars: "M4 6h16M4 12h10M4 18h5",
};

/** Random, because some are stored with a draft and outlast a reload. */
export const newId = () => `id-${Math.random().toString(36).slice(2)}`;

/** h("p.note", {title: "…", onclick}, "text", child). The properties may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  fill(element, ...children);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  return element;
}

/** Replaces an element's children. Arrays are flattened; false, null and "" are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

export function iconButton(name, label, onclick) {
  return h("button.icon", { type: "button", title: label, "aria-label": label, onclick }, icon(name));
}

/** An input or a text area that writes to `owner[key]`. */
export function bound(selector, label, placeholder, owner, key) {
  const oninput = (event) => (owner[key] = event.target.value);
  return h(selector, { "aria-label": label, placeholder, value: owner[key] ?? "", oninput, autocapitalize: "off", rows: 1 });
}

/** Radio buttons in a row. `onchange` may return false to refuse the change. */
export function segmented(label, choices, onchange) {
  const name = newId();
  const radios = choices.map((value) =>
    h("input", {
      type: "radio",
      name,
      value,
      onchange: () => group.select(onchange(value) === false ? group.chosen : value),
    }),
  );
  const group = h(
    "div.segmented",
    { role: "radiogroup", "aria-label": label },
    radios.map((radio) => h("label", radio, h("span", radio.value))),
  );
  group.select = (value) => {
    const radio = radios[choices.indexOf(value)] ?? radios[0];
    [group.chosen, radio.checked] = [radio.value, true];
  };
  group.select(choices[0]);
  return group;
}

export function copyButton(text, label = "Copy") {
  const caption = h("span", { "aria-live": "polite" }, label);
  const button = h("button", { type: "button" }, icon("copy"), caption);
  button.onclick = () => {
    // `navigator.clipboard` is missing over plain HTTP, which is how a box on a LAN is reached.
    const supply = (event) => {
      event.clipboardData.setData("text/plain", text());
      event.preventDefault();
    };
    // A browser refuses to copy while the selection is in a password box.
    getSelection().selectAllChildren(caption);
    document.addEventListener("copy", supply);
    caption.textContent = document.execCommand("copy") ? "Copied" : "Select it to copy";
    document.removeEventListener("copy", supply);
    setTimeout(() => (caption.textContent = label), 1500);
  };
  return button;
}

/** A block of code with a button that copies it. If it is `shown` abridged, `whole` makes the text to copy. */
export const codeBlock = (shown, label, whole = () => shown) =>
  h("div.snippet", copyButton(whole, label), h("pre", { tabIndex: 0 }, shown));

/** A message in which `this` is set as code. */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
}

/** Shows an element above whichever page is open, until it is removed. */
export function pin(element) {
  document.querySelector("#pinned").append(element);
  element.scrollIntoView({ block: "nearest" });
}

/** Calls `action` at intervals, and when the window is returned to, until `page` has left the screen. */
export function poll(page, ms, action) {
  const tick = () => {
    if (page.isConnected) return document.hidden || action();
    clearInterval(timer);
    removeEventListener("focus", tick);
  };
  const timer = setInterval(tick, ms);
  addEventListener("focus", tick);
}

/** Wraps `draw` so that it skips what it drew last. Drawing that again would drop the focus, a selection or a click. */
export function whenChanged(draw) {
  let drawn = null;
  return (data) => drawn !== (drawn = JSON.stringify(data)) && draw(data);
}

/** A heading that ends in # is a column of numbers. */
export function table(label, headings, rows) {
  const names = headings.map((text) => text.replace("#", ""));
  const cell = (tag) => (content, column) =>
    h(headings[column].endsWith("#") ? `${tag}.number` : tag, { "data-name": names[column] }, content);
  return h(
    "div.scroll",
    { tabIndex: 0, role: "region", "aria-label": label },
    h("table", h("thead", h("tr", names.map(cell("th")))), h("tbody", rows.map((row) => h("tr", row.map(cell("td")))))),
  );
}

export const heading = (title, lead, ...actions) =>
  h("div.heading", h("div", h("h1", title), h("p.muted", lead)), actions);
export const facts = (pairs) =>
  h("dl.facts", pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);

export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
export const count = (number) => number.toLocaleString("en-US");
export const credits = (number) => `${count(number)} credit${number === 1 ? "" : "s"}`;
export const bytes = (size) => (size < 1e6 ? `${Math.ceil(size / 1e3)} kB` : `${(size / 1e6).toFixed(1)} MB`);
export const percent = (share) => `${(share * 100).toFixed(1)}%`;
export const millis = (ms) => `${ms < 10 ? ms.toFixed(1) : count(Math.round(ms))} ms`;
export const when = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
