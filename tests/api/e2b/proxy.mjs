import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import http from 'node:http'
import { Sandbox, command, require, routeTo, run, send, until, url } from './support.mjs'

// busybox's nc runs the script for each connection to the port, after it has put the request's head in $head.
async function serve(sandbox, script, port = 80) {
  const prelude = 'while read -r line && [ ${#line} -gt 1 ]; do head="$head$line\n"; done'
  await sandbox.files.write('/serve', `${prelude}\n${script}\n`)
  await sandbox.commands.run(`nc -ll -p ${port} -e sh /serve`, { background: true, timeoutMs: 0 })
  await run(sandbox, `until netstat -ltn | grep -q ":${port} "; do sleep 0.1; done`)
}

const jobs = (sandbox) => JSON.parse(command('aenv-vm', 'ps', '--json', sandbox.sandboxId)).length
const showHead = 'printf "HTTP/1.0 418 Tea\\r\\nSet-Cookie: a\\r\\nSet-Cookie: b\\r\\n\\r\\n%s" "$head"'

export async function routing() {
  const sandbox = await Sandbox.create()
  await serve(sandbox, showHead)
  assert.equal(sandbox.getHost(80), `80-${sandbox.sandboxId}.sandboxes.test`)
  const byHost = await send('GET', '/health?a=%2F+b', { headers: { Host: sandbox.getHost(80).toUpperCase() } })
  assert.deepEqual([byHost.status, byHost.headers['set-cookie']], [418, ['a', 'b']])
  assert.match(byHost.text, /^GET \/health\?a=%2F\+b HTTP\/1.1/)

  const secrets = { 'X-API-Key': process.env.E2B_API_KEY, 'X-Access-Token': sandbox.envdAccessToken }
  const own = { Authorization: 'Bearer mine', Connection: 'X-Hop', 'X-Hop': '1', 'X-Forwarded-Host': 'forged' }
  const { text } = await send('DELETE', '/a%20b', { headers: { ...routeTo(sandbox, 80), ...secrets, ...own } })
  assert.match(text, /^DELETE \/a%20b [^]*Authorization: Bearer mine/)
  assert.doesNotMatch(text, /e2b|x-api-key|x-access-token|x-hop|forged/i)
  const headers = { 'X-Agentenv-Sandbox-Id': sandbox.sandboxId, 'X-Agentenv-Target-Port': 80 }
  assert.match((await send('GET', '/proxy/x', { headers })).text, /^GET \/x /)

  for (const [route, status] of [
    [routeTo(sandbox, 81), 502],
    [routeTo({ sandboxId: '0123456789abcdef' }, 80), 502],
    [routeTo({ sandboxId: '../..' }, 80), 502],
    [routeTo(sandbox, 70000), 400],
    [{ 'E2b-Sandbox-Port': 80 }, 400],
  ]) {
    assert.equal((await send('GET', '/', { headers: route })).json.code, status)
  }
}

export async function tokensAndWaking() {
  const sandbox = await Sandbox.create({
    network: { allowPublicTraffic: false, maskRequestHost: 'inside:${PORT}' },
    lifecycle: { onTimeout: 'pause', autoResume: true },
    timeoutMs: 100_000,
  })
  await serve(sandbox, showHead)
  const [child] = await sandbox.fork()
  await sandbox.pause()
  const get = (token) => send('GET', '/', { headers: { Host: sandbox.getHost(80), 'e2b-traffic-access-token': token } })
  for (const token of ['', child.trafficAccessToken, sandbox.envdAccessToken]) assert.equal((await get(token)).status, 403)
  assert.equal((await sandbox.getInfo()).state, 'paused')
  const { text } = await get(sandbox.trafficAccessToken)
  assert.match(text, /Host: inside:80/)
  assert.ok(!text.includes(sandbox.trafficAccessToken))
  assert.ok((await sandbox.getInfo()).endAt - Date.now() > 270_000)
}

