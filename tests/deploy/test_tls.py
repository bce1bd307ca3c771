import datetime
import ipaddress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kombu import Connection
from kombu.exceptions import OperationalError

from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.store.address import Address
from modelfleet.store.connection import Store
from modelfleet.testing import Provider
from tests.support.fleet import Fleet
from tests.support.servers import PASSWORD, Server, free_port
from tests.support.settings import one_model


def certify(folder):
    """A self-signed certificate for 127.0.0.1, and not for localhost."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(builder.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    certify(folder)
    files = {"tls_cert_file": folder / "cert.pem", "tls_key_file": folder / "key.pem"}
    with Server(folder, tls_port=port, tls_auth_clients="no", **files):
        yield f"rediss://:{PASSWORD}@127.0.0.1:{port}/0?ssl_ca_certs={folder}/cert.pem"


def test_a_fleet_runs_over_tls(url):
    with Provider(reply="sealed") as provider, Fleet(one_model(provider), redis=url) as fleet:
        assert fleet.cli("ask", "r", "Hello").stdout.strip() == "sealed"


@pytest.mark.parametrize(
    "spoil",
    [lambda url: url.partition("?")[0], lambda url: url.replace("127.0.0.1", "localhost")],
    ids=["unknown signer", "wrong name"],
)
async def test_the_certificate_is_verified_by_the_store_and_by_celery(url, spoil, tmp_path):
    with pytest.raises(FleetError, match="certificate"):
        await Store.open(Site(tmp_path, tmp_path, spoil(url)))
    celery = Address(spoil(url)).celery_settings()
    with (
        Connection(celery["broker_url"], ssl=celery["broker_use_ssl"]) as broker,
        pytest.raises(OperationalError, match="certificate"),
    ):
        broker.ensure_connection(max_retries=0)
