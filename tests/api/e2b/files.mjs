import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import http from 'node:http'
import { Sandbox, command, e2b, envdHeaders, rpc, run, send, serverPeakMib, until, url, vms } from './support.mjs'

const isMissing = e2b.NotFoundError

export async function readAndWrite() {
  const sandbox = await Sandbox.create()
  const { files } = sandbox
  const bytes = randomBytes(700_000)
  for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
    const written = await files.write('new/folder/a file', new Blob([bytes]), { ...options, user: 'user' })
    assert.deepEqual([written.name, written.path, written.type], ['a file', '/home/user/new/folder/a file', 'file'])
    assert.ok(bytes.equals(await files.read(written.path, { format: 'bytes' })))
    await files.write(written.path, 'short', options)
    assert.equal(await files.read('~/new/folder/a file', { user: 'user' }), 'short')
  }
  assert.equal(await run(sandbox, 'cd ~user; stat -c %U new new/folder new/folder/* | uniq'), 'user')

  const names = ['/odd/"quoted"; name=x', '/odd/é %20 $HOME', '/odd/back\\slash', '/odd/two\nlines', '/odd/empty']
  const content = (name) => (name.endsWith('empty') ? '' : `\r\n--${name}\r\n`)
  const written = await files.write(names.map((path) => ({ path, data: content(path) })))
  assert.deepEqual(written.map((info) => info.path), names)
  for (const name of names) assert.equal(await files.read(name), content(name))

  await files.write('/noted', 'x', { metadata: { Author: 'a=b' } })
  assert.deepEqual((await files.getInfo('/noted')).metadata, { author: 'a=b' })
  await run(sandbox, 'ln /noted /twin')
  await files.write('/noted', 'y')
  assert.deepEqual([await files.read('/twin'), (await files.getInfo('/noted')).metadata], ['y', undefined])
  await files.write('/etc/hosts', '127.0.0.1 here\n')
  assert.equal(await run(sandbox, 'cat /etc/hosts'), '127.0.0.1 here')
  assert.match(await files.read('/proc/meminfo'), /^MemTotal/)

  await assert.rejects(files.read('/absent'), isMissing)
  await assert.rejects(files.read('/tmp'), e2b.InvalidArgumentError)
  await assert.rejects(files.read('/dev/zero'), e2b.InvalidArgumentError)
  await assert.rejects(files.write('/tmp', 'x'), e2b.InvalidArgumentError)
  await assert.rejects(files.read('/twin', { user: 'absent' }), e2b.AuthenticationError)
}

export async function folders() {
  const sandbox = await Sandbox.create()
  const { files } = sandbox
  assert.equal(await files.makeDir('/top/a/b'), true)
  assert.equal(await files.makeDir('/top/a/b/'), false)
  await run(sandbox, 'cd /top; printf 12345 >a/file; chmod 640 a/file; chown user:staff a/file; ln -s a link')
  await assert.rejects(files.makeDir('/top/a/file'), e2b.InvalidArgumentError)
  const paths = async (...words) => (await files.list(...words)).map((entry) => entry.path)
  assert.deepEqual(await paths('/top'), ['/top/a', '/top/link'])
  assert.deepEqual(await paths('/top', { depth: 5 }), ['/top/a', '/top/a/b', '/top/a/file', '/top/link'])
  assert.deepEqual(await paths('/top/link'), ['/top/link/b', '/top/link/file'])
  await assert.rejects(files.list('/absent'), isMissing)
  await assert.rejects(files.list('/top/a/file'), e2b.InvalidArgumentError)

  const info = await files.getInfo('/top/a/file')
  assert.deepEqual(
    [info.name, info.type, info.size, info.mode, info.permissions, info.owner, info.group],
    ['file', 'file', 5, 0o640, '-rw-r-----', 'user', 'staff'],
  )
  assert.ok(Math.abs(info.modifiedTime - Date.now()) < 120_000)
  assert.equal((await files.getInfo('/top/link')).symlinkTarget, 'a')
  assert.equal((await files.rename('/top/a/file', '/other/place')).path, '/other/place')
  await assert.rejects(files.rename('/top/a/file', '/x'), isMissing)
  await files.remove('/top')
  await files.remove('/top')
  for (const path of ['', '/', '/tmp/..']) await assert.rejects(files.remove(path), e2b.InvalidArgumentError)
  assert.deepEqual([await files.exists('/top'), await files.exists('/other/place')], [false, true])
}

