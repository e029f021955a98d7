// The thread that is chosen: its name, and who created it where.

import { get } from "./api.js";
import { byId, element, fill, span } from "./dom.js";
import { Latest } from "./latest.js";
import { onChange } from "./redraw.js";

/**
 * An element of `/threads`.
 * @typedef {{pid: number, tid: number, name: string, name_cut: boolean, role: string, cpu_seconds: number,
 *   sampled_seconds: number, started_at: string, ended_at: string | null, creator_tid?: number,
 *   creation_stack?: string[]}} Thread
 */
/** @typedef {{thread: Thread, creator?: Thread}} Chosen */

/** @type {Latest<Chosen>} */
const latest = new Latest();

/** @param {Thread} thread */
export const nameOf = ({ name, name_cut: isCut }) => (isCut ? `${name}…` : name);

/** Innermost frame first. @param {Thread} thread */
export const creationStack = ({ creation_stack: frames = [] }) =>
  element("ol", { className: "stack" }, ...[...frames].reverse().map((name) => element("li", {}, name)));

/**
 * The newest thread with that id, among those that had started by `until`.
 * @param {string} tid @param {string} until @param {AbortSignal} signal @returns {Promise<Thread | undefined>}
 */
const fetchThread = async (tid, until, signal) => (await get("threads", { tid, until }, signal)).body.at(-1);

const draw = onChange((/** @type {Chosen | undefined} */ chosen) => {
  byId("thread").hidden = !chosen;
  if (!chosen) return;
  const { thread, creator } = chosen;
  const identity = [element("b", {}, nameOf(thread)), span("faint", ` is a thread of process ${thread.pid}`)];
  if (!thread.creator_tid)
    return fill(byId("thread"), [...identity, span("faint", ". Its creation was not seen.")]);
  const by = `${creator ? nameOf(creator) : "thread"} (${thread.creator_tid})`;
  const summary = element("summary", {}, ...identity, span("faint", ", created by "), by);
  fill(byId("thread"), [element("details", {}, summary, creationStack(thread))]);
});

/** Returns its name, once that is known. @param {import("./view.js").View} view */
export function showThread({ tid, until }) {
  latest.ask([tid, tid && until], async (signal) => {
    const thread = tid ? await fetchThread(tid, until, signal) : undefined;
    if (!thread?.creator_tid) return thread && { thread };
    // History may have forgotten the creator.
    return {
      thread,
      creator: await fetchThread(String(thread.creator_tid), until, signal).catch(() => undefined),
    };
  });
  const chosen = String(latest.value?.thread.tid) === tid ? latest.value : undefined;
  draw(chosen);
  return chosen && nameOf(chosen.thread);
}
