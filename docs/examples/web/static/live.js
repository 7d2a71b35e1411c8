// Folds a gateway's stream into the results of a page's queries, through any interruption.

const SILENCE_MS = 40000;  // the gateway says something every 15 seconds

// Calls onDraw(results, edits, lsn) with each wanted query's rows, in order and all as of the commit
// at lsn, and with the page's edits that those rows do not include yet.  Calls onState("live",
// "loading" or "reconnecting"), and onEnd(cause) once if the stream cannot go on.
export function live(url, { onDraw, onState, onEnd }) {
  const source = new EventSource(url);
  const folds = new Map();  // by query: { rows, ready }
  const edits = new Map();  // by number: { edit, settled }
  let stream = null;        // the gateway's name for it
  let wanted = {};
  let asked = null;         // the latest request for queries
  let asking = false;
  let results = null;       // as of the last boundary at which all were complete
  let lsn = null;
  let lastEdit = 0;
  let stopped = false;
  let watchdog;

  function stop() {
    stopped = true;
    clearTimeout(watchdog);
    source.close();
  }

  function end(cause) {
    if (stopped) return;
    stop();
    onEnd(cause);
  }

  function expectMore() {
    clearTimeout(watchdog);
    watchdog = setTimeout(end, SILENCE_MS, "silence");
  }

  // Requests go one at a time, so that an earlier one cannot overtake a later one.
  async function ask() {
    const body = JSON.stringify(wanted);
    if (asking || stopped || !stream || body === asked) return;
    const name = stream;
    asked = body;
    asking = true;
    const response = await fetch(`${url}?stream=${name}`, { method: "PUT", body }).catch(() => null);
    if (!response) {  // the line is down, and the request is safe to repeat
      asked = null;
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
    asking = false;
    if (!response || response.ok || name !== stream) ask();
    else end("refused");
  }

  function apply(event) {
    if (event.query && !folds.has(event.query)) folds.set(event.query, { rows: new Map() });
    const fold = folds.get(event.query);
    switch (event.op) {
      case "add":
      case "edit": fold.rows.set(JSON.stringify(event.key), event); break;
      case "remove": fold.rows.delete(JSON.stringify(event.key)); break;
      case "reset": folds.delete(event.query); break;
      case "ready": fold.ready ||= event.cause !== "paced"; break;
      case "mark": Object.assign(edits.get(event.edit) ?? {}, { settled: true }); break;
      case "end": end(event.cause); break;
      case "open":  // a new stream, which has no subscriptions and owes no marks
        folds.clear();
        for (const entry of edits.values()) entry.settled = true;
        stream = event.stream;
        asked = null;
        ask();
    }
  }

  // Takes the results from the folds, unless a query is still loading.
  function gather() {
    const names = Object.keys(wanted);
    if (!names.every((name) => folds.get(name)?.ready)) return false;
    results = Object.fromEntries(names.map((name) => [name,
      [...folds.get(name).rows.values()].sort((a, b) => a.rank - b.rank).map((event) => event.new)]));
    for (const [number, { settled }] of edits) if (settled) edits.delete(number);
    return true;
  }

  function draw() {
    if (results && !stopped) onDraw(results, [...edits.values()].map(({ edit }) => edit), lsn);
  }

  // A message ends at a boundary, so the folds are never left between two.
  source.onmessage = ({ data }) => {
    expectMore();
    const message = JSON.parse(data);
    message.events.forEach(apply);
    if (stopped) return;
    lsn = message.lsn ?? lsn;
    const complete = gather();
    if (complete && message.events.length) draw();
    onState(complete ? "live" : "loading");
  };

  // After a network error the browser calls again by itself, with Last-Event-ID.  After an error
  // status it gives up.
  source.onerror = () => {
    if (source.readyState === EventSource.CLOSED) end("refused");
    else onState("reconnecting");
  };

  expectMore();
  onState("loading");
  return {
    stop,

    // Takes all the queries that the page now wants, as { name: [parameter, ...] }.
    want(queries) {
      wanted = queries;
      ask();
      if (gather()) draw();
    },

    // Shows an edit at once, and until the rows include it or its write fails.  write() is given
    // the query string with which its request asks for a mark.
    async edit(edit, write) {
      const number = String(++lastEdit);
      edits.set(number, { edit });
      draw();
      try {
        return await write(new URLSearchParams({ stream, edit: number }));
      } catch (error) {
        edits.delete(number);
        draw();
        throw error;
      }
    },
  };
}
