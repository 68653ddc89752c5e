// patch makes one node's children like another's, and touches only what differs.
// So a refresh keeps the focus, the selection, what is typed and what is unfolded.
export function patch(shown, fresh) {
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((node) => node.id));
  for (const node of [...shown.children]) {
    if (node.id && !ids.has(node.id)) node.remove();
  }
  wanted.forEach((node, position) => {
    const match = node.id ? [...shown.children].find((child) => child.id === node.id) : shown.childNodes[position];
    if (match?.nodeName !== node.nodeName || match.id !== node.id) {
      shown.insertBefore(node, shown.childNodes[position] ?? null);
      return;
    }
    // Moving the match would take its focus away, so what stands before it goes.
    while (shown.childNodes[position] !== match) shown.childNodes[position].remove();
    patchNode(match, node);
  });
  while (shown.childNodes.length > wanted.length) shown.lastChild.remove();
}

function patchNode(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  patch(shown, fresh);
}
