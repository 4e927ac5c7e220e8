// The Python SDK's generated parsers raise on a missing field, a value outside an enumeration, or a time or UUID
// that does not parse, and leave a reply with any other status unparsed.
import assert from 'node:assert/strict'
import { control, until } from './support.mjs'

const text = (value) => typeof value === 'string'
const whole = Number.isInteger
const flag = (value) => typeof value === 'boolean'
const time = (value) => /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?Z$/.test(value)
const uuid = (value) => /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/.test(value)
const oneOf = (...words) => (value) => words.includes(value)
const texts = (value) => value.every(text)

const identity = { sandboxID: text, templateID: text, clientID: text, envdVersion: (value) => /^\d+\.\d+\.\d+$/.test(value) }
const shape = { cpuCount: whole, memoryMB: whole }
const listed = { ...identity, ...shape, diskSizeMB: whole, startedAt: time, endAt: time, state: oneOf('running', 'paused') }
const detail = { ...listed, lifecycle: { onTimeout: oneOf('kill', 'pause'), autoResume: flag } }
const sizes = { memUsed: whole, memTotal: whole, memCache: whole, diskUsed: whole, diskTotal: whole }
const metric = { timestamp: time, timestampUnix: whole, cpuCount: whole, cpuUsedPct: Number.isFinite, ...sizes }
const snapshot = { snapshotID: text, names: texts }
const naming = { templateID: text, public: flag, names: texts, aliases: texts }
const dates = { createdAt: time, updatedAt: time }
const history = { ...naming, ...dates, spawnCount: whole, lastSpawnedAt: oneOf(null) }
const status = oneOf('building', 'waiting', 'ready', 'error')
const built = { buildID: uuid, ...shape, diskSizeMB: whole, envdVersion: text }
const entry = { timestamp: time, level: oneOf('debug', 'info', 'warn', 'error'), message: text }
const volume = { volumeID: text, name: text }

function check(value, expected, where) {
  if (typeof expected === 'function') {
    assert.ok(value !== undefined && expected(value), `${where} is ${JSON.stringify(value)}`)
  } else if (Array.isArray(expected)) {
    assert.ok(value.length > 0, `${where} is empty`)
    for (const item of value) check(item, expected[0], `${where}[]`)
  } else {
    for (const [key, kind] of Object.entries(expected)) check(value[key], kind, `${where}.${key}`)
  }
}

async function expect(call, body, code, expected) {
  const reply = await control(...call.split(' '), body)
  assert.equal(reply.status, code, `${call}: ${reply.text}`)
  if (expected) check(reply.json, expected, call)
  return reply.json
}

export async function replies() {
  assert.match(process.env.E2B_API_KEY, /^e2b_[0-9a-f]+$/)
  const { sandboxID } = await expect('POST /sandboxes', { templateID: 'base', timeout: 300, secure: true }, 201, identity)
  const at = `/sandboxes/${sandboxID}`
  await expect('GET /sandboxes', null, 200, [listed])
  await expect(`GET ${at}/metrics`, null, 200, [metric])
  await expect(`POST ${at}/timeout`, { timeout: 200 }, 204)
  await expect(`POST ${at}/refreshes`, { duration: 300 }, 204)
  await expect(`PUT ${at}/network`, { denyOut: ['0.0.0.0/0'] }, 204)
  await expect(`POST ${at}/fork`, {}, 201, [{ sandbox: identity }])
  await expect(`POST ${at}/snapshots`, { name: 'kept' }, 201, snapshot)
  await expect('GET /snapshots', null, 200, [snapshot])
  await expect('GET /snapshots/kept', null, 200, snapshot)
  await expect(`POST ${at}/connect`, { timeout: 300 }, 200, identity)
  await expect(`POST ${at}/resume`, {}, 409, { code: oneOf(409), message: text })
  await expect(`POST ${at}/pause`, null, 204)
  await expect(`GET ${at}`, null, 200, detail)
  await expect('GET /v2/sandboxes', null, 200, [listed])
  await expect(`POST ${at}/resume`, { timeout: 300 }, 201, identity)
  await expect(`DELETE ${at}`, null, 204)
  await expect(`DELETE ${at}`, null, 404, { code: oneOf(404), message: text })

  const { buildID } = await expect('POST /v3/templates', { name: 'bad' }, 202, { ...naming, buildID: uuid, tags: texts })
  await expect('GET /templates/bad/files/abc', null, 201, { present: flag })
  await expect(`POST /v2/templates/bad/builds/${buildID}`, { fromTemplate: 'base', steps: [{ type: 'EXPOSE', args: ['x'] }] }, 202)
  const progress = `GET /templates/bad/builds/${buildID}/status`
  await until(async () => (await expect(progress, null, 200, { status })).status === 'error')
  await expect(progress, null, 200, { templateID: text, buildID: uuid, logs: texts, logEntries: [entry], reason: { message: text } })
  await expect('GET /v2/templates', null, 200, [{ ...history, ...built, buildCount: whole, buildStatus: status, createdBy: oneOf(null) }])
  await expect('GET /templates/kept', null, 200, { ...history, builds: [{ ...built, ...dates, status }] })
  await expect('GET /templates/aliases/kept', null, 200, { templateID: text, public: flag })
  await expect('POST /templates/tags', { target: 'kept', tags: ['v1'] }, 201, { buildID: uuid, tags: texts })
  await expect('GET /templates/kept/tags', null, 200, [{ tag: text, buildID: uuid, createdAt: time }])
  await expect('DELETE /templates/tags', { name: 'kept', tags: ['v1'] }, 204)

  await expect('POST /volumes', { name: 'data', sizeMB: 64 }, 201, { ...volume, token: text })
  await expect('POST /volumes', { name: 'copy', fromVolume: 'data', mode: 'ro' }, 201, { mode: oneOf('ro'), sizeMB: oneOf(64) })
  await expect('GET /volumes', null, 200, [volume])
  await expect('GET /volumes/data', null, 200, { ...volume, token: text })
  await expect('DELETE /volumes/data', null, 204)
}
