import assert from 'node:assert/strict'
import { Sandbox, control, e2b, run, sleep, vms } from './support.mjs'

const on = (node) => (node ? { headers: { 'Aenv-Node': node } } : {})

// Prints the ID of a sandbox that holds that ID in its memory and on its disk.
export async function create(node, options = '{}') {
  const { template = 'base', ...rest } = JSON.parse(options)
  const sandbox = await Sandbox.create(template, { ...on(node), envs: { WHO: 'us' }, metadata: { job: '7' }, ...rest })
  await run(sandbox, `echo ${sandbox.sandboxId} | tee /dev/shm/memory >/disk`)
  console.log(sandbox.sandboxId)
}

// Each still has what `create` gave it. Those that are paused resume.
export async function whole(...ids) {
  for (const id of ids) {
    const sandbox = await Sandbox.connect(id)
    assert.equal(await run(sandbox, 'cat /dev/shm/memory /disk; echo "$WHO"'), `${id}\n${id}\nus`)
    assert.deepEqual((await sandbox.getInfo()).metadata, { job: '7' })
  }
}

export async function shell(id, script) {
  console.log(await run(await Sandbox.connect(id), script))
}

export async function pause(...ids) {
  for (const id of ids) assert.equal(await Sandbox.pause(id), true)
}

export async function killAll() {
  for (const { sandboxId } of await Sandbox.list().nextItems()) assert.equal(await Sandbox.kill(sandboxId), true)
  assert.deepEqual(vms(), [])
}

export async function pagingAcrossNodes() {
  const ids = []
  for (const node of 'abcbaca') ids.push((await Sandbox.create(on(node))).sandboxId)
  await Sandbox.pause(ids[2])
  const all = async (options, between = () => {}) => {
    const seen = []
    for (const pages = Sandbox.list(options); pages.hasNext; await between()) {
      const page = await pages.nextItems()
      assert.ok(page.length > 0 && page.length <= options.limit)
      seen.push(...page.map((info) => info.sandboxId))
    }
    return seen
  }
  for (const limit of [1, 2, 3, 7, 100]) {
    assert.deepEqual(await all({ limit, order: 'asc' }), ids)
    assert.deepEqual(await all({ limit }), ids.toReversed())
  }
  assert.deepEqual(await all({ limit: 2, query: { state: ['paused'] } }), [ids[2]])
  assert.equal((await control('GET', '/sandboxes')).json.length, 6)
  assert.equal((await control('GET', '/v2/sandboxes?limit=0')).status, 400)
  const { json } = await control('GET', `/sandboxes/metrics?sandbox_ids=${ids.slice(0, 3)}`)
  assert.deepEqual(Object.keys(json.sandboxes).sort(), ids.slice(0, 2).sort())
  assert.deepEqual(await all({ limit: 3, order: 'asc' }, () => Sandbox.kill(ids[0])), ids)
}

export async function buildAndUse() {
  const steps = e2b.Template({ fileContextPath: process.cwd() }).fromTemplate('box').copy('greeting', '/greeting')
  const info = await e2b.Template.build(steps.runCmd('cp /greeting /built'), 'team/made:v1', { memoryMB: 256 })
  assert.deepEqual((await e2b.Template.getTags('team/made')).map((it) => [it.tag, it.buildId]), [['v1', info.buildId]])
  for (const node of 'abc') assert.equal(await run(await Sandbox.create('team/made:v1', on(node)), 'cat /built'), 'hello')
}

export async function snapshot(id, name) {
  console.log((await (await Sandbox.connect(id)).createSnapshot(name ? { name } : {})).snapshotId)
}

// Prints the children's IDs, or the error.
export async function fork(id, count) {
  const parent = await Sandbox.connect(id)
  const children = await parent.fork({ count: Number(count) }).catch((error) => console.log(error.constructor.name))
  for (const child of children ?? []) {
    assert.equal(await run(child, 'cat /dev/shm/memory; echo "$WHO"'), `${id}\nus`)
    assert.deepEqual((await child.getInfo()).metadata, { job: '7' })
    assert.notEqual(child.envdAccessToken, parent.envdAccessToken)
    console.log(child.sandboxId)
  }
}

// The client keeps its handle, and a command keeps running, while the sandbox changes nodes.
export async function acrossDrain(id, node) {
  const sandbox = await Sandbox.connect(id)
  await sandbox.setTimeout(1000_000)
  const { endAt } = await sandbox.getInfo()
  const reader = await sandbox.commands.run('read -r line; echo "got $line"', { background: true, stdin: true, timeoutMs: 0 })
  await reader.disconnect()
  let draining = true
  const drained = control('POST', `/nodes/${node}/drain`).finally(() => (draining = false))
  for (; draining; await sleep(20)) assert.equal((await sandbox.getInfo()).state, 'running')
  console.log((await drained).text)
  const handle = await sandbox.commands.connect(reader.pid)
  await sandbox.commands.sendStdin(reader.pid, 'it\n')
  assert.equal((await handle.wait()).stdout, 'got it\n')
  assert.deepEqual((await sandbox.getInfo()).endAt, endAt)
}

export async function volumes() {
  const first = await e2b.Volume.create('first', on('b'))
  await e2b.Volume.create('second', on('c'))
  await assert.rejects(e2b.Volume.create('first', on('a')), /already a volume/)
  assert.deepEqual((await e2b.Volume.list()).map((it) => it.name), ['first', 'second'])
  await assert.rejects(Sandbox.create({ volumeMounts: { '/1': 'first', '/2': 'second' } }), /is on node c, not b/)
  const sandbox = await Sandbox.create({ volumeMounts: { '/data': first } })
  await run(sandbox, 'echo kept >/data/file')
  const { json } = await control('POST', '/nodes/b/drain')
  assert.match(json.stayed[sandbox.sandboxId], /has a volume/)
  assert.equal((await control('DELETE', '/nodes/b/drain')).status, 204)
  await sandbox.kill()
  assert.equal(await first.readFile('/file'), 'kept\n')
  assert.equal(await e2b.Volume.destroy('first'), true)
  await e2b.Volume.create('first', on('a'))
}
