import assert from 'node:assert/strict'
import { Sandbox, command, control, e2b, routeTo, run, send, until, vms } from './support.mjs'

const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000
const stateOf = async (sandbox) => (await sandbox.getInfo()).state
const listed = async (options) => (await Sandbox.list(options).nextItems()).map((info) => info.sandboxId)

export async function lifecycle() {
  const metadata = { job: '7', 'a b+': 'c&d=%20é' }
  const sandbox = await Sandbox.create({ timeoutMs: 600_000, metadata, envs: { GREETING: 'it\'s "so" $HOME' } })
  assert.equal(await run(sandbox, 'echo "$GREETING"'), 'it\'s "so" $HOME')
  assert.deepEqual(vms().map((vm) => [vm.id, vm.labels]), [[sandbox.sandboxId, metadata]])
  const info = await sandbox.getInfo()
  assert.deepEqual([info.templateId, info.state, info.memoryMB, info.cpuCount], ['base', 'running', 256, 1])
  assert.deepEqual(await listed({ query: { metadata } }), [sandbox.sandboxId])
  assert.deepEqual(await listed({ query: { metadata: { job: '8' } } }), [])

  assert.ok(Math.abs((await secondsLeft(sandbox)) - 570) < 31)
  await sandbox.setTimeout(200_000)
  assert.ok((await secondsLeft(sandbox)) <= 200)
  await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 900_000 })
  await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 5000 })
  assert.ok((await secondsLeft(sandbox)) > 800)

  await run(sandbox, 'echo held >/dev/shm/memory')
  assert.equal(await sandbox.pause(), true)
  assert.equal(await sandbox.pause(), false)
  assert.equal(await sandbox.isRunning(), false)
  await assert.rejects(run(sandbox, 'true'), /not running|paused/)
  assert.deepEqual(await listed({ query: { state: ['paused'] } }), [sandbox.sandboxId])
  assert.deepEqual(await listed({ query: { state: ['running'] } }), [])
  const again = await Sandbox.connect(sandbox.sandboxId)
  assert.equal(await run(again, 'cat /dev/shm/memory; echo "$GREETING" | wc -c'), 'held\n16')
  assert.equal(await sandbox.isRunning(), true)

  assert.equal(await sandbox.kill(), true)
  assert.equal(await sandbox.kill(), false)
  assert.equal(await sandbox.isRunning(), false)
  await assert.rejects(sandbox.getInfo(), e2b.NotFoundError)
  assert.deepEqual(vms(), [])
}

export async function commandsVm() {
  const id = command('aenv-vm', 'start', 'box', '--label', 'from=shell')
  command('aenv-vm', 'exec', '-d', id, '--', 'sleep', '1000')
  assert.deepEqual(await listed({ query: { metadata: { from: 'shell' }, template: 'base' } }), [id])
  const sandbox = await Sandbox.connect(id)
  assert.ok((await secondsLeft(sandbox)) > 1e9)
  assert.deepEqual((await sandbox.commands.list()).map((it) => [it.cmd, it.args]), [['sleep', ['1000']]])
  assert.equal((await send('GET', '/', { headers: routeTo(sandbox, 80) })).status, 403)
  command('aenv-vm', 'pause', id)
  assert.equal(await stateOf(sandbox), 'paused')
  command('aenv-vm', 'rm', id)
  assert.deepEqual(await listed(), [])
}

export async function paging() {
  const first = await Sandbox.create()
  const startedAfter = new Date()
  const ids = [first, ...(await first.fork({ count: 4 }))].map((sandbox) => sandbox.sandboxId)
  const pages = Sandbox.list({ limit: 2, order: 'asc' })
  const seen = (await pages.nextItems()).map((info) => info.sandboxId)
  assert.deepEqual(await listed({ query: { startedAfter }, order: 'asc' }), ids.slice(1))
  await Sandbox.kill(seen[1])
  while (pages.hasNext) seen.push(...(await pages.nextItems()).map((info) => info.sandboxId))
  assert.deepEqual(seen, ids)
  assert.deepEqual(await listed({ limit: 1 }), [ids[4]])
  assert.deepEqual(await listed({ query: { template: 'other' } }), [])
}

