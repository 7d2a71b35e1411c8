// Folds a gateway's stream into rows, and keeps doing so through any interruption.

const SILENCE_MS = 40000;  // the gateway says something every 15 seconds

// Calls onRows(rows, loaded) after each transaction or load, onState("live", "loading" or
// "reconnecting"), and onEnd(cause) once if the stream cannot go on.  Returns a function that stops it.
export function live(url, { onRows, onState, onEnd }) {
  const source = new EventSource(url);
  const rows = new Map();
  let ready = false;
  let watchdog;

  function stop() {
    clearTimeout(watchdog);
    source.close();
  }

  function end(cause) {
    stop();
    onEnd(cause);
  }

  function expectMore() {
    clearTimeout(watchdog);
    watchdog = setTimeout(end, SILENCE_MS, "silence");
  }

  source.onmessage = ({ data }) => {
    expectMore();
    const events = JSON.parse(data);
    for (const event of events) {
      const key = JSON.stringify(event.key);
      switch (event.op) {
        case "add":
        case "edit": rows.set(key, event.new); break;
        case "remove": rows.delete(key); break;
        case "reset": rows.clear(); ready = false; break;
        case "ready": ready = true; break;
        case "end": return end(event.cause);
      }
    }
    if (ready && events.length) onRows([...rows.values()], events.some(({ op }) => op === "ready"));
    onState(ready ? "live" : "loading");
  };

  // After a network error the browser calls again by itself, with Last-Event-ID.  After an error
  // status it gives up.
  source.onerror = () => {
    if (source.readyState === EventSource.CLOSED) end("refused");
    else onState("reconnecting");
  };

  expectMore();
  onState("loading");
  return stop;
}
