export const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// The reverse of `packed` in drawing.py.
export function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
