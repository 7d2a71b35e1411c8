// pushidx from node-postgres.  It connects as PGHOST and its kin say.
//
//     node with_pg.js follow TENANT STATUS    prints the orders whenever they change
//     node with_pg.js nearest LANG K          prints K ids for each vector on standard input
'use strict';

const readline = require('readline');
const { Client } = require('pg');

const ORDERS = `SELECT id, status, amount FROM orders WHERE tenant_id = $1 AND status = $2
                ORDER BY amount DESC, id`;

// Yields the orders, largest first, at each boundary.
async function* follow(client, tenant, status) {
  await client.query('SELECT pushidx.subscribe_query($1, $2)', [ORDERS, [tenant, status]]);
  const rows = new Map();
  let ready = false;
  for (;;) {
    // JSON.parse would round a key above 2^53, so take it as text.
    const { rows: events } = await client.query(`
      SELECT op, cause, key->>'id' AS id, rank, new, last_in_xact
      FROM pushidx.receive(timeout => '30s')`);
    for (const { op, cause, id, rank, new: row, last_in_xact } of events) {
      if (op === 'add' || op === 'edit') rows.set(id, { rank, row: { ...row, id } });
      else if (op === 'remove') rows.delete(id);
      else if (op === 'ready' && cause === null) ready = true;
      else if (op === 'reset') { rows.clear(); ready = false; }
      else if (op === 'end') return;
      if (ready && last_in_xact) {
        yield [...rows.values()].sort((a, b) => a.rank - b.rank).map((held) => held.row);
      }
    }
  }
}

async function nearest(client, lang, vector, k) {
  const { rows } = await client.query({
    name: 'nearest',
    text: 'SELECT id FROM docs WHERE lang = $1 ORDER BY embedding <=> $2 LIMIT $3',
    values: [lang, Array.from(vector), k],    // a Float32Array would be sent as raw bytes
  });
  return rows.map((row) => row.id);
}

async function main(command, first, second) {
  const client = new Client();
  await client.connect();
  try {
    if (command === 'follow') {
      for await (const orders of follow(client, Number(first), second)) {
        console.log(JSON.stringify(orders));
      }
    } else {
      for await (const line of readline.createInterface({ input: process.stdin })) {
        const vector = Float32Array.from(line.trim().split(/\s+/));
        console.log((await nearest(client, first, vector, Number(second))).join(' '));
      }
    }
  } finally {
    await client.end();
  }
}

main(...process.argv.slice(2));
