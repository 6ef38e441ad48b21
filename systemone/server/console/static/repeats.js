// Makes a double click on a button, or a held Enter key, act once.

export function ignoreRepeats() {
  // The first click may move or remove its button, so the second is dropped wherever it lands.
  let beganOnButton = false;
  const ignore = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  const onMouse = (event) => {
    if (event.detail === 1) beganOnButton = Boolean(event.target.closest?.("button"));
    else if (event.detail > 1 && beganOnButton) ignore(event);
  };
  const onKey = (event) => {
    const addsLine = event.target.matches?.("textarea") && !event.ctrlKey && !event.metaKey;
    if (event.key === "Enter" && event.repeat && !addsLine) ignore(event);
  };
  addEventListener("mousedown", onMouse, true);
  addEventListener("click", onMouse, true);
  addEventListener("keydown", onKey, true);
}
