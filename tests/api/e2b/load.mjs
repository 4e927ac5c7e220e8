import assert from 'node:assert/strict'
import { createInterface } from 'node:readline'
import { Sandbox, run, sleep } from './support.mjs'

// For each line on stdin, prints the milliseconds from asking for a sandbox until its first command has answered.
export async function firstCommand(template) {
  for await (const _ of createInterface(process.stdin)) {
    const began = performance.now()
    const sandbox = await Sandbox.create(template)
    await run(sandbox, 'true')
    const elapsed = performance.now() - began
    await sandbox.kill()
    console.log(elapsed.toFixed(3))
  }
}

// Any failure but a 429 ends it. Prints how many rounds were completed, and how many calls were refused.
export async function crowd(clients, seconds) {
  const end = Date.now() + seconds * 1000
  const counts = { rounds: 0, refused: 0 }
  const unlessFull = async (call) => {
    try {
      return await call
    } catch (error) {
      if (error.name !== 'RateLimitError') throw error
      counts.refused++
      await sleep(1000)
    }
  }
  const client = async (_, number) => {
    while (Date.now() < end) {
      const parent = await unlessFull(Sandbox.create({ retries: 0 }))
      if (!parent) continue
      const word = `${number}-${counts.rounds}`
      await run(parent, `echo ${word} >/dev/shm/word`)
      for (const child of (await unlessFull(parent.fork())) ?? []) {
        assert.equal(await run(child, 'cat /dev/shm/word'), word)
        assert.ok(await child.kill())
        counts.rounds++
      }
      assert.ok(await parent.kill())
    }
  }
  await Promise.all(Array.from({ length: Number(clients) }, client))
  console.log(counts.rounds, counts.refused)
}
