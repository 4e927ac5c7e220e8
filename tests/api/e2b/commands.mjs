import assert from 'node:assert/strict'
import { createHash, randomBytes } from 'node:crypto'
import { Sandbox, e2b, frame, rpc, run, serverPeakMib, stream, until } from './support.mjs'

const pids = async (sandbox) => (await sandbox.commands.list()).map((it) => it.pid)

export async function basics() {
  const sandbox = await Sandbox.create({ envs: { A: 'sandbox', B: 'sandbox' } })
  const result = await sandbox.commands.run('echo "$A $B é"; echo wrong >&2', { envs: { B: 'command' } })
  assert.deepEqual([result.exitCode, result.stdout, result.stderr], [0, 'sandbox command é\n', 'wrong\n'])
  await assert.rejects(run(sandbox, 'exit 137'), { name: 'CommandExitError', exitCode: 137 })
  await assert.rejects(run(sandbox, 'kill -9 $$'), { exitCode: -1, error: 'signal: Killed' })

  const who = 'echo "$(id -un) $(id -Gn) $USER $HOME $PWD"'
  assert.equal(await run(sandbox, who), 'root root root /root /root')
  assert.equal(await run(sandbox, who, { user: 'user' }), 'user user staff user /home/user /home/user')
  assert.equal(await run(sandbox, 'pwd', { cwd: '/tmp' }), '/tmp')
  assert.equal(await run(sandbox, 'pwd', { cwd: '~/..', user: 'user' }), '/home')
  await assert.rejects(run(sandbox, 'true', { cwd: '/absent' }), e2b.InvalidArgumentError)
  await assert.rejects(run(sandbox, 'true', { user: 'absent' }), e2b.AuthenticationError)

  assert.equal(await run(sandbox, 'cat; sleep 1000 & echo left'), 'left')
  assert.equal(await run(sandbox, 'pidof sleep | wc -w'), '1')
  await assert.rejects(run(sandbox, 'sleep 2000', { timeoutMs: 1500 }), e2b.TimeoutError)
  await until(async () => (await pids(sandbox)).length === 0)
}

export async function background() {
  const sandbox = await Sandbox.create()
  const script = 'while read -r line; do echo "got $line"; done; echo over'
  const first = await sandbox.commands.run(script, { background: true, stdin: true, envs: { A: 'b' }, cwd: '/tmp' })
  const { pid } = first
  assert.deepEqual(await sandbox.commands.list(), [
    { pid, cmd: '/bin/bash', args: ['-l', '-c', script], envs: { A: 'b' }, cwd: '/tmp' },
  ])
  await sandbox.commands.sendStdin(pid, 'one\n')
  await until(() => first.stdout === 'got one\n')
  await first.disconnect()

  const cut = await sandbox.commands.connect(pid)
  await sandbox.pause()
  await assert.rejects(cut.wait(), e2b.TimeoutError)
  await sandbox.connect()
  const second = await sandbox.commands.connect(pid)
  await sandbox.commands.sendStdin(pid, 'two\n')
  await sandbox.commands.closeStdin(pid)
  assert.equal((await second.wait()).stdout, 'got two\nover\n')
  await assert.rejects(sandbox.commands.connect(pid), e2b.NotFoundError)

  const sleeper = await sandbox.commands.run('sleep 1000', { background: true })
  await assert.rejects(sandbox.commands.sendStdin(sleeper.pid, 'x'), e2b.InvalidArgumentError)
  assert.equal(await sleeper.kill(), true)
  await assert.rejects(sleeper.wait(), { exitCode: -1 })
  assert.equal(await sleeper.kill(), false)
  assert.equal(await sandbox.commands.kill(1), false)
}

export async function terminal() {
  const sandbox = await Sandbox.create()
  let screen = ''
  const onData = (bytes) => void (screen += Buffer.from(bytes))
  const shell = await sandbox.pty.create({ cols: 80, rows: 24, onData })
  const type = async (text, expected) => {
    await sandbox.pty.sendInput(shell.pid, Buffer.from(text))
    await until(() => screen.includes(expected))
  }
  await type('echo "$TERM" $(stty size)\n', 'xterm-256color 24 80')
  await sandbox.pty.resize(shell.pid, { cols: 100, rows: 30 })
  await shell.disconnect()
  const again = await sandbox.pty.connect(shell.pid, { onData })
  await type('echo $(stty size); sh -c \'echo sleep$((1 + 1)); exec sleep 1000\'\n', 'sleep2')
  assert.match(screen, /30 100/)
  await type('\x03', '^C')
  await type('exit 3\n', 'exit 3')
  await assert.rejects(again.wait(), { exitCode: 3 })
}

