// Files: attaching them to a question, and saving those of a run. None is ever shown as a page.

import { readBlob, runPath } from "./api.js";
import { reveal } from "./exact.js";
import { parse, stringify } from "./json.js";
import { number, t } from "./language.js";
import { tab } from "./saved.js";
import { session } from "./session.js";
import { h, icon, redraw, useMemo, useRef } from "./view.js";
import { button, complaining, iconButton } from "./widgets.js";

const ROOM_FOR_TEXT = 20_000; // bytes of a request that are left for the question itself

// A list of files is saved apart from all else, so that one too large to be stored costs only
// itself at a reload. Each file has a `name`, a `size` and its `data` in base64.
export const savedFiles = (place) => parse(tab.get(`files ${place}`) ?? "[]");

export function saveFiles(place, files) {
  tab.set(`files ${place}`, files.length ? stringify(files) : "");
  redraw();
}

/** Let the browser save something. As plain bytes, it can't be opened as a page of our origin. */
export function saveAs(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const sizeOf = (bytes) => `${number(Math.ceil(bytes / 1000))} kB`;

/** A button for each of these files of the run, which downloads it. */
export function downloads(run, files = []) {
  const one = ({ name, size, digest }) =>
    button(
      ".small",
      [icon("download"), h("span", reveal(name)), h("span.muted", sizeOf(size))],
      async () => saveAs(name, await readBlob(`${runPath(run.id)}/files/${digest}`)),
    );
  return files.length > 0 && h("div.files", files.map(one));
}

export const askedFiles = (run) => run.steps[0].question.at(-1)?.files;

function inBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(file.size ? reader.result.split(",").at(-1) : "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** A server that refuses a body may cut the connection, which would look like a passing fault. */
async function attach(place, chosen) {
  const most = Math.max(Math.floor(((session.me.body_bytes - ROOM_FOR_TEXT) * 3) / 4), 0);
  const total = [...savedFiles(place), ...chosen].reduce((sum, { size }) => sum + size, 0);
  if (total > most)
    throw new Error(t("A question's files may have {size} together.", { size: sizeOf(most) }));
  const read = async (file) => ({ name: file.name, size: file.size, data: await inBase64(file) });
  const added = await Promise.all(chosen.map(read));
  saveFiles(place, [...savedFiles(place), ...added]);
}

export function AttachButton({ place }) {
  const input = useRef();
  function onChange({ target }) {
    const chosen = [...target.files];
    target.value = ""; // So that the same file can be chosen again.
    complaining(() => attach(place, chosen));
  }
  return [
    h("input", { ref: input, type: "file", multiple: true, hidden: true, onChange }),
    iconButton("paperclip", t("Attach files"), () => input.current.click()),
  ];
}

/** The files that will go with the next question, each with a button that removes it. */
export function Attached({ place }) {
  const stored = tab.get(`files ${place}`);
  const files = useMemo(() => savedFiles(place), [stored]);
  const one = (file) =>
    button(
      ".small",
      [h("span", reveal(file.name)), h("span.muted", sizeOf(file.size)), icon("x")],
      () => saveFiles(place, files.toSpliced(files.indexOf(file), 1)),
      { "aria-label": t("Remove {name}", { name: file.name }) },
    );
  return files.length > 0 && h("div.files", files.map(one));
}