export async function deadlines() {
  const [killed, paused, waking] = await Promise.all([
    Sandbox.create(),
    Sandbox.create({ lifecycle: { onTimeout: 'pause' } }),
    Sandbox.create({ lifecycle: { onTimeout: 'pause', autoResume: true } }),
  ])
  await run(waking, 'echo held >/dev/shm/memory')
  for (const sandbox of [killed, paused, waking]) await sandbox.setTimeout(1000)
  await until(() => vms().map((vm) => vm.state).join() === 'paused,paused')
  await assert.rejects(killed.getInfo(), e2b.NotFoundError)
  await assert.rejects(paused.files.exists('/'), e2b.TimeoutError)

  assert.equal((await send('GET', '/envs', { headers: routeTo(waking) })).status, 401)
  assert.equal(await waking.isRunning(), false)
  assert.equal(await stateOf(waking), 'paused')
  const answers = await Promise.all([1, 2, 3].map(() => waking.files.read('/dev/shm/memory')))
  assert.deepEqual(answers, ['held\n', 'held\n', 'held\n'])
  assert.ok((await secondsLeft(waking)) > 270)
  assert.deepEqual((await waking.getInfo()).lifecycle, { onTimeout: 'pause', autoResume: true })
}

export async function forks() {
  const parent = await Sandbox.create({ envs: { WHO: 'us' }, metadata: { job: '7' } })
  const reader = await parent.commands.run('read -r line; echo "$WHO $line"', { background: true, stdin: true })
  await parent.files.write('/before', 'shared')
  const children = await parent.fork({ count: 2, timeoutMs: 100_000 })
  for (const [number, child] of children.entries()) {
    const handle = await child.commands.connect(reader.pid)
    await child.commands.sendStdin(reader.pid, `child ${number}\n`)
    assert.equal((await handle.wait()).stdout, `us child ${number}\n`)
    assert.equal(await run(child, 'cat /before; echo changed >/before'), 'shared')
    assert.deepEqual((await child.getInfo()).metadata, { job: '7' })
    assert.ok((await secondsLeft(child)) <= 100)
    const headers = { ...routeTo(child), 'X-Access-Token': parent.envdAccessToken }
    assert.equal((await send('GET', '/envs', { headers })).status, 401)
  }
  await parent.commands.sendStdin(reader.pid, 'parent\n')
  assert.equal((await reader.wait()).stdout, 'us parent\n')
  assert.equal(await parent.files.read('/before'), 'shared')
}

export async function snapshots() {
  const sandbox = await Sandbox.create()
  await run(sandbox, 'echo held >/dev/shm/memory')
  const unnamed = await sandbox.createSnapshot()
  await sandbox.createSnapshot({ name: 'team/ready:v1' })
  const named = await sandbox.createSnapshot({ name: 'team/ready' })
  const ids = async (pages) => (await pages.nextItems()).map((info) => info.snapshotId)
  assert.deepEqual(await ids(sandbox.listSnapshots()), [named.snapshotId, 'team/ready:v1', unnamed.snapshotId])
  assert.deepEqual(await ids(Sandbox.listSnapshots({ sandboxId: '0123456789abcdef' })), [])
  await sandbox.kill()
  command('aenv-store', 'gc', '--older-than', '0')
  const clone = await Sandbox.create(unnamed.snapshotId)
  assert.equal(await Sandbox.deleteSnapshot(unnamed.snapshotId), true)
  assert.equal(await Sandbox.deleteSnapshot(unnamed.snapshotId), false)
  assert.equal(await run(clone, 'cat /dev/shm/memory'), 'held')
  assert.equal(command('aenv', 'run', named.names[0], '--', 'cat', '/dev/shm/memory'), 'held')
  assert.equal(await Sandbox.deleteSnapshot(named.snapshotId), true)
  assert.deepEqual(await ids(Sandbox.listSnapshots()), ['team/ready:v1'])
}

export async function usage() {
  const sandbox = await Sandbox.create()
  const [before] = await sandbox.getMetrics()
  await run(sandbox, 'dd if=/dev/zero of=/dev/shm/big bs=1M count=40 && cp /dev/shm/big /big && sync')
  await sandbox.commands.run('while :; do :; done', { background: true })
  const [first, after] = await sandbox.getMetrics()
  assert.deepEqual(first, before)
  assert.ok(after.memUsed - before.memUsed > 30 << 20 && after.diskUsed - before.diskUsed > 30 << 20)
  assert.ok(after.cpuUsedPct > 50 && after.cpuCount === 1 && after.memTotal < 256 << 20)
  assert.deepEqual(await sandbox.getMetrics({ end: new Date(1e6) }), [])
  const { json } = await control('GET', `/sandboxes/metrics?sandbox_ids=${sandbox.sandboxId},0123456789abcdef`)
  assert.deepEqual(Object.keys(json.sandboxes), [sandbox.sandboxId])
}

