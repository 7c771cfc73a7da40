// The browser's end of protocol.py. The cost of asking is mostly per message, so requests go in
// batches, one batch at a time, and a newer request for a method replaces the one that waits.

const TYPED = { uint8: Uint8Array, int32: Int32Array, uint32: Uint32Array, float32: Float32Array, float64: Float64Array };

function decoded(value, buffers) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map((item) => decoded(item, buffers));
  if ("$number" in value) return Number(value.$number);
  if ("$array" in value) {
    const { buffer, byteOffset, byteLength } = buffers[value.buffer];
    return new TYPED[value.$array](buffer.slice(byteOffset, byteOffset + byteLength));
  }
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, decoded(item, buffers)]));
}

export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
export const samePlace = (a, b) => Object.keys(a).every((key) => same(a[key], b[key]));

export class Kernel {
  #model;
  #lost;
  #used = new WeakSet(); // the first screen's replies that have been given out
  #waiting = new Map(); // by method
  #sent = new Map(); // by id
  #prefix = Math.random().toString(36).slice(2); // Every view of a widget hears every reply.
  #count = 0;

  /** `lost` is called once the kernel that made the widget is gone. */
  constructor(model, lost) {
    this.#model = model;
    this.#lost = lost;
    model.on("comm_live_update", lost); // after a restart
    model.on("msg:custom", (replies, buffers) => this.#receive(replies, buffers));
  }

  /** Calls `done` with `{result}` or `{error}`, unless a newer request for `method` overtakes. */
  ask(method, selection, params, done) {
    const first = this.#model.get("_first");
    const shipped = first.replies.find((reply) => reply.id === method && !this.#used.has(reply));
    if (shipped) this.#used.add(shipped);
    if (shipped && same(params, {}) && samePlace(selection, first.selection)) {
      queueMicrotask(() => done(decoded(shipped, first.buffers)));
      return;
    }
    this.#waiting.set(method, { request: { id: `${this.#prefix}-${this.#count++}`, method, selection, params }, done });
    queueMicrotask(() => this.#send());
  }

  #send() {
    if (this.#sent.size || !this.#waiting.size) return;
    const batch = [...this.#waiting.values()];
    this.#waiting.clear();
    for (const { request, done } of batch) this.#sent.set(request.id, done);
    try {
      this.#model.send(batch.map(({ request }) => request));
    } catch {
      this.#lost(); // after a shutdown
    }
  }

  #receive(replies, buffers) {
    const mine = replies.filter(({ id }) => this.#sent.has(id)).map((reply) => [this.#sent.get(reply.id), reply]);
    if (!mine.length) return;
    this.#sent.clear();
    queueMicrotask(() => this.#send());
    for (const [done, reply] of mine) done(decoded(reply, buffers));
  }
}