// The sandbox's other ports are public.
export async function interpreterPort() {
  const sandbox = await Sandbox.create()
  await serve(sandbox, showHead, 49999)
  const [child] = await sandbox.fork()
  const access = { 'X-Access-Token': sandbox.envdAccessToken }
  const traffic = { 'E2b-Traffic-Access-Token': sandbox.trafficAccessToken }
  for (const [path, tokens, status] of [
    ['/execute', {}, 401],
    ['/contexts', {}, 401],
    ['/execute', { 'X-Access-Token': child.envdAccessToken }, 401],
    ['/contexts', { 'E2b-Traffic-Access-Token': child.trafficAccessToken }, 401],
    ['/execute', traffic, 401],
    ['/contexts/../execute', traffic, 401],
    ['/execute', access, 418],
    ['/contexts', access, 418],
    ['/contexts/a/restart', traffic, 418],
  ]) {
    for (const route of [routeTo(sandbox, 49999), { Host: sandbox.getHost(49999) }]) {
      const reply = await send('GET', path, { headers: { ...route, ...tokens } })
      assert.equal(reply.status, status, `${path} with ${Object.keys(tokens)}`)
      assert.ok(!reply.text.includes(sandbox.envdAccessToken))
    }
  }
}

export async function streaming() {
  const sandbox = await Sandbox.create()
  await serve(
    sandbox,
    `case $head in
      POST*) printf 'HTTP/1.1 200 OK\\r\\n%s\\n\\r\\n' "$(echo "$head" | grep -E '^(Content-Length|Transfer-Encoding)')"; exec cat ;;
      *events*) printf 'HTTP/1.1 200 OK\\r\\nContent-Type: text/event-stream\\r\\n\\r\\ndata: one\\n\\n'; exec cat ;;
      *cut*) printf 'HTTP/1.1 200 OK\\r\\nContent-Length: 100\\r\\n\\r\\nshort' ;;
      *) echo 'this is not HTTP'; echo; ;;
    esac`,
  )
  const headers = routeTo(sandbox, 80)
  // The server answers while it reads, and the body is larger than every buffer on the way.
  const body = randomBytes(3 << 20)
  for (const framing of [{}, { 'Transfer-Encoding': 'chunked' }]) {
    assert.ok(body.equals((await send('POST', '/', { headers: { ...headers, ...framing }, body })).bytes))
  }
  await assert.rejects(send('GET', '/cut', { headers }), { code: 'ECONNRESET' })
  assert.equal((await send('GET', '/', { headers })).status, 502)

  const listen = async () => {
    const [response] = await once(http.get(`${url}/events`, { headers }).on('error', () => {}), 'response')
    assert.equal(String((await once(response, 'data'))[0]), 'data: one\n\n')
    return response
  }
  ;(await listen()).destroy()
  await until(() => jobs(sandbox) === 1)
  const cut = assert.rejects((await listen()).toArray(), { code: 'ECONNRESET' })
  await sandbox.pause()
  await cut
}

// The server has room for twelve connections.
export async function silentPort() {
  const sandbox = await Sandbox.create()
  await serve(sandbox, 'exec cat >/dev/null')
  const requests = Array.from({ length: 4 }, () => send('GET', '/', { headers: routeTo(sandbox, 80) }))
  assert.equal((await Promise.race(requests)).status, 429)
  await sandbox.kill()
  assert.deepEqual((await Promise.all(requests)).map((reply) => reply.status).sort(), [429, 502, 502, 502])
}

// The interpreter's template has a real WebSocket server, in Tornado.
export async function webSocket() {
  const sandbox = await Sandbox.create('code-interpreter-v1')
  await sandbox.files.write('/tmp/echo.py', readFileSync(new URL('echo-server.py', import.meta.url), 'utf8'))
  const server = await sandbox.commands.run('python3 /tmp/echo.py', { background: true, timeoutMs: 0 })
  await until(() => server.stdout.includes('listening'))
  const WebSocket = require('ws')
  const socket = new WebSocket(url.replace('http', 'ws'), { headers: { Host: sandbox.getHost(8080) } })
  assert.equal(String((await once(socket, 'message'))[0]), 'welcome')
  const bytes = randomBytes(1 << 20)
  socket.send(bytes)
  assert.ok(bytes.equals((await once(socket, 'message'))[0]))
  socket.close(4001)
  await until(() => server.stdout.includes('closed 4001'))
}
