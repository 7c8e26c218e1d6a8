// Runs the certified oidc-provider package on loopback, for one client and the given accounts.
// Each account is also a machine client, which gets JWT access tokens for any resource.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { pathToFileURL } from "node:url";

const { library, port, client, accounts } = JSON.parse(process.argv[2]);
const { default: Provider } = await import(pathToFileURL(library));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const machines = Object.keys(accounts).map((name) => ({
  client_id: `machine-${name}`,
  client_secret: client.client_secret,
  grant_types: ["client_credentials"],
  redirect_uris: [],
  response_types: [],
}));

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [client, ...machines],
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, audience) => ({ audience, scope: "", accessTokenFormat: "jwt" }),
    },
  },
  extraTokenClaims: (_, token) => accounts[token.clientId.replace("machine-", "")],
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  conformIdTokenClaims: false, // Streamlit reads the ID token, and never asks for user info.
  cookies: { keys: [randomUUID()] },
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts[sub] }) }),
});
// The package's own pages would fetch a font from outside.
provider.use(async (context, next) => {
  await next();
  context.set("Content-Security-Policy", "default-src 'self' 'unsafe-inline'");
});
provider.listen(port, "127.0.0.1", () => console.log("listening"));
