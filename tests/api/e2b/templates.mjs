import assert from 'node:assert/strict'
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { Sandbox, command, control, e2b, routeTo, run, send, until, vms } from './support.mjs'

const { Template, waitForPort } = e2b
const template = () => Template({ fileContextPath: process.cwd() })

async function build(steps, name, options) {
  const lines = []
  const info = await Template.build(steps, name, { ...options, onBuildLogs: (entry) => lines.push(entry.message) })
  return { ...info, log: lines.join('\n') }
}

export async function building() {
  mkdirSync('site/deep', { recursive: true })
  for (const name of ['site/index.html', 'site/deep/$a b.txt', 'site/b.txt']) writeFileSync(name, name)
  symlinkSync('index.html', 'site/link')
  const steps = template()
    .fromTemplate('base')
    .setEnvs({ GREETING: 'say "hi"', PATH: '/extra:$PATH' })
    .setUser('user')
    .setWorkdir('/home/user/app')
    .copy('site', 'www')
    .copy('site/deep/$a b.txt', '/one', { user: 'root', mode: 0o600 })
    .copy('site/**/*.txt', '/texts')
    .runCmd('id -un >/as-root; echo printed $((6 * 7))', { user: 'root' })
    .runCmd('id -un >as-user')
    .setStartCmd('httpd -f -p 8080 -h www', waitForPort(8080))
  const first = await build(steps, 'web', { memoryMB: 192, tags: ['default', 'v1'] })
  assert.match(first.log, /Uploaded 'site'[^]*printed 42/)
  assert.deepEqual(vms(), [])

  const sandbox = await Sandbox.create('web:v1')
  assert.equal((await sandbox.getInfo()).memoryMB, 192)
  assert.equal((await send('GET', '/link', { headers: routeTo(sandbox, 8080) })).text, 'site/index.html')
  assert.equal(
    await run(sandbox, 'echo $GREETING ${PATH%%:/usr/local/bin*} $PWD $(cat /as-root as-user; stat -c %U:%a /one; stat -c %U www/deep)'),
    'say "hi" /extra:/usr/local/sbin /home/user/app root user root:600 user',
  )
  assert.equal(await run(sandbox, 'find /texts -type f | sort'), '/texts/b.txt\n/texts/deep/$a b.txt')

  const second = await build(steps, 'web', { memoryMB: 192 })
  assert.match(second.log, /Skipping upload/)
  assert.doesNotMatch(second.log, /printed 42/)
  const failing = template().fromTemplate('web').runCmd('echo last words; exit 3')
  const lines = []
  await assert.rejects(
    Template.build(failing, 'web', { onBuildLogs: (entry) => lines.push(entry.message) }),
    (error) => error.name === 'BuildError' && /^step 1.*3/.test(error.message),
  )
  assert.ok(lines.includes('last words'))
  const resized = ['aenv', 'run', 'web', '--cpus', '2', '--', 'sh', '-c', 'cat /as-root; wget -qO- 127.0.0.1:8080/link']
  assert.equal(command(...resized), 'root\nsite/index.html')
  assert.equal(await run(await Sandbox.create(`web:${second.buildId}`), 'cat /as-root'), 'root')
}

export async function skippingCache() {
  const steps = (second) => second(template().fromImage('box').runCmd('echo first $((1 + 1))')).runCmd('echo second $((2 + 2))')
  assert.match((await build(steps((it) => it), 'twice')).log, /first 2[^]*second 4/)
  const { log } = await build(steps((it) => it.skipCache()), 'twice')
  assert.match(log, /second 4/)
  assert.doesNotMatch(log, /first 2/)
}

export async function tags() {
  const tagsOf = async (name) => (await Template.getTags(name)).map((it) => it.tag)
  assert.deepEqual([await Template.exists('base'), await Template.exists('absent')], [true, false])
  assert.deepEqual((await Template.assignTags('base', ['v1', 'stable'])).tags, ['v1', 'stable'])
  assert.deepEqual(await tagsOf('base'), ['default', 'stable', 'v1'])
  await assert.rejects(Template.assignTags('base', ['fine', 'not fine']), /cannot be a tag/)
  await Template.removeTags('base', 'v1')
  assert.deepEqual(await tagsOf('base'), ['default', 'stable'])
  assert.equal((await Sandbox.create('base:stable').then((it) => it.getInfo())).templateId, 'base:stable')
  await assert.rejects(Sandbox.create('base:v1'), /no template 'base:v1'/)
  assert.deepEqual((await control('GET', '/v2/templates')).json.map((it) => it.templateID), ['base', 'box'])
  assert.equal((await control('DELETE', '/templates/base')).status, 204)
  assert.deepEqual([await Template.exists('base'), await Template.exists('box')], [false, true])
}

// Builds with that archive as the upload of a COPY, and prints how it ended.
export async function upload(file) {
  const { buildID } = (await control('POST', '/v3/templates', { name: 'up' })).json
  const { pathname, search } = new URL((await control('GET', '/templates/up/files/abc')).json.url)
  const body = readFileSync(file)
  assert.equal((await send('PUT', pathname.replace('abc', 'abd') + search, { body })).status, 401)
  assert.equal((await send('PUT', pathname + search, { body })).status, 200)
  const order = { fromTemplate: 'base', steps: [{ type: 'COPY', args: ['a', '/a'], filesHash: 'abc' }] }
  assert.equal((await control('POST', `/v2/templates/up/builds/${buildID}`, order)).status, 202)
  assert.equal((await control('POST', `/v2/templates/up/builds/${buildID}`, order)).status, 409)
  let info
  await until(async () => (info = await Template.getBuildStatus({ templateId: 'up', buildId: buildID })).status !== 'building')
  console.log(info.status, info.reason?.step, info.reason?.message)
}

export async function beginEndlessBuild() {
  const info = await Template.buildInBackground(template().fromTemplate('base').runCmd('echo $((6 * 7)); sleep 1000'), 'slow')
  await until(async () => (await Template.getBuildStatus(info)).logs.includes('42'))
  console.log(info.buildId)
}
