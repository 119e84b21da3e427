// Hashes text, for ids and colours that stay the same from one profile to the next.

/** The 32-bit FNV-1a hash. @param {string} text */
export function hashOf(text) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return hash >>> 0;
}
