const js = require('@eslint/js');

const globals = { Buffer: 'readonly', process: 'readonly', console: 'readonly' };

module.exports = [
  js.configs.recommended,
  { languageOptions: { sourceType: 'commonjs', globals } },
  { files: ['console/**'], languageOptions: { sourceType: 'module', globals: require('globals').browser } },
];
