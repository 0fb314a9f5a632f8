// Signs or verifies a card, as plain JSON, with the official JavaScript SDK.
// Usage: sign CARD KEY.pem | verify CARD JWKS
import { readFileSync } from 'node:fs';
import { generateAgentCardSignature, verifyAgentCardSignature } from '@a2a-js/sdk';
import { importJWK, importPKCS8 } from 'jose';

const [action, cardFile, keyFile] = process.argv.slice(2);
const card = JSON.parse(readFileSync(cardFile, 'utf8'));
const key = readFileSync(keyFile, 'utf8');

if (action === 'sign') {
  const header = { alg: 'ES256', kid: 'k1', typ: 'JOSE' };
  const sign = generateAgentCardSignature(await importPKCS8(key, 'ES256'), header);
  console.log(JSON.stringify(await sign(card)));
} else {
  /** @type {{ keys: import('jose').JWK[] }} */
  const { keys } = JSON.parse(key);
  /** @param {string} kid */
  const find = async (kid) =>
    /** @type {import('jose').CryptoKey} */ (await importJWK(keys.find((jwk) => jwk.kid === kid) ?? {}, 'ES256'));
  await verifyAgentCardSignature(find)(card);
  console.log('verified');
}
