"""A real OpenID Connect provider on loopback: the certified `oidc-provider` package, run by Node."""

import json
import secrets
import shutil
import signal
from pathlib import Path

import httpx

from tests.support.data import CACHE
from tests.support.servers import Server, free_ports

LIBRARY = CACHE / "oidc/node_modules/oidc-provider/lib/index.js"
HOW_TO_GET = "install Node.js 18 or later and npm, then run `make oidc-install`"


def installed():
    return LIBRARY.exists() and shutil.which("node")


class OidcProvider(Server):
    """`accounts` gives the claims of each login name. `urls` are those of the dashboards that it serves."""

    def __init__(self, folder, accounts, urls):
        super().__init__(folder / "provider.log")
        [self.port] = free_ports(1)
        self.issuer, self.secret, self.accounts = (
            f"http://127.0.0.1:{self.port}",
            secrets.token_hex(),
            accounts,
        )
        self.callbacks = [f"{url}/oauth2callback" for url in urls]

    def __enter__(self):
        client = {"client_id": "cacheledger", "client_secret": self.secret}
        client |= {"redirect_uris": self.callbacks, "post_logout_redirect_uris": self.callbacks}
        settings = {"library": str(LIBRARY), "port": self.port, "client": client, "accounts": self.accounts}
        self.launch(
            ["node", Path(__file__).with_name("oidc-provider.mjs"), json.dumps(settings)],
            lambda: "listening" in self.log.read_text(),
        )
        return self

    def __exit__(self, *_):
        self.end(signal.SIGTERM)

    def access_token(self, name, audience):
        """A JWT with the account's claims, by the client credentials grant."""
        form = {"grant_type": "client_credentials", "resource": audience}
        answer = httpx.post(f"{self.issuer}/token", data=form, auth=(f"machine-{name}", self.secret))
        return answer.raise_for_status().json()["access_token"]

    def login_table(self, url):
        """The access file's [login]."""
        return f"""[login]
            url = "{url}"
            issuer = "{self.issuer}"
            client_id = "cacheledger"
            client_secret = "{self.secret}"
            cookie_secret = "{secrets.token_hex()}"
            scopes = ["email", "groups"]
        """


def sign_in(page, url, name):
    """Follows the link, and goes through the provider's own forms. Returns on the way back."""
    page.goto(url)
    page.get_by_role("button", name="Sign in", exact=True).click()
    page.get_by_placeholder("Enter any login").fill(name)
    page.get_by_placeholder("and password").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
    page.get_by_role("button", name="Sign out").wait_for()
