// JSON without loss. `JSON.parse` rounds 12345678901234567891, which may be an account to pay.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]:,]|[^\s"{}[\]:,]+/g;
const MARK = crypto.getRandomValues(new Uint32Array(4)).join("-"); // a key that no data holds

class Digits {
  constructor(text) {
    this.text = text;
  }
  valueOf() {
    return Number(this.text);
  }
}

export const tokensOf = (text) => text.match(TOKEN) ?? [];

export function parse(text) {
  const rounds = (token) => /^-?\d.{15}/.test(token) && String(Number(token)) !== token;
  const marked = text.replace(TOKEN, (token) => (rounds(token) ? `{"${MARK}":"${token}"}` : token));
  if (marked.length === text.length) return JSON.parse(text);
  return JSON.parse(marked, (_, value) => (value?.[MARK] ? new Digits(value[MARK]) : value));
}

export function stringify(value) {
  if (value instanceof Digits) return value.text;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(stringify)}]`;
  return `{${Object.entries(value).map(([key, one]) => `${JSON.stringify(key)}:${stringify(one)}`)}}`;
}

export function isStructure(text) {
  try {
    return /^\s*[{[]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

/** The members of an object's text, in order, each as its name and its value's text. */
export function membersOf(text) {
  const members = [];
  let depth = 0;
  let member = [];
  for (const token of tokensOf(text).slice(1)) {
    if (depth === 0 && (token === "," || token === "}")) {
      if (member.length) members.push([JSON.parse(member[0]), member.slice(2).join("")]);
      member = [];
      continue;
    }
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    member.push(token);
  }
  return members;
}
