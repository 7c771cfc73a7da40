// Keeps the keyboard's focus in the widget when the control that has it is redrawn, hidden or
// disabled. It would otherwise go back to the notebook, where the next key may delete a cell.

const isUsable = (element) => element.isConnected && !element.disabled && element.offsetParent !== null;
const pathTo = (element, root) => (element === root ? [] : [...pathTo(element.parentNode, root), [...element.parentNode.children].indexOf(element)]);

/** Gives an observer, which the caller disconnects. */
export function keepFocus(root) {
  let held = null;

  function rescue() {
    if (!held || isUsable(held.element)) return;
    const { element, path } = held;
    held = null;
    if (![element, document.body].includes(document.activeElement)) return;
    const successor = path.reduce((parent, at) => parent?.children[at], root);
    const isSame = successor?.className === element.className && successor.title === element.title && isUsable(successor);
    (isSame ? successor : root).focus({ preventScroll: true });
  }

  root.addEventListener("focusin", ({ target }) => (held = { element: target, path: pathTo(target, root) }));
  // Some browsers report a removal as a loss of focus, before the element has gone.
  root.addEventListener("focusout", ({ target }) => queueMicrotask(() => held?.element === target && (isUsable(target) ? document.activeElement !== target && (held = null) : rescue())));
  const observer = new MutationObserver(rescue);
  observer.observe(root, { subtree: true, childList: true, attributeFilter: ["disabled", "hidden"] });
  return observer;
}