export async function watching() {
  const sandbox = await Sandbox.create()
  await sandbox.files.makeDir('/seen/old')
  const events = []
  const saw = (text) => until(() => events.some((event) => `${event.type} ${event.name}` === text))
  const watch = await sandbox.files.watchDir('/seen', (event) => void events.push(event), { recursive: true, includeEntry: true })
  await sandbox.files.write('/seen/old/file', 'abc')
  await saw('write old/file')
  assert.deepEqual(events.map((event) => [event.type, event.entry.size]), [['create', 3], ['write', 3]])
  await run(sandbox, 'cd /seen; mkdir -p new/deep; : >new/deep/file')
  await saw('create new/deep/file')
  await run(sandbox, 'cd /seen; chmod 600 old/file; mv new moved')
  await saw('create moved')
  await run(sandbox, 'rm /seen/moved/deep/file')
  for (const text of ['chmod old/file', 'rename new', 'remove moved/deep/file']) await saw(text)
  await watch.stop()
  await assert.rejects(sandbox.files.watchDir('/absent', () => {}), isMissing)
  await assert.rejects(sandbox.files.watchDir('/etc/passwd', () => {}), e2b.InvalidArgumentError)
}

// As the synchronous Python SDK does it.
export async function pollingWatcher() {
  const sandbox = await Sandbox.create()
  const call = async (method, message) => (await rpc(sandbox, `/filesystem.Filesystem/${method}`, message)).json
  const { watcherId } = await call('CreateWatcher', { path: '/tmp' })
  const poll = async () => (await call('GetWatcherEvents', { watcherId })).events
  assert.deepEqual(await poll(), [])
  for (const name of ['first', 'second']) {
    await sandbox.files.makeDir(`/tmp/${name}`)
    await sandbox.pause()
    await sandbox.connect()
    let events
    await until(async () => (events = await poll()).length > 0)
    assert.deepEqual(events.filter((event) => event.type !== 'EVENT_TYPE_CHMOD'), [{ name, type: 'EVENT_TYPE_CREATE' }])
  }
  assert.deepEqual(await sandbox.commands.list(), [])
  assert.deepEqual(await call('RemoveWatcher', { watcherId }), {})
  assert.equal((await call('GetWatcherEvents', { watcherId })).code, 'not_found')
}

export async function signedLinks() {
  const [sandbox, other] = await Promise.all([Sandbox.create(), Sandbox.create()])
  // A link names the sandbox in its host, or not at all.
  const follow = (method, link, body) => {
    const { host, pathname, search } = new URL(link)
    return send(method, pathname + search, { headers: { Host: host }, body })
  }
  const upload = await sandbox.uploadUrl('/a+b', { useSignatureExpiration: 100 })
  assert.equal((await follow('POST', upload, 'linked')).status, 200)
  const download = await sandbox.downloadUrl('/a+b', { user: 'user' })
  assert.equal((await follow('GET', download)).text, 'linked')
  assert.equal(await other.files.exists('/a+b'), false)
  for (const [method, link] of [
    ['GET', upload],
    ['POST', download],
    ['GET', download.replace('a%2Bb', 'etc%2Fpasswd')],
    ['GET', download.replace('username=user', 'username=root')],
    ['GET', download.replace(/&signature=.*/, '')],
    ['GET', download.replace(new URL(download).host, other.getHost(49983))],
    ['GET', await sandbox.downloadUrl('/a+b', { useSignatureExpiration: -10 })],
  ]) {
    assert.equal((await follow(method, link)).status, 401, link)
  }
}