export async function largeStreams() {
  const sandbox = await Sandbox.create()
  const bytes = randomBytes(3 << 20)
  const hasher = await sandbox.commands.run('sleep 1; md5sum', { background: true, stdin: true })
  await sandbox.commands.sendStdin(hasher.pid, bytes)
  const input = sandbox.commands.streamInput(hasher.pid)
  for (let at = 0; at < bytes.length; at += 1 << 20) await input.send(bytes.subarray(at, at + (1 << 20)))
  await input.close()
  await sandbox.commands.closeStdin(hasher.pid)
  assert.equal((await hasher.wait()).stdout.slice(0, 32), createHash('md5').update(bytes).update(bytes).digest('hex'))

  // More than the guest keeps for a reader that is not there.
  let count = 0
  await sandbox.commands.run('dd if=/dev/zero bs=1M count=24 2>/dev/null', { onStdout: (text) => void (count += text.length) })
  assert.equal(count, 24 << 20)
  assert.ok(serverPeakMib() < 100)
}

// What other clients than the JavaScript SDK may send.
export async function wire() {
  const sandbox = await Sandbox.create()
  const start = '/process.Process/Start'
  const tagged = stream(sandbox, start, frame({ process: { cmd: 'cat' }, tag: 'mine' }), { 'Keepalive-Ping-Interval': 1 })
  await until(async () => (await pids(sandbox)).length === 1)
  await run(sandbox, 'sleep 2')
  await rpc(sandbox, '/process.Process/SendSignal', { process: { tag: 'mine' }, signal: 15 })
  const messages = await tagged
  const kinds = messages.slice(0, -1).map((message) => Object.keys(message.event)[0])
  assert.match(kinds.join(), /^start,(keepalive,)+end$/)
  assert.deepEqual(messages.slice(-2), [
    { event: { end: { exitCode: -1, exited: false, status: 'signal: Terminated', error: 'signal: Terminated' } } },
    {},
  ])

  const good = frame({ process: { cmd: 'true' } })
  for (const [body, reason] of [
    [Buffer.alloc(0), /one message/],
    [good.subarray(0, -1), /within a frame/],
    [Buffer.concat([good, good]), /one message/],
    [frame('{"process"'), /JSON/],
    [frame({ process: { cmd: 7 } }), /process.cmd must be a string/],
    [frame({ process: { cmd: 'true', args: ['a\0b'] } }), /NUL/],
    [frame({ process: { cmd: 'true', envs: { 'a=b': '' } } }), /cannot name a variable/],
    [frame({ process: { cmd: 'absent' } }), /command not found/],
    [frame({}, 1), /compressed/],
    [Buffer.from([0, 255, 255, 255, 255]), /over 8 MiB/],
  ]) {
    const [{ error }] = await stream(sandbox, start, body)
    assert.equal(error.code, 'invalid_argument')
    assert.match(error.message, reason)
  }
  const { status, json } = await rpc(sandbox, '/process.Process/SendInput', { process: { pid: 9 }, input: { stdin: '!' } })
  assert.deepEqual([status, json.code], [400, 'invalid_argument'])
  assert.equal((await rpc(sandbox, start, {})).status, 415)
  assert.equal((await rpc(sandbox, '/process.Process/Absent', {})).status, 404)
  assert.equal(await run(sandbox, 'echo well'), 'well')
}

export async function beforeRestart() {
  const sandbox = await Sandbox.create({ envs: { A: 'kept' } })
  const reader = await sandbox.commands.run('read -r line; echo "$line"', { background: true, stdin: true, timeoutMs: 0 })
  console.log(sandbox.sandboxId, sandbox.envdAccessToken, reader.pid)
}

export async function afterRestart(id, token, pid) {
  const sandbox = await Sandbox.connect(id)
  assert.equal(sandbox.envdAccessToken, token)
  const reader = await sandbox.commands.connect(Number(pid))
  await sandbox.commands.sendStdin(reader.pid, `${await run(sandbox, 'echo $A')}\n`)
  assert.equal((await reader.wait()).stdout, 'kept\n')
}

// The server is told to stop while the command runs.
export async function acrossStop() {
  const sandbox = await Sandbox.create()
  const onStdout = (text) => void (text.includes('begun') && process.kill(Number(process.env.API_PID)))
  assert.equal(await run(sandbox, 'echo begun; sleep 1; echo ended', { onStdout }), 'begun\nended')
}

export async function hello() {
  const sandbox = await Sandbox.create()
  const text = 'x'.repeat(1 << 20)
  await sandbox.files.write('/big', text)
  assert.equal(await run(sandbox, 'cat /big'), text)
}
