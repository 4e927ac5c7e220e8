// Usage: run.mjs FILE CASE [ARGUMENT...]
const [file, name, ...words] = process.argv.slice(2)
const cases = await import(`./${file}.mjs`)
if (!(name in cases)) throw new Error(`${file}.mjs has no case ${name}`)
await cases[name](...words)
// Commands that a case has left running keep their streams open.
process.stdout.write('', () => process.exit(0))
