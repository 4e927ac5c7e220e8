import { createRequire } from 'node:module'

// scripts/setup installs these packages beside ESLint in the user's cache, where an import would not find them.
const require = createRequire(process.argv[1])

export default [
  require('@eslint/js').configs.recommended,
  {
    languageOptions: { globals: require('globals').nodeBuiltin },
    rules: { 'no-unused-vars': ['error', { varsIgnorePattern: '^_$' }] },
  },
]