export async function brokenUploads() {
  const sandbox = await Sandbox.create()
  const jobs = () => JSON.parse(command('aenv-vm', 'ps', '--json', sandbox.sandboxId)).length
  await sandbox.files.write('/kept', 'old')
  for (const path of ['/kept', '/new']) {
    await until(() => jobs() === 0)
    const request = http.request(`${url}/files?path=${path}`, { method: 'POST', headers: envdHeaders(sandbox) })
    await new Promise((resolve) => request.on('error', () => {}).write(Buffer.alloc(100_000), resolve))
    await until(() => jobs() === 1)
    request.destroy()
  }
  for (const [headers, body, status] of [
    [{ 'Content-Encoding': 'gzip' }, 'plain text', 400],
    [{ 'Content-Encoding': 'br' }, 'x', 406],
    [{ 'Content-Type': 'multipart/form-data' }, 'x', 400],
    [{ 'Content-Type': 'multipart/form-data; boundary=b' }, '--b\r\nContent-Disposition: form-data; name=file\r\n\r\ncut', 400],
  ]) {
    const reply = await send('POST', '/files?path=/kept', { headers: { ...envdHeaders(sandbox), ...headers }, body })
    assert.deepEqual([reply.status, reply.json.code], [status, status])
  }
  await run(sandbox, 'mkdir /small; mount -t tmpfs -o size=1m none /small; echo old >/small/kept')
  await assert.rejects(sandbox.files.write('/small/kept', 'x'.repeat(2 << 20)), e2b.NotEnoughSpaceError)
  await until(() => jobs() === 0)
  assert.equal(await run(sandbox, 'cat /kept /small/kept; ls /new 2>/dev/null | wc -l'), 'oldold\n0')
}

// Prints the server's peak memory in MiB.
export async function largeFile(mebibytes) {
  const sandbox = await Sandbox.create({ timeoutMs: 3_600_000 })
  const block = randomBytes(1 << 20)
  async function* content() {
    for (let i = 0; i < mebibytes; i++) yield block
  }
  await sandbox.files.write('/large', ReadableStream.from(content()))
  let at = 0
  for await (const piece of await sandbox.files.read('/large', { format: 'stream' })) {
    for (let done = 0; done < piece.length; ) {
      const expected = block.subarray(at % block.length).subarray(0, piece.length - done)
      assert.ok(expected.equals(piece.subarray(done, done + expected.length)))
      done += expected.length
      at += expected.length
    }
  }
  assert.equal(at, mebibytes * 2 ** 20)
  await sandbox.kill()
  console.log(serverPeakMib().toFixed(1))
}

export async function volumes() {
  const { Volume } = e2b
  const volume = await Volume.create('data')
  await assert.rejects(Volume.create('data'), /409/)
  assert.deepEqual(await Volume.list(), [{ volumeId: 'data', name: 'data' }])
  const entry = await volume.writeFile('/in/first', 'before', { force: true, uid: 1000, mode: 0o600 })
  assert.deepEqual([entry.path, entry.type, entry.size, entry.uid, entry.mode], ['/in/first', 'file', 6, 1000, 0o600])
  assert.deepEqual(vms(), [])

  const sandbox = await Sandbox.create({ volumeMounts: { '/data': volume } })
  assert.deepEqual((await sandbox.getInfo()).volumeMounts, [{ name: 'data', path: '/data' }])
  assert.equal(await run(sandbox, 'cat /data/in/first; echo inside >/data/second; ln -s /etc /data/way-out'), 'before')
  assert.equal(await volume.readFile('/second'), 'inside\n')
  assert.equal(await volume.exists('/way-out/passwd'), false)
  assert.equal((await volume.makeDir('/made', { mode: 0o700 })).type, 'directory')
  assert.equal((await volume.updateMetadata('/second', { gid: 50 })).gid, 50)
  await volume.remove('/in')
  await assert.rejects(volume.remove('/in'), e2b.VolumePathNotFoundError)
  await assert.rejects(volume.readFile('/second', { token: 'wrong' }), e2b.AuthenticationError)
  await assert.rejects(Sandbox.create({ volumeMounts: { '/data': 'data' } }), /409/)
  await assert.rejects(Volume.destroy('data'), /409/)
  await sandbox.kill()

  const again = await Volume.connect('data')
  assert.deepEqual((await again.list('/')).map((it) => it.name), ['made', 'second', 'way-out'])
  assert.equal(command('aenv', 'run', 'box', '--volume', 'data:/v', '--', 'cat', '/v/second'), 'inside')
  assert.deepEqual([await Volume.destroy('data'), await Volume.destroy('data')], [true, false])
}
