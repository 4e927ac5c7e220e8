import assert from 'node:assert/strict'
import { Sandbox, run } from './support.mjs'

// Prints the ID of a sandbox that has a network, and a note in its memory.
export async function create() {
  const sandbox = await Sandbox.create({ timeoutMs: 600_000, requestTimeoutMs: 120_000 })
  assert.match(await run(sandbox, 'echo held >/dev/shm/note; ip route'), /^default via/)
  console.log(sandbox.sandboxId)
}

export async function findAgain(id) {
  const sandbox = await Sandbox.connect(id)
  assert.equal(await run(sandbox, 'cat /dev/shm/note'), 'held')
  assert.equal(await sandbox.kill(), true)
}
