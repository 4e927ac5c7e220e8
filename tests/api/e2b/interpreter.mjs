import assert from 'node:assert/strict'
import { require } from './support.mjs'

const { Sandbox, NotFoundError, TimeoutError } = require('@e2b/code-interpreter')
// Patient enough for an emulated guest.
const slow = { timeoutMs: 150_000, requestTimeoutMs: 150_000 }
const value = async (sandbox, code, options) => {
  const execution = await sandbox.runCode(code, { ...slow, ...options })
  assert.equal(execution.error, undefined)
  return execution.text
}

export async function state() {
  const sandbox = await Sandbox.create({ envs: { WHO: 'sandbox' } })
  const first = await sandbox.runCode('import os, sys, random\nx = 41\nprint("é")\nprint("no", file=sys.stderr)', slow)
  assert.deepEqual([first.logs.stdout.join(''), first.logs.stderr.join(''), first.executionCount], ['é\n', 'no\n', 1])
  assert.equal(await value(sandbox, 'x + 1'), '42')
  assert.equal(await value(sandbox, 'os.environ["WHO"]', { envs: { WHO: 'once' } }), "'once'")
  assert.equal(await value(sandbox, 'os.environ["WHO"], os.getcwd()'), "('sandbox', '/home/user')")

  const { error } = await sandbox.runCode('1 / 0', slow)
  assert.deepEqual([error.name, error.value], ['ZeroDivisionError', 'division by zero'])
  assert.match(error.traceback, /1 \/ 0/)
  await assert.rejects(sandbox.runCode('while True: pass', { timeoutMs: 2000 }), TimeoutError)
  await assert.rejects(sandbox.runCode('1', { language: 'r' }), /400/)

  await sandbox.pause()
  await sandbox.connect()
  const [child] = await sandbox.fork()
  assert.equal(await value(child, 'x'), '41')
  assert.notEqual(await value(child, 'random.random()'), await value(sandbox, 'random.random()'))
}

export async function chart() {
  const sandbox = await Sandbox.create()
  const code = 'import matplotlib.pyplot as plt, pandas\nplt.plot([1, 4, 9])\nplt.show()\npandas.DataFrame({"a": [7]})'
  const { results, error } = await sandbox.runCode(code, slow)
  assert.equal(error, undefined)
  const png = Buffer.from(results[0].png, 'base64')
  assert.equal(png.subarray(0, 8).toString('latin1'), '\x89PNG\r\n\x1a\n')
  assert.ok(png.readUInt32BE(16) > 300 && png.length > 5000)
  assert.match(results[1].html, /<td>7<\/td>/)
}

export async function contexts() {
  const sandbox = await Sandbox.create({ timeoutMs: 600_000, requestTimeoutMs: slow.requestTimeoutMs })
  await value(sandbox, 'x = "default"')
  const context = await sandbox.createCodeContext({ cwd: '/tmp' })
  assert.equal(await value(sandbox, 'import os; y = 1; os.getcwd(), "x" in dir()', { context }), "('/tmp', False)")
  assert.equal((await sandbox.listCodeContexts()).length, 2)
  await sandbox.restartCodeContext(context)
  assert.equal(await value(sandbox, '"y" in dir()', { context }), 'False')
  assert.equal((await sandbox.runCode('import os; os._exit(1)', { ...slow, context })).error.name, 'KernelDied')
  await sandbox.removeCodeContext(context)
  await assert.rejects(sandbox.runCode('1', { context }), NotFoundError)
  assert.equal(await value(sandbox, 'x'), "'default'")
}
