// Makes a double click or a double tap on a button, or a held Enter key, act once.

const DOUBLE_TAP_MS = 350;
const DOUBLE_TAP_PIXELS = 24;

export function ignoreRepeats() {
  // The first click may move or remove its button, so the second is dropped wherever it lands.
  let beganOnButton = false;
  let isTouch = false;
  let lastClick = null;
  const ignore = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  // `detail` counts the clicks of a mouse, but cannot be relied on for taps.
  const isSecondTap = ({ timeStamp, screenX, screenY }) =>
    isTouch &&
    lastClick &&
    timeStamp - lastClick.timeStamp < DOUBLE_TAP_MS &&
    Math.hypot(screenX - lastClick.screenX, screenY - lastClick.screenY) < DOUBLE_TAP_PIXELS;
  const onMouse = (event) => {
    if (!event.detail) return; // from the keyboard or from a script
    if (event.detail === 1 && !isSecondTap(event)) beganOnButton = Boolean(event.target.closest?.("button"));
    else if (beganOnButton) ignore(event);
    if (event.type === "click") lastClick = event;
  };
  const onKey = (event) => {
    const addsLine = event.target.matches?.("textarea") && !event.ctrlKey && !event.metaKey;
    if (event.key === "Enter" && event.repeat && !addsLine) ignore(event);
  };
  addEventListener("pointerdown", (event) => (isTouch = event.pointerType === "touch"), true);
  addEventListener("mousedown", onMouse, true);
  addEventListener("click", onMouse, true);
  addEventListener("keydown", onKey, true);
}
