import ssl

import aiohttp
import pytest
import trustme

from berth.web.server import serving, webhook_application
from berth.web.tls import Certificate


def issue(folder):
    """Write a new pair, and return a client's context that trusts only that one."""
    authority, context = trustme.CA(), ssl.create_default_context()
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    issued.private_key_pem.write_to_path(folder / "tls.key")
    authority.configure_trust(context)
    return context


async def status(url, context):
    async with aiohttp.ClientSession() as session, session.post(url, ssl=context) as reply:
        return reply.status


async def test_with_a_client_authority_only_its_callers_are_answered(tmp_path):
    context, authority = issue(tmp_path), trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "client-ca.crt")
    app = webhook_application(None, lambda: "not ready")
    async with serving(app, "127.0.0.1", 0, tls=Certificate(tmp_path).context) as url:
        for _ in ("as started", "renewed"):
            with pytest.raises(aiohttp.ClientConnectionError):
                await status(url / "mutate", context)
            trustme.CA().issue_cert("other.invalid").configure_cert(context)
            with pytest.raises(aiohttp.ClientConnectionError):
                await status(url / "mutate", context)
            authority.issue_cert("api.invalid").configure_cert(context)
            assert await status(url / "mutate", context) == 503
            context = issue(tmp_path)
        (tmp_path / "client-ca.crt").unlink()
        assert Certificate(tmp_path).verifies_callers is False


async def test_a_renewed_pair_is_served_and_a_broken_one_is_not(tmp_path):
    old = issue(tmp_path)
    app = webhook_application(None, lambda: "not ready")
    async with serving(app, "127.0.0.1", 0, tls=Certificate(tmp_path).context) as url:
        assert await status(url / "mutate", old) == 503
        new = issue(tmp_path)
        assert await status(url / "mutate", new) == 503
        with pytest.raises(aiohttp.ClientConnectorCertificateError):
            await status(url / "mutate", old)
        (tmp_path / "tls.key").write_text("half written")
        assert await status(url / "mutate", new) == 503
