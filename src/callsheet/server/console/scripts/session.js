// A tab belongs to one person. It keeps its own copy of the key, so a sign-in elsewhere can't
// change who it speaks for. When that person goes, the tab forgets everything and loads afresh.

import { device, tab } from "./saved.js";

export const session = {
  me: null, // the answer of /api/me, once the server has accepted us
  refused: false, // whether the server has asked for a key
  wrongKey: false, // whether it did so although we sent one
  leaving: false, // whether the tab is about to load afresh, and so must send nothing
};

export function signIn(key, lasting) {
  tab.set("key", key);
  if (lasting) device.set("key", key);
}

export function signOut() {
  device.set("key", null);
  device.set("last sign-out", `${Date.now()} ${Math.random()}`);
  startAfresh();
}

/** The server says who we are. That can be someone new, as when a host's cookie has changed. */
export function meet(me) {
  const known = tab.get("person");
  const person = JSON.stringify([me.id, me.tenant ?? null]);
  if (known && known !== person) return startAfresh({ keepKey: true });
  tab.set("person", person);
  Object.assign(session, { me, refused: false });
}

/** The server wants a key. Drafts and unsent requests stay, in case the same person comes back. */
export function refuse() {
  Object.assign(session, { me: null, refused: true, wrongKey: Boolean(tab.get("key")) });
  if (device.get("key") === tab.get("key")) device.set("key", null);
  tab.set("key", null);
}

function startAfresh({ keepKey = false } = {}) {
  session.leaving = true;
  tab.close(keepKey && "key");
  document.body.hidden = true;
  history.replaceState(null, "", location.pathname);
  location.reload();
}

/** A tab that slept through a sign-out, or was at another site, learns of it here too. */
function followSignOut() {
  const last = device.get("last sign-out");
  if (tab.get("person") && tab.get("last sign-out") !== last) startAfresh();
  else tab.set("last sign-out", last);
}

followSignOut();
for (const event of ["storage", "pageshow", "focus"]) addEventListener(event, followSignOut);
if (!tab.get("person")) tab.set("key", tab.get("key") ?? device.get("key"));

export const may = (scope) => session.me.scopes.includes(scope) || session.me.scopes.includes("*");

/** Two tenants may each have a caller of one name. */
export const owns = (run) => run.caller === session.me.id && run.tenant === session.me.tenant;

export const commands = (run) => owns(run) || may("admin");
