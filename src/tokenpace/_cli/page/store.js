// The calls and the sessions, as columns over all the batches that `batch.py` has made. A row is an index into them.
import { isLabel, LINE, START } from "tokenpace/settings.js";

function unpacked(text, Type) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Type(bytes.buffer);
}

/** One section of one batch. A column is unpacked when it is first read. */
class Part {
  #values = new Map();

  constructor({ section, size, columns }) {
    this.section = section;
    this.size = size;
    this.columns = new Map(columns.map((column) => [column.key, column]));
  }

  /** Numbers with NaN, or texts with null, where a row has none. */
  values(key) {
    if (!this.#values.has(key)) {
      const { rows, numbers, texts, codes } = this.columns.get(key);
      const found = numbers
        ? unpacked(numbers, Float64Array)
        : unpacked(codes, texts.length <= 256 ? Uint8Array : Uint32Array);
      const values = numbers ? new Float64Array(this.size).fill(Number.NaN) : new Array(this.size).fill(null);
      const bits = unpacked(rows, Uint8Array);
      for (let row = 0, at = 0; row < this.size; row++) {
        if (bits[row >> 3] & (1 << (row & 7))) values[row] = numbers ? found[at++] : texts[found[at++]];
      }
      this.#values.set(key, values);
    }
    return this.#values.get(key);
  }
}

class Section {
  #parts = [];
  #derived = new Map();
  size = 0;

  reset(parts) {
    this.#parts = [];
    this.#derived.clear();
    this.size = 0;
    for (const part of parts) {
      this.#parts.push({ part, offset: this.size });
      this.size += part.size;
    }
  }

  /** What `make` gives, kept until the rows change. */
  derived(name, make) {
    if (!this.#derived.has(name)) this.#derived.set(name, make());
    return this.#derived.get(name);
  }

  #having(key, kind) {
    return this.#parts.filter(({ part }) => part.columns.get(key)?.[kind]);
  }

  has(key) {
    return this.#parts.some(({ part }) => part.columns.has(key));
  }

  numbers(key) {
    return this.derived(`numbers ${key}`, () => {
      const all = new Float64Array(this.size).fill(Number.NaN);
      for (const { part, offset } of this.#having(key, "numbers")) all.set(part.values(key), offset);
      return all;
    });
  }

  texts(key) {
    return this.derived(`texts ${key}`, () => {
      const all = new Array(this.size).fill(null);
      for (const { part, offset } of this.#having(key, "texts")) {
        const values = part.values(key);
        for (let row = 0; row < part.size; row++) all[offset + row] = values[row];
      }
      return all;
    });
  }

  distinct(key) {
    const texts = () => this.#having(key, "texts").flatMap(({ part }) => part.columns.get(key).texts);
    return this.derived(`distinct ${key}`, () => new Set(texts()));
  }

  labels() {
    const keys = () => this.#parts.flatMap(({ part }) => [...part.columns.keys()].filter(isLabel));
    return this.derived("labels", () => [...new Set(keys())].sort());
  }

  rows() {
    return this.derived("rows", () => Array.from({ length: this.size }, (_, row) => row));
  }

  /** Unlike a row, it stays as others come and go. With the time in it, it names no other call in another run. */
  idOf(row) {
    return `${this.numbers(LINE)[row]}-${Math.round(this.numbers(START)[row] * 1000).toString(36)}`;
  }

  /** The row with that id, or -1. */
  rowOf(id) {
    const row = this.numbers(LINE).indexOf(Number.parseInt(id, 10));
    return row >= 0 && this.idOf(row) === id ? row : -1;
  }

  /** All that one row has, by key. */
  record(row) {
    const { part, offset } = this.#parts.findLast((each) => each.offset <= row);
    const entries = [...part.columns.keys()].map((key) => [key, part.values(key)[row - offset]]);
    return new Map(entries.filter(([, value]) => value !== null && !Number.isNaN(value)));
  }
}

/** With embeddings and the other operations. */
export const calls = new Section();
export const sessions = new Section();

const batches = new Map();

/** A batch replaces the one with its number, and those before `oldest` are dropped. */
export function load(news, oldest) {
  for (const number of batches.keys()) if (number < oldest) batches.delete(number);
  for (const { number, parts } of news) {
    batches.set(
      number,
      parts.map((part) => new Part(part)),
    );
  }
  const parts = [...batches.values()].flat();
  calls.reset(parts.filter((part) => part.section !== "session"));
  sessions.reset(parts.filter((part) => part.section === "session"));
}
