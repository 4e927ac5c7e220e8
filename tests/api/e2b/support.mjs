import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import http from 'node:http'
import { createRequire } from 'node:module'
import { setTimeout as sleep } from 'node:timers/promises'

for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_VOLUME_API_URL']) {
  if (!/^https?:\/\/127\.0\.0\.1:/.test(process.env[name] ?? '')) throw new Error(`${name} must be on loopback`)
}

export const require = createRequire(`${process.env.E2B_SDK_FOLDER}/`)
export const e2b = require(process.env.E2B_PACKAGE ?? 'e2b')
export const { Sandbox } = e2b
export const url = process.env.E2B_API_URL
export { sleep }

export const command = (program, ...words) => execFileSync(program, words, { encoding: 'utf8' }).trim()
const states = process.env.NODE_STATES?.trim().split('\n') ?? [process.env.AENV_STATE_DIR]
export const vms = () => states.flatMap((state) => JSON.parse(command('aenv-vm', 'ls', '--json', '--state-dir', state)))
export const run = async (sandbox, script, options) => (await sandbox.commands.run(script, options)).stdout.trim()
export const serverPeakMib = () =>
  /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${process.env.API_PID}/status`, 'utf8'))[1] / 1024

export async function until(condition) {
  for (const end = Date.now() + (process.env.NESTED_GUEST ? 300_000 : 60_000); !(await condition()); await sleep(30)) {
    if (Date.now() > end) throw new Error(`still false: ${condition}`)
  }
}

// Without the SDK, and with any Host header.
export function send(method, path, { headers = {}, body } = {}) {
  return new Promise((resolve, reject) => {
    const length = body && !headers['Transfer-Encoding'] ? { 'Content-Length': Buffer.byteLength(body) } : {}
    const request = http.request(url + path, { method, headers: { ...headers, ...length } }, async (response) => {
      try {
        const bytes = Buffer.concat(await response.toArray())
        const text = bytes.toString()
        const json = response.headers['content-type'] === 'application/json' && text ? JSON.parse(text) : undefined
        resolve({ status: response.statusCode, headers: response.headers, bytes, text, json })
      } catch (error) {
        reject(error)
      }
    })
    request.on('error', reject).end(body)
  })
}

export const control = (method, path, body) =>
  send(method, path, { headers: { 'X-API-Key': process.env.E2B_API_KEY }, body: body && JSON.stringify(body) })

export const routeTo = (sandbox, port = 49983) => ({ 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': port })
export const envdHeaders = (sandbox) => ({ ...routeTo(sandbox), 'X-Access-Token': sandbox.envdAccessToken })

export const rpc = (sandbox, method, message) =>
  send('POST', method, {
    headers: { ...envdHeaders(sandbox), 'Content-Type': 'application/json' },
    body: JSON.stringify(message),
  })

export function frame(message, flags = 0) {
  const text = Buffer.from(typeof message === 'string' ? message : JSON.stringify(message))
  const header = Buffer.from([flags, 0, 0, 0, 0])
  header.writeUInt32BE(text.length, 1)
  return Buffer.concat([header, text])
}

// The messages of the reply, of which the last ends the stream.
export async function stream(sandbox, method, body, headers = {}) {
  const { bytes } = await send('POST', method, {
    headers: { ...envdHeaders(sandbox), 'Content-Type': 'application/connect+json', ...headers },
    body,
  })
  const messages = []
  for (let at = 0, end; at < bytes.length; at = end) {
    end = at + 5 + bytes.readUInt32BE(at + 1)
    if (bytes[at] !== (end === bytes.length ? 2 : 0)) throw new Error('a frame has the wrong flags')
    messages.push(JSON.parse(bytes.subarray(at + 5, end)))
  }
  return messages
}