export async function usageAtOnce() {
  const sandbox = await Sandbox.create()
  await Promise.all(Array.from({ length: 32 }, () => sandbox.getMetrics()))
  const { json } = await control('GET', `/sandboxes/${sandbox.sandboxId}/metrics`)
  const times = json.map((sample) => sample.timestamp)
  assert.equal(times.length, 33)
  assert.deepEqual(times, [...times].sort())
}

export async function idempotency() {
  const create = () => Sandbox.create({ idempotencyKey: 'job-7' })
  const [first, second] = await Promise.all([create(), create()])
  assert.deepEqual([first.sandboxId], vms().map((vm) => vm.id))
  assert.equal(second.sandboxId, first.sandboxId)
  await first.kill()
  assert.notEqual((await create()).sandboxId, first.sandboxId)
}

export async function unsupported() {
  for (const options of [
    { lifecycle: { onTimeout: { action: 'pause', mode: 'filesystem' } } },
    { network: { egressProxy: { address: 'proxy.test:1080' } } },
    { network: { rules: { 'a.test': [{ transform: { headers: { a: 'b' } } }] } } },
    { network: { dnsServers: ['127.0.0.1'] } },
    { iam: { tokens: { a: { audience: 'b', tokenType: 'JWT-SVID' } } } },
    { template: 'base', mcp: {} },
  ]) {
    await assert.rejects(Sandbox.create(options), /400: .* is not supported/)
  }
  assert.deepEqual(vms(), [])
  const sandbox = await Sandbox.create()
  await assert.rejects(sandbox.pause({ mode: 'filesystem' }), /not supported/)
  await assert.rejects(sandbox.createSnapshot({ mode: 'filesystem' }), /not supported/)
  await assert.rejects(sandbox.connect({ onResume: 'reboot' }), /not supported/)
  assert.equal(await stateOf(sandbox), 'running')
}

export async function coldStart(registry) {
  const { status, json } = await control('POST', '/sandboxes-cold', {
    image: `${registry}/box:1`,
    memoryMB: 192,
    diskSizeMB: 1024,
    timeout: 100,
    attachedDrives: [{ driveID: 'tools', source: { image: 'box' } }],
  })
  assert.equal(status, 201, json.message)
  const sandbox = await Sandbox.connect(json.sandboxID)
  assert.equal((await sandbox.getInfo()).memoryMB, 192)
  assert.equal((await control('GET', `/sandboxes/${json.sandboxID}`)).json.diskSizeMB, 1024)
  assert.ok(await sandbox.files.exists('/mnt/tools/bin/busybox'))
  await assert.rejects(sandbox.files.write('/mnt/tools/new', ''), /Read-only/)
  const [node] = (await control('GET', '/nodes')).json
  assert.deepEqual([node.sandboxCount, node.createSuccesses, node.metrics.allocatedMemoryBytes], [1, 1, 192 << 20])
  assert.equal(node.metrics.disks[0].mountPoint, command('findmnt', '-fno', 'TARGET', '-T', process.env.AENV_STATE_DIR))
  assert.equal((await control('GET', `/nodes/${node.id}`)).json.id, node.id)
}

// Inside the namespaces of tests/lib/network.bash.
export async function egress(good, other, secluded) {
  const reaches = async (sandbox) => {
    const targets = ['good.test', good, other, secluded]
    // These are curl's statuses for an unknown name, a refused connection and an HTTP error.
    const orRefused = '|| case $? in 6 | 7 | 22) echo - ;; *) echo "status-$?" ;; esac'
    const script = targets.map((target) => `curl -sf --max-time 20 http://${target} ${orRefused}`).join('\n')
    return (await run(sandbox, script)).split('\n').join(' ')
  }
  const sandbox = await Sandbox.create('curl', { network: { denyOut: [other], allowOut: [secluded] } })
  assert.equal(await reaches(sandbox), 'good good - -')
  await sandbox.updateNetwork({ denyOut: ['0.0.0.0/0'], allowOut: ['good.test', other, secluded] })
  assert.equal(await reaches(sandbox), 'good - other -')
  assert.deepEqual((await sandbox.getInfo()).network.denyOut, ['0.0.0.0/0'])
  const [child] = await sandbox.fork()
  await sandbox.updateNetwork({})
  assert.equal(await reaches(sandbox), 'good good other -')
  assert.equal(await reaches(child), 'good - other -')
  assert.equal(await reaches(await Sandbox.create('curl', { allowInternetAccess: false })), '- - - -')
}
