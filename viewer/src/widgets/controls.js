// Keeps menus, fields and buttons in line with the state.

import { changeState, state } from "../model/state.js";
import { element } from "../util/dom.js";

/** @import { Setting } from "../model/state.js" */

/** Each control adds a function here that sets it from the state. @type {(() => void)[]} */
export const controlUpdaters = [];

export function updateControls() {
  for (const update of controlUpdaters) update();
}

/**
 * Adds a button that clears settings, and is shown while any of them is set.
 * @param {string} id @param {string} title @param {HTMLElement} parent @param {Setting[]} settings
 * @param {() => boolean} [applies]
 */
export function addResetButton(id, title, parent, settings, applies = () => true) {
  const button = parent.appendChild(element("button", { id }, title));
  button.onclick = () => changeState(Object.fromEntries(settings.map((setting) => [setting, ""])));
  controlUpdaters.push(() => (button.hidden = !applies() || settings.every((setting) => !state[setting])));
}
